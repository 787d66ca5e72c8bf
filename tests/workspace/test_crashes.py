import os
import shutil
import sys

import pytest

import counterfoil
from counterfoil import Limits
from tests.support.chat import asks, results_in
from tests.support.crashes import FAULTS, crashes, die, in_child, run
from tests.support.files import change, edit, fill, tree

BEFORE = {"a": b"a\n", "d/b": b"b\n"}
INSERTS = [change("a", "a\n", "a\nnew\n"), change("d/b", "b\n", "b\nnew\n")]
EDITED = {"a": b"a\nnew\n", "d/b": b"b\nnew\n"}

# What is done, and what it should leave.
OPERATIONS = {
    "edit": (lambda files: files.edit(INSERTS), EDITED),
    "create": (lambda files: files.write("x/y/c", "c"), BEFORE | {"x/y/c": b"c"}),
    "append": (lambda files: files.append("a", "c", key="k"), BEFORE | {"a": b"a\nc"}),
    "move": (lambda files: files.move("d", "e"), {"a": b"a\n", "e/b": b"b\n"}),
    "delete": (lambda files: files.delete("a"), {"d/b": b"b\n"}),
    "undo": (lambda files: files.undo(), {"a": b"a\n"}),
}
LEFT_OPEN = []  # closing a store has steps of its own, which the ledger's tests cover


@pytest.fixture(autouse=True)
def _no_real_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", id)  # the harness has its own model of what a sync saves


def reading(files, then=id):
    def prepare(root):
        with counterfoil.open(root / "store") as store:
            workspace = store.session("s").workspace({"/repo": fill(root / "files", files)})
            for name in files:
                workspace.read(name)
            then(workspace)

    return once(prepare)


def once(prepare):
    """Later runs get a copy, in the same place."""

    def copy(root):
        if (made := root.parents[1] / "prepared").exists():
            shutil.copytree(made, root, dirs_exist_ok=True)
        else:
            prepare(root)
            shutil.copytree(root, made)

    return copy


def doing(operation):
    def workload(root, note):
        store = counterfoil.open(root / "store")
        LEFT_OPEN.append(store)
        operation(store.session("s").workspace())
        note("done")

    return workload


AFTER_ONE_WRITE = reading({"a": BEFORE["a"]}, lambda files: files.write("d/b", BEFORE["d/b"]))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_all_or_nothing_and_its_retry_applies_it_once(tmp_path, name, fault):
    survive(tmp_path, name, fault=fault)


def test_each_sync_of_a_file_or_a_directory_is_needed(tmp_path):
    syncs = set(run(tmp_path, doing(OPERATIONS["create"][0]), prepare=AFTER_ONE_WRITE).syncs)
    own = [place for place in syncs if "workspace/" in place and "SQLite" not in place]
    assert len(own) == 3
    for place in own:
        with pytest.raises(AssertionError):
            survive(tmp_path, "create", fault="power", without_sync=place)


def test_a_power_loss_never_leaves_an_edit_without_the_intent_of_its_call(tmp_path):
    edited = 0
    workload = doing(lambda files: edit(files, INSERTS[0]))
    for crash in crashes(tmp_path, workload, prepare=reading(BEFORE), fault="power"):
        if tree(crash.root / "files")["a"] == EDITED["a"]:
            edited += 1
            with counterfoil.open(crash.location) as store:
                [call] = store.calls()
                assert call.status == "completed" or not crash.notes
    assert edited


def survive(tmp_path, name, **how):
    operation, after = OPERATIONS[name]
    for crash in crashes(tmp_path, doing(operation), prepare=AFTER_ONE_WRITE, **how):
        files = crash.root / "files"
        if crash.notes:
            assert tree(files) == after, "what was acknowledged is durable before any recovery"
        with counterfoil.open(crash.location) as store:
            session = store.session("s")
            workspace = session.workspace()
            assert tree(files) == (after if len(session.receipts()) == 2 else BEFORE)
            assert session.drift() == []
            operation(workspace)
            assert (tree(files), len(session.receipts())) == (after, 2)


