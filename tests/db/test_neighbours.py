"""An embedded store among programs that read its files, and ones that remove or replace them."""

import os
import shutil
import signal
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import counterfoil
from counterfoil import CounterfoilError, Limits
from counterfoil.db.sqlite.connection import Connection
from counterfoil.db.sqlite.locks import ConnectionLocks
from counterfoil.system import store_files
from tests.support.chat import user
from tests.support.crashes import die, exit_status, forked, in_child
from tests.support.neighbours import plain_sqlite, read_every_file
from tests.support.workers import Tally

pytestmark = pytest.mark.sqlite

A_WRITE = "INSERT INTO meta VALUES ('neighbour', '')"


def in_another_program(location, code):
    start = "import counterfoil as cf, sys\nstore = cf.open(sys.argv[1], limits=cf.Limits(busy_seconds=0))"
    ran = subprocess.run([sys.executable, "-c", f"{start}\n{code}", location], capture_output=True, text=True)
    return (ran.stdout + ran.stderr).splitlines()[-1]


def refusal_of(action):
    with pytest.raises(CounterfoilError) as refusal:
        action()
    return refusal.value


OBSERVERS = {
    "counterfoil": lambda location: in_another_program(location, "print(store.sessions()); store.close()"),
    "sqlite": lambda location: plain_sqlite(location, "SELECT count(*) FROM events"),
}


@pytest.mark.parametrize("ending", ["kill", "close"])
@pytest.mark.parametrize("observer", OBSERVERS)
def test_nothing_is_lost_when_a_tool_reads_the_store_and_another_program_opens_it(location, observer, ending):
    def agent():
        store = counterfoil.open(location)
        session = store.session("agent")
        session.call("grep", read_every_file, {"directory": location}, effect="read")
        OBSERVERS[observer](location)
        for n in range(20):
            assert session.call("pay", str, key=f"pay-{n}").status == "completed"
        die() if ending == "kill" else store.close()

    assert in_child(agent) == (-signal.SIGKILL if ending == "kill" else 0)
    with counterfoil.open(location) as store:
        assert all(
            store.session("agent").call("pay", pytest.fail, key=f"pay-{n}").replayed for n in range(20)
        )
        assert store.check().problems == []


def test_a_call_whose_tool_reads_the_store_is_still_seen_as_running(session, location):
    def grep():
        read_every_file(location)
        return in_another_program(location, "print(store.calls()[0].status)")

    assert session.call("grep", grep).value == "running"


def test_a_call_dies_with_its_process_though_a_forked_child_lives_on(location):
    child_waits_on, keeps_child_waiting = os.pipe()

    def agent():
        os.close(keeps_child_waiting)
        with counterfoil.open(location).session("s").begin("send"):
            has_started, says_so = os.pipe()
            forked(lambda: (os.write(says_so, b"!"), os.read(child_waits_on, 1)))
            os.read(has_started, 1)
            die()

    try:
        in_child(agent)
        with counterfoil.open(location) as store:
            assert [call.status for call in store.calls()] == ["unknown"]
    finally:
        os.close(keeps_child_waiting)
        os.close(child_waits_on)


def test_no_other_writer_begins_after_the_files_are_read_during_a_write(store, location):
    with store._ledger.db.write():
        read_every_file(location)
        assert plain_sqlite(location, A_WRITE) == "busy"
        assert "stayed locked" in in_another_program(location, "store.session('rival')")
    assert plain_sqlite(location, A_WRITE) == "[]"


def test_a_writer_that_slips_in_as_a_write_begins_is_not_overwritten(store, location, monkeypatch):
    take_over = ConnectionLocks.take_over_writing

    def after_a_rival(locks, before):
        monkeypatch.undo()
        read_every_file(location)
        assert plain_sqlite(location, A_WRITE) == "[]"
        return take_over(locks, before)

    monkeypatch.setattr(ConnectionLocks, "take_over_writing", after_a_rival)
    store.session("s").add(user("Hi."))
    assert plain_sqlite(location, "SELECT count(*) FROM meta WHERE name = 'neighbour'") == "[(1,)]"
    assert store.check().problems == []


def test_no_checkpoint_runs_beside_the_one_after_a_commit(store, location, monkeypatch):
    commit, answers = Connection.commit, []

    def committing(connection):
        commit(connection)
        read_every_file(location)
        answers.append(in_another_program(location, "print(store._ledger.db.wipe())"))

    monkeypatch.setattr(Connection, "commit", committing)
    store.session("s")
    assert ["stayed locked" in answer for answer in answers] == [True]


