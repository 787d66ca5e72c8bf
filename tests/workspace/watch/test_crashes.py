"""Both looks and the undo, stopped at every durable step."""

import os
import shutil

import pytest

import counterfoil
from counterfoil.system import files
from tests.support.crashes import FAULTS, crashes, store_of
from tests.support.files import fill, refusal
from tests.support.watching import copy_of, watching

START = {"d/a": "a", "f": "1", "turned": "t"}


def command(project):
    shutil.rmtree(project / "d")
    (project / "turned").unlink()
    fill(project, {"f": "2", "turned/new": "n"})


def prepare(root):
    fill(root / "project", START)
    with counterfoil.open(store_of(root)) as store:
        watching(store, root / "project")


@pytest.fixture
def start(tmp_path):
    return copy_of(fill(tmp_path / "model", START))


@pytest.mark.parametrize("fault", FAULTS)
def test_whatever_a_command_destroyed_comes_back_and_a_persons_save_needs_force(tmp_path, start, fault):
    def workload(root, note):
        def tool():
            note("ran")
            (root / "project/f").unlink()
            files.sync_directory(root / "project")

        with counterfoil.open(store_of(root)) as store:
            store.session("test").call("sh", tool)

    outcomes = set()
    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        project = fill(crash.root / "project", {"overnight": "a person's"})
        with counterfoil.open(crash.location) as store:
            session = store.session("test")
            receipts = session.receipts(look=True)
            if any(each.uncertain for each in receipts):
                outcomes.add("uncertain")
                assert refusal(session.undo) == "uncertain"
                reply = session.undo(force=True, keep="overnight")
            else:
                outcomes.add("certain" if receipts else "none")
                reply = session.undo()
        assert (project / "overnight").read_text() == "a person's"
        (project / "overnight").unlink()
        if fault in ("kill", "power"):
            assert copy_of(project) == start
        elif fault == "io":  # a look that fails lets the command run, and a full disk cannot even say so
            assert copy_of(project) == start or "NOT restored" in reply.text
    assert outcomes >= {"uncertain", "certain"}


def after_the_command(root):
    prepare(root)
    with counterfoil.open(store_of(root)) as store:
        session = store.session("test")
        session.call("sh", lambda: fill(root / "project", {"earlier": "e"}))
        session.call("sh", lambda: command(root / "project"))


def undo_last(root, note):
    with counterfoil.open(store_of(root)) as store:
        store.session("test").undo(last=1, force=True)
        note("undone")


@pytest.mark.parametrize("fault", FAULTS)
def test_an_undo_is_all_or_nothing(tmp_path, fault):
    undone = copy_of(model := fill(tmp_path / "model", START | {"earlier": "e"}))
    command(model)
    for number, crash in enumerate(crashes(tmp_path, undo_last, prepare=after_the_command, fault=fault)):
        project = crash.root / "project"
        with counterfoil.open(crash.location) as store:
            session = store.session("test")
            is_recorded = len(session.receipts()) == 3
            assert is_recorded or not crash.notes
            if number % 2:  # any look finishes it
                watching(store, project, "other").call("sh", os.getpid)
                is_recorded = len(session.receipts()) == 3
                assert is_recorded or copy_of(project) == copy_of(model)
            if not is_recorded:
                session.undo(last=1, force=True)
            assert copy_of(project) == undone
            assert [each.undone for each in session.receipts()] == [False, True, False]


def test_what_a_person_saves_after_an_undo_was_killed_stays(tmp_path):
    finished = 0
    for crash in crashes(tmp_path, undo_last, prepare=after_the_command):
        project = fill(crash.root / "project", {"f": "a person's"})
        with counterfoil.open(crash.location) as store:
            if len(store.session("test").receipts()) == 2:
                try:
                    finished += "Finished" in store.session("test").undo(last=1, force=True).text
                except counterfoil.CounterfoilError as error:
                    assert error.code == "changed_after_edit"
        assert (project / "f").read_text() == "a person's"
    assert finished > 5


def test_gc_that_is_killed_leaves_nothing_named_and_missing(tmp_path):
    def workload(root, note):
        with counterfoil.open(store_of(root), limits=counterfoil.Limits(undo_seconds=0)) as store:
            store.gc()

    for crash in crashes(tmp_path, workload, prepare=after_the_command, fault="power"):
        with counterfoil.open(crash.location) as store:
            before, session = copy_of(crash.root / "project"), store.session("test")
            session.call("sh", lambda crash=crash: (crash.root / "project/f").unlink())
            session.undo(last=1, force=True)
        assert copy_of(crash.root / "project") == before