@pytest.mark.soak
def test_a_40_file_insert_stopped_at_each_step_is_applied_once(tmp_path):
    names = [f"{n % 4}/{n}" for n in range(40)]
    inserts = [change(name, "a\n", "a\nb\n") for name in names]
    prepare = reading(dict.fromkeys(names, "a\n"))
    retried = set()
    for crash in crashes(tmp_path, doing(lambda files: edit(files, *inserts)), prepare=prepare):
        with counterfoil.open(crash.location) as store:
            session = store.session("s")
            workspace = session.workspace()
            assert tree(crash.root / "files") == dict.fromkeys(
                names, b"a\nb\n" if session.receipts() else b"a\n"
            )
            # Most steps are recovered to the same files and the same ledger, from which one retry is enough.
            if (ledger := tuple(event.kind for event in session.events())) not in retried:
                retried.add(ledger)
                assert edit(workspace, *inserts).status == "completed"
                assert store.calls(status="unknown") == []
                assert tree(crash.root / "files") == dict.fromkeys(names, b"a\nb\n")
    assert len(retried) > 3


@pytest.mark.parametrize("theirs", BEFORE)
def test_recovery_by_any_session_never_overwrites_what_a_person_changed(tmp_path, theirs):
    [other] = BEFORE.keys() - {theirs}
    for crash in crashes(tmp_path, doing(OPERATIONS["edit"][0]), prepare=reading(BEFORE)):
        files = fill(crash.root / "files", {theirs: "a person's"})
        with counterfoil.open(crash.location) as store:
            store.session("another").workspace({"/elsewhere": files})
            stands = bool(store.session("s").receipts())
            assert edit(store.session("s").workspace(), *INSERTS).status == "conflict"
        assert tree(files) == {theirs: b"a person's", other: (EDITED if stands else BEFORE)[other]}


@pytest.mark.parametrize("fault", ["kill", "power"])
def test_a_crash_during_recovery_is_recovered_from(tmp_path, fault):
    def prepare(root):
        def half_an_edit():
            sys.addaudithook(lambda event, names: event == "os.rename" and names[1] == "b" and die())
            doing(OPERATIONS["edit"][0])(root, str)

        reading(BEFORE)(root)
        in_child(half_an_edit)
        assert (root / "files/a").read_bytes() == EDITED["a"]

    for crash in crashes(tmp_path, doing(lambda files: None), prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            store.session("s").workspace()
        assert tree(crash.root / "files") == BEFORE


def test_a_call_that_was_cut_off_is_never_unknown_however_late_it_resumes(tmp_path):
    def agent(root, note):
        with counterfoil.open(root / "store", limits=Limits(retry_window_seconds=0)) as store:
            session = store.session("s")
            session.add(asks(("1", "edit_files", {"edits": INSERTS})), key="ask")
            session.run_pending(session.workspace().functions())
            note(results_in(session.view()))

    for crash in crashes(tmp_path, agent, prepare=reading(BEFORE)):
        told = []
        agent(crash.root, told.extend)
        assert "Edited a and d/b" in told[0]
        assert tree(crash.root / "files") == EDITED


def test_recovery_after_a_scrub_writes_no_mark(tmp_path):
    secret = {"a": b"a\nmade-up-secret", "d/b": b"b\nmade-up-secret"}
    for crash in crashes(tmp_path, doing(OPERATIONS["edit"][0]), prepare=reading(secret)):
        with counterfoil.open(crash.location) as store:
            store.scrub("made-up-secret")
            store.session("s").workspace()
        left = tree(crash.root / "files")
        assert left.keys() == secret.keys()
        assert all(data.replace(b"new\n", b"") == secret[name] for name, data in left.items())


def test_an_edit_whose_reply_was_lost_can_be_made_anew_once_the_session_has_reversed_it(tmp_path):
    def workload(root, note):
        workspace = counterfoil.open(root / "store").session("s").workspace(checks={"dies": "kill -9 $PPID"})
        edit(workspace, *INSERTS, verify="dies")

    with counterfoil.open((crash := run(tmp_path, workload, prepare=reading(BEFORE))).location) as store:
        workspace = store.session("s").workspace(checks={"dies": "true"})
        workspace.undo()
        assert edit(workspace, *INSERTS, verify="dies").data["applied"]
    assert not crash.finished and tree(crash.root / "files") == EDITED