@pytest.mark.parametrize(
    "step", ["hold_open", "after_opening", "is_last_to_leave", "delete_the_log", "close"]
)
def test_a_program_that_comes_and_goes_as_a_connection_opens_or_closes_costs_nothing(location, step):
    counterfoil.open(location).close()

    def agent():
        own_step = getattr(ConnectionLocks, step)

        def with_neighbours(*arguments, **options):
            read_every_file(location)
            plain_sqlite(location, "SELECT count(*) FROM events")
            return own_step(*arguments, **options)

        setattr(ConnectionLocks, step, with_neighbours)
        with counterfoil.open(location) as store:
            store.session("s").call("pay", str, key="first")
        counterfoil.open(location).session("s").call("pay", str, key="second")
        die()

    assert in_child(agent) == -signal.SIGKILL
    with counterfoil.open(location) as store:
        assert [call.status for call in store.calls()] == ["completed"] * 2
        assert store.check().problems == []


def test_an_index_left_from_before_a_power_loss_is_not_believed(location, tmp_path):
    def agent():
        session = counterfoil.open(location).session("s")
        shutil.copy(f"{location}/counterfoil.db-shm", tmp_path / "stale")
        session.add(user("Acknowledged."))
        die()

    in_child(agent)
    shutil.copy(tmp_path / "stale", f"{location}/counterfoil.db-shm")
    with counterfoil.open(location) as store:
        assert store.session("s").view() == [user("Acknowledged.")]


def test_a_reader_keeps_its_snapshot_after_the_files_are_read(store, session, location):
    session.add(user("Kept."))
    with store._ledger.db.read(snapshot=True) as tx:
        tx.one("SELECT 1 FROM meta")
        read_every_file(location)
        plain_sqlite(location, "DELETE FROM events; PRAGMA wal_checkpoint(TRUNCATE)")
        assert tx.one("SELECT count(*) FROM events") == (2,)


@pytest.mark.parametrize("may_write", [True, False])
def test_the_log_does_not_start_over_while_a_new_connection_reads_the_schema(
    session, location, monkeypatch, may_write
):
    connect, answers = Connection._connect, []

    def connecting(connection, uri):
        answers.append(plain_sqlite(location, "PRAGMA wal_checkpoint(TRUNCATE)"))
        connect(connection, uri)

    session.add(user("In the log."))
    monkeypatch.setattr(store_files, "is_writable", lambda _: may_write)
    monkeypatch.setattr(Connection, "_connect", connecting)
    with counterfoil.open(location):
        assert [answer.startswith("[(1,") for answer in answers] == [True]  # busy
        assert plain_sqlite(location, "PRAGMA wal_checkpoint(TRUNCATE)") == "[(0, 0, 0)]"


def test_workers_lose_nothing_while_their_threads_read_the_store_and_observers_come_and_go(
    location, tmp_path
):
    effects = Tally(tmp_path / "effects")
    counterfoil.open(location).close()

    def worker(name):
        is_done = threading.Event()

        def grep():
            while not is_done.wait(0.0002):
                read_every_file(location)

        threading.Thread(target=grep, daemon=True).start()
        for n in range(150):
            with counterfoil.open(location) as store:
                for key in (f"{name} {n}", f"shared {n}"):
                    result = store.session(name).call("pay", effects.add, {"what": key}, key=key)
                    assert (result.status, result.code) == ("completed", None)
        is_done.set()

    workers = [forked(lambda name=name: worker(name)) for name in "abc"]
    assert [exit_status(pid) for pid in workers] == [0, 0, 0]
    assert set(effects.counts.values()) == {1}
    with counterfoil.open(location) as store:
        assert len(store.calls(status="completed")) == 600
        assert store.check().problems == []


def test_the_log_starts_over_though_readers_keep_out_every_commits_own_checkpoint(store, location):
    db, sizes = store._ledger.db, []
    with ThreadPoolExecutor(1) as reader:
        for n in range(30):
            with db.write() as tx:
                tx.run("REPLACE INTO meta VALUES ('filler', ?)", str(n % 10) * 2**21)
                reading = db.read()
                reader.submit(reading.__enter__).result()
            reader.submit(reading.__exit__, None, None, None).result()
            sizes.append(Path(f"{location}/counterfoil.db-wal").stat().st_size)
    assert 2**23 < max(sizes) < 2**25


def test_the_last_to_close_leaves_one_whole_database_file(location):
    in_another_program(location, "store.session('never closed'); print()")
    assert sorted(path.name for path in Path(location).iterdir()) == ["counterfoil.db", "owners.lock"]


def test_the_lock_is_packed_as_macos_lays_it_out(monkeypatch):
    import runpy

    from counterfoil.system import locks

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(os, "register_at_fork", lambda **_: None)
    there = runpy.run_path(locks.__file__)
    packed = there["_region"](3, 2**61, 511)
    assert struct.unpack("<qqihh", packed) == (2**61, 511, 0, 3, 0)  # start, length, process, type, whence
    assert struct.unpack_from("h", packed, there["_TYPE_AT"]) == (3,)


