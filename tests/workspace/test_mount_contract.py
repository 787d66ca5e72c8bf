"""What every kind of mount promises."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import counterfoil
from counterfoil import Limits, Mount
from counterfoil.workspace.mounts.table import MountTable
from tests.support.files import change, edit, kinds, refusal
from tests.support.mounts import KINDS, outside


@pytest.fixture(params=KINDS)
def mount(request, tmp_path):
    return outside(request.param, tmp_path / "mounted", request)


@pytest.fixture
def files(session, mount):
    return session.workspace({"/m": mount.location})


def test_bytes_and_odd_names_come_back_as_they_went_in(files, mount):
    contents = {
        "empty": b"",
        "d/e/all": bytes(range(256)),
        "a b%20#?é*[1].txt": b"odd",
        "a b%20#xéx1.txt": b"like",
    }
    for name, data in contents.items():
        files.write(name, data)
    assert mount.files() == {name: files.read(name) for name in files.list()} == contents
    files.delete("a b%20#?é*[1].txt")
    assert files.list(glob="*.txt") == ["a b%20#xéx1.txt"]
    assert files.list("d") == ["d/e/all"]


def test_what_is_absent_or_of_the_wrong_kind_is_refused_alike(files, mount):
    mount.put("d/f", b"x")
    assert (
        refusal(files.read, "absent")
        == refusal(files.read, "d/f/g")
        == refusal(files.list, "no")
        == "not_found"
    )
    assert (
        refusal(files.read, "d")
        == refusal(files.write, "d", "")
        == refusal(files.delete, "d")
        == "is_directory"
    )
    assert refusal(files.write, "d/f/g", "") == refusal(files.list, "d/f") == "not_a_directory"
    assert refusal(files.read, "../f") == "outside_root"
    assert mount.files() == {"d/f": b"x"}


def test_edits_need_a_read_apply_once_and_can_be_undone(files, mount):
    before = {"a": b"a\r\n", "d/b": b"b\n", "d/e/c": b"c"}
    for name, data in before.items():
        mount.put(name, data)
    inserts = [change("a", "a\n", "a\nnew\n"), change("d/b", "b\n", "b\nnew\n")]
    assert edit(files, *inserts).status == "needs_read"
    files.read("a"), files.read("d/b")
    assert [edit(files, *inserts).replayed for _ in range(2)] == [False, True]
    files.move("d", "moved")
    files.append("moved/e/c", "+")
    files.delete("a")
    assert mount.files() == {"moved/b": b"b\nnew\n", "moved/e/c": b"c+"}
    files.undo()
    assert mount.files() == before


def test_a_change_during_an_edit_is_kept_and_the_edit_is_rolled_back(files, mount, monkeypatch):
    files.write("a", "1"), files.write("b", "1")
    prepare = MountTable.prepare
    monkeypatch.setattr(MountTable, "prepare", lambda *given: (mount.put("b", b"theirs"), prepare(*given))[1])
    assert edit(files, change("a", "1", "2"), change("b", "1", "2")).code == "file_changed"
    assert mount.files() == {"a": b"1", "b": b"theirs"}


def test_rival_sessions_lose_no_edit(store, files, mount):
    files.write("f", "end")

    def work(name):
        own = store.session(name).workspace({"/m": mount.location})
        for number in range(4):
            while (reply := edit(own, change("f", "end", f"{name}{number} end"))).is_error:
                assert reply.code in ("needs_read", "file_changed"), reply
                own.read("f")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, "abc"))
    assert len(words := mount.files()["f"].split()) == len(set(words)) == 13


def test_drift_is_decided_by_content(session, files, mount):
    for name in ("same", "modified", "deleted", "d/under"):
        mount.put(name, b"old\n")
        files.read(name)
    files.write("own", "mine")
    (
        mount.put("same", b"old\n"),
        mount.put("modified", b"new\n"),
        mount.remove("deleted"),
        mount.remove("d/under"),
    )
    assert kinds(session.drift()) == {
        "/m/modified": "modified",
        "/m/deleted": "deleted",
        "/m/d/under": "deleted",
    }
    assert session.drift()[-1].diff.endswith("@@ -1,1 +1,1 @@\n-old\n+new")


def test_read_only_live_and_the_size_limit_hold(location, mount):
    mount.put("f", b"1"), mount.put("large", b"x" * 101)
    with counterfoil.open(location, limits=Limits(edit_file_bytes=100)) as store:
        session = store.session("s")
        files = session.workspace({"/m": Mount(mount.location, read_only=True, live=True)})
        files.read("f")
        assert (refusal(files.write, "f", "2"), refusal(files.read, "large")) == ("read_only", "too_large")
        mount.put("f", b"3")
        assert (session.drift(), session.mounts()[0].checked) == ([], False)


def test_it_nests_in_another_and_files_move_between_them(session, root, mount):
    files = session.workspace({"/repo": root, "/repo/in/ner": mount.location})
    files.write("top", "1"), files.write("in/ner/f", "2"), files.write("in/nerve", "3")
    files.move("top", "in/ner/moved")
    assert mount.files() == {"f": b"2", "moved": b"1"}
    assert files.list() == ["in/ner/f", "in/ner/moved", "in/nerve"]
    files.delete("in", recursive=True)
    assert files.list() == ["in/ner/f", "in/ner/moved"]
    mount.put("f", b"changed")
    assert kinds(session.drift()) == {"/repo/in/ner/f": "modified"}
