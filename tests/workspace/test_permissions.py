import os
import shutil
import tempfile
from pathlib import Path

import pytest

import counterfoil
from tests.support.crashes import in_child
from tests.support.files import change, edit, fill, kinds, refusal, tree
from tests.support.watching import copy_of, run, shell, watching

FILES = {"a": b"a", "d/b": b"b", "d/e/c": b"c"}
NOBODY = 65534


@pytest.fixture
def as_a_user():
    """Run `work(session, workspace, root)` as someone other than root, who may do anything."""
    home = Path(tempfile.mkdtemp()).resolve()  # where that user can reach it

    def begin(directory):
        session = counterfoil.open(directory / "store").session("s")
        workspace = session.workspace({"/repo": fill(directory / "root", FILES)})
        for name in FILES:
            workspace.read(name)
        return session, workspace, directory / "root"

    def child(work):
        edit(begin(home / "warm")[1], change("a", "a", "b"))  # that user may be unable to import
        if os.geteuid() == 0:
            os.chown(home, NOBODY, NOBODY)
            os.setuid(NOBODY)
        work(*begin(home))

    def run_child(work):
        assert in_child(lambda: child(work)) == 0

    yield run_child
    for directory in (home / "root", home / "root/d"):
        directory.chmod(0o700)
    shutil.rmtree(home)


def test_a_commands_write_protected_files_and_directories_are_undone_too(as_a_user):
    def work(session, workspace, root):
        agent = watching(counterfoil.open(root.parent / "store"), root)
        shell(root, "chmod 444 d/b; chmod 555 d/e")
        start = copy_of(root)
        run(agent, "chmod -R u+w d; rm -r d; mkdir -p made/in; echo x > made/in/f; chmod -R a-w made a")
        undo = agent.undo()
        assert copy_of(root) == start
        agent.undo(agent.undo(undo.receipt).receipt)
        run(agent, "chmod 000 d a")
        assert agent.receipts()[0].uncovered == [f"{root}/a"]
        agent.undo(last=1)
        shell(root, "chmod -R u+w d; test -f d/e/c")

    as_a_user(work)


def test_a_write_protected_file_stops_the_whole_edit(as_a_user):
    def work(session, workspace, root):
        (root / "d/b").chmod(0o444)
        reply = edit(workspace, change("a", "a", "A"), change("d/b", "b", "B"))
        assert (reply.status, reply.code) == ("denied", "permission_denied")
        assert reply.text.startswith("d/b ") and "Nothing was written" in reply.text
        assert (tree(root), session.receipts()) == (FILES, [])

    as_a_user(work)


def test_nothing_enters_or_leaves_a_write_protected_directory(as_a_user):
    def work(session, workspace, root):
        (root / "d").chmod(0o555)
        for operation, *arguments in [
            (workspace.write, "d/b", "x"),
            (workspace.write, "d/new/f", "x"),
            (workspace.move, "a", "d/a"),
            (workspace.move, "d/b", "b"),
            (workspace.delete, "d/b"),
        ]:
            assert refusal(operation, *arguments) == "permission_denied"
        assert (tree(root), session.receipts()) == (FILES, [])
        workspace.delete("d/e", recursive=True)
        assert tree(root) == {"a": b"a", "d/b": b"b", "d/e": None}

    as_a_user(work)


def test_what_cannot_be_read_is_refused_and_is_neither_unchanged_nor_deleted(as_a_user):
    def work(session, workspace, root):
        (root / "a").chmod(0)
        (root / "d").chmod(0)
        assert {refusal(workspace.read, name) for name in FILES} == {"permission_denied"}
        assert (workspace.list(), refusal(workspace.list, "d")) == (["a"], "permission_denied")
        assert kinds(session.drift()) == {f"/repo/{name}": "modified" for name in FILES}
        root.chmod(0)
        assert refusal(session.drift) == "unreachable"

    as_a_user(work)