def restore_the_directory(store, backup):
    shutil.rmtree(store)
    shutil.copytree(backup, store)


def swap_the_directory(store, backup):
    store.rename(store.with_name("old"))
    backup.rename(store)


HARMS = {
    "removed": lambda store, backup: shutil.rmtree(store),
    "restored": restore_the_directory,
    "swapped": swap_the_directory,
    "emptied": lambda store, backup: [path.unlink() for path in list(store.iterdir())],
    "database replaced": lambda store, backup: (backup / "counterfoil.db").replace(store / "counterfoil.db"),
    "copied over": lambda store, backup: shutil.copytree(backup, store, dirs_exist_ok=True),
    "log removed": lambda store, backup: (store / "counterfoil.db-wal").unlink(),
    "index removed": lambda store, backup: (store / "counterfoil.db-shm").unlink(),
    "owners removed": lambda store, backup: (store / "owners.lock").unlink(),
}


@pytest.fixture
def backup(location, tmp_path):
    """Older than the store's last checkpoint."""
    with counterfoil.open(location) as store:
        store.session("test")
    shutil.copytree(location, tmp_path / "backup")
    with counterfoil.open(location) as store:
        store.session("test").add(user("Later."))
    return tmp_path / "backup"


@pytest.mark.parametrize("harm", HARMS)
def test_the_next_write_is_refused_once_the_files_are_not_those_that_were_opened(backup, store, harm):
    session = store.session("test")
    session.call("warm", str)
    HARMS[harm](Path(store.location), backup)
    for write in (
        lambda: session.call("pay", pytest.fail),
        lambda: session.add(user("Hi.")),
        lambda: store.artifacts.put("x"),
        lambda: store.conversations.write("doc:a", "1", "{}"),
    ):
        refusal = refusal_of(write)
        assert refusal.code == "store_replaced"
        assert store.location in refusal.message and "while it was open" in refusal.message


def test_a_copy_of_the_open_store_that_is_copied_back_over_it_is_noticed(store, session, tmp_path):
    shutil.copytree(store.location, tmp_path / "backup")
    session.add(user("Later."))
    shutil.copytree(tmp_path / "backup", store.location, dirs_exist_ok=True)
    assert refusal_of(lambda: session.add(user("Hi."))).code == "store_replaced"


def test_a_store_removed_during_a_commit_does_not_acknowledge_it(store, session, monkeypatch):
    commit = Connection.commit
    monkeypatch.setattr(Connection, "commit", lambda self: (shutil.rmtree(store.location), commit(self)))
    assert refusal_of(lambda: session.call("pay", pytest.fail)).code == "store_replaced"


def test_a_result_is_not_called_stored_if_its_tool_removed_the_store(store, session):
    assert session.call("clean", lambda: shutil.rmtree(store.location)).code == "not_stored"


def test_closing_a_replaced_store_leaves_its_successor_alone(backup, store):
    store.session("test").add(user("Into the old one."))
    restore_the_directory(Path(store.location), backup)
    with counterfoil.open(store.location) as successor:
        successor.session("new").add(user("Hi."))
        assert refusal_of(store.sessions).code == "store_replaced"
        assert in_child(lambda: refusal_of(lambda: store.session("from a fork"))) == 0
        store.close()
        assert in_another_program(store.location, "print(store.session('new').position)") == "2"
        assert successor.check().problems == []


def test_a_removed_log_is_not_made_anew_beside_its_user_who_saves_it_on_closing(store, session):
    session.add(user("Acknowledged."))
    for name in ("wal", "shm"):
        Path(f"{store.location}/counterfoil.db-{name}").unlink()
    assert refusal_of(lambda: counterfoil.open(store.location)).code == "store_replaced"
    store.close()
    with counterfoil.open(store.location) as again:
        assert again.session("test").view() == [user("Acknowledged.")]


def test_touching_linking_and_checkpointing_the_files_is_no_replacement(store, session, location, tmp_path):
    with counterfoil.open(location, limits=Limits(busy_seconds=0)) as other:
        for neighbour in (
            lambda: [os.utime(path, (1, 1)) for path in Path(location).iterdir()],
            lambda: shutil.copytree(location, tmp_path / "links", copy_function=os.link),
            lambda: plain_sqlite(location, "PRAGMA wal_checkpoint(PASSIVE)"),
            lambda: plain_sqlite(location, "PRAGMA wal_checkpoint(TRUNCATE)"),
            lambda: other.scrub("a secret word"),
            lambda: in_child(int),
        ):
            neighbour()
            assert session.add(user("More."))
