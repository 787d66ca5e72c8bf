"""A store of format 1, made and held by the release's own code, meets this version."""

import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

import counterfoil
from counterfoil import CounterfoilError
from counterfoil.db import migrations
from counterfoil.db.postgres import address
from counterfoil.db.postgres import connection as postgresql
from counterfoil.db.sqlite import connection as sqlite
from tests.release.fixtures import FORMATS, contents_of
from tests.support.chat import user
from tests.support.crashes import crashes, die, exit_status, forked, in_child, store_of

RELEASE = "2951f63"
EXPECTED = json.loads((FORMATS / "1/contents.json").read_text())

# It answers each line of Python with its value, or with its refusal.
_PROMPT = """import counterfoil, json, sys
for line in sys.stdin:
    try:
        print(json.dumps({"value": repr(eval(line))}), flush=True)
    except counterfoil.CounterfoilError as error:
        print(json.dumps({"code": error.code, "message": error.message}), flush=True)"""
_FILL = (
    "(store := counterfoil.open(sys.argv[1])), (session := store.session('s')),"
    "session.add({'role': 'user', 'content': 'a secret word'}), session.call('pay', str, key='paid'),"
    "session.begin('post', key='cut off').release(), store.conversations.write('doc:a', '1', '{}'),"
    "(token := store.tokens.create('agent')), (loose := store.artifacts.put('loose').handle)"
)


def both(test):
    return pytest.mark.sqlite(pytest.mark.postgresql(test))


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    home, repository = tmp_path_factory.mktemp("release"), Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=repository, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the release, commit {RELEASE}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=home, check=True)
    return home / "src"


@pytest.fixture
def released(released_source, location):
    """A process of the release, which has filled the store and keeps it open."""
    environment = {**os.environ, "PYTHONPATH": str(released_source)}
    command, pipes = [sys.executable, "-c", _PROMPT, location], {"stdin": -1, "stdout": -1, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def ask(code):
            print(code, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        assert str(released_source) in ask("counterfoil.__file__")["value"]
        assert "value" in ask(_FILL)
        yield ask


def everything_in(store):
    with store._ledger.db.read() as tx:
        tables = migrations._tables_of(migrations.FORMAT_VERSION)
        return {table: tx.all(f"SELECT * FROM {table}") for table in tables if table != "leases"}


def assert_upgraded(location):
    with counterfoil.open(location) as store:
        assert store.session("s").call("pay", pytest.fail, key="paid").replayed
        assert [call.tool for call in store.calls(tool="post")] == ["post"]  # from a new index
        assert store.check().problems == []


@both
def test_a_released_process_fails_at_its_next_write_of_any_kind(released, location, tmp_path):
    (repo := tmp_path / "repo").mkdir()
    assert "value" in released(f"(files := session.workspace({{'/repo': {str(repo)!r}}}))")
    with counterfoil.open(location) as store:
        before = everything_in(store)
        for write in (
            "session.add({'role': 'user', 'content': 'More.'})",
            "session.call('pay', sys.exit)",
            "session.fork('t')",
            "store.session('t')",
            "store.resolve(store.calls(status='unknown')[0].key, happened=False)",
            "store.artifacts.put('new')",
            "store.artifacts.put(bytes(3_000_000))",
            "store.artifacts.delete(loose)",
            "store.conversations.write('doc:a', '1', '[]')",
            "store.conversations.delete('doc:a', '1')",
            "store.conversations.configure(cap=1)",
            "store.tokens.create('owner')",
            "store.tokens.revoke(token.id)",
            "store.delete('s', force=True)",
            "store.gc()",
            "store.scrub('a secret word')",
            "store.check(reindex=True)",
        ):
            assert "upgraded to format 2" in released(write).get("message", ""), write
        assert "Nothing was written" in released("files.write('a.txt', 'new')")["message"]
        assert everything_in(store) == before
    assert list(repo.iterdir()) == []
    assert released("counterfoil.open(sys.argv[1])")["code"] == "newer_format"
    assert_upgraded(location)


@both
def test_a_call_that_the_release_is_running_is_waited_for_and_then_unknown(released, location):
    released("(attempt := session.begin('send', key='k'))")
    with counterfoil.open(location) as store:
        session = store.session("s")
        assert session.begin("send", key="k", wait=False) is None
        assert released("attempt.complete('sent').code, attempt.release()")["value"] == "('not_stored', None)"
        assert session.call("send", pytest.fail, key="k").status == "unknown"


@both
def test_no_call_of_a_busy_released_process_is_missing_from_the_new_indexes(released, location):
    with ThreadPoolExecutor(1) as thread:
        released("session.call('busy', str)")
        calling = thread.submit(released, "[session.call('busy', str) for _ in range(10**9)]")
        with counterfoil.open(location) as store:
            assert "upgraded" in calling.result(60)["message"]
            assert store.check().problems == []


@both
def test_processes_that_start_the_upgrade_together_all_open_the_store(released, location):
    wait_on, start = os.pipe()

    def worker(n):
        os.read(wait_on, 1)
        counterfoil.open(location).session(f"worker {n}").add(user("Hi."))

    workers = [forked(lambda n=n: worker(n)) for n in range(4)]
    os.write(start, b"go!!")
    assert [exit_status(pid) for pid in workers] == [0] * 4
    assert_upgraded(location)


@both
def test_a_kill_at_any_statement_of_the_upgrade_leaves_format_1_whole(released, location, database):
    kind = {"sqlite": sqlite, "postgresql": postgresql}[database].Connection

    def upgrade(at):
        steps = count(1)

        def after_a_step(method):
            return lambda *arguments: die() if next(steps) == at else method(*arguments)

        for name in ("run", "queue", "run_many", "commit"):
            setattr(kind, name, after_a_step(getattr(kind, name)))
        counterfoil.open(location)

    for at in count(1):
        if (status := in_child(lambda at=at: upgrade(at))) == 0:
            break
        assert status == -signal.SIGKILL
        # A write that gives the upgrade no more to do, or it would never be overtaken.
        assert "value" in released("store.conversations.write('doc:a', '1', '{}')")
    assert at > len(migrations.MIGRATIONS[1])
    assert_upgraded(location)


def unpack_format_1(directory):
    directory.mkdir()
    (directory / "counterfoil.db").write_bytes(
        lzma.decompress((FORMATS / "1/counterfoil.db.xz").read_bytes())
    )


@pytest.mark.parametrize("fault", ["power", "full", "io"])
def test_the_upgrade_survives_a_fault_at_any_durable_step(tmp_path, fault):
    def upgrade(root, note):
        counterfoil.open(store_of(root)).close()

    for crash in crashes(
        tmp_path, upgrade, prepare=lambda root: unpack_format_1(root / "store"), fault=fault
    ):
        with counterfoil.open(crash.location) as store:
            assert contents_of(store) == EXPECTED


@pytest.mark.sqlite
def test_the_upgrade_takes_no_more_memory_for_more_calls(released, location, tmp_path):
    peaks = []
    for n, calls in enumerate((600, 2_400)):
        released(f"sum(bool(session.call('look', dict, {{'n': n}}, effect='read')) for n in range({calls}))")
        shutil.copytree(location, tmp_path / str(n))
        tracemalloc.start()
        counterfoil.open(tmp_path / str(n)).close()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] * 1.25


@contextmanager
def read_only_format_1():
    """A directory that a user other than root can reach, with a store that nobody else may write."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        unpack_format_1(home / "store")
        (home / "tmp").mkdir()
        for path, mode in {"": 0o755, "tmp": 0o777, "store/counterfoil.db": 0o444, "store": 0o555}.items():
            (home / path).chmod(mode)
        yield home


def as_a_user(home):
    tempfile.tempdir = str(home / "tmp")
    if os.geteuid() == 0:  # who may write anywhere
        os.setuid(65534)


def test_a_read_only_store_of_format_1_is_read_whole_and_left_as_it_was(tmp_path):
    unpack_format_1(tmp_path / "writable")
    with counterfoil.open(tmp_path / "writable") as writable:  # and all that a reading imports is imported
        contents_of(writable), writable.check()

    def reader():
        as_a_user(home)
        with counterfoil.open(home / "store") as store:
            assert store.location == str((home / "store").resolve())
            assert contents_of(store) == EXPECTED
            assert store.calls(tool="pay") and store.check().problems == []
            for write in (
                lambda: store.session("new"),
                lambda: store.session("calls").call("new", pytest.fail),
            ):
                with pytest.raises(CounterfoilError) as refusal:
                    write()
                assert refusal.value.code == "read_only"

    with read_only_format_1() as home:
        before = (home / "store/counterfoil.db").read_bytes()
        assert in_child(reader) == 0
        assert (home / "store/counterfoil.db").read_bytes() == before
        assert list((home / "tmp").iterdir()) == []


def test_a_read_only_store_that_cannot_be_copied_says_why():
    def reader():
        as_a_user(home)
        with pytest.raises(CounterfoilError, match=r"has format 1.*Make it writable, or set TMPDIR"):
            counterfoil.open(home / "store")

    with read_only_format_1() as home:
        (home / "tmp").chmod(0o555)
        assert in_child(reader) == 0


@pytest.mark.postgresql
def test_a_role_that_may_not_upgrade_is_told_so_and_keeps_its_rights_afterwards(released, location):
    import psycopg

    where = address.parse(location)
    role = f"worker_{where.schema}"
    with psycopg.connect(**where.settings, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role}")
        admin.execute(f'GRANT USAGE ON SCHEMA "{where.schema}" TO {role}')
        admin.execute(
            f'GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "{where.schema}" TO {role}'
        )
    as_worker = f"{location}&options=-crole%3D{role}"
    with pytest.raises(CounterfoilError, match=r"has format 1.*as the role that owns its tables") as refusal:
        counterfoil.open(as_worker)
    assert refusal.value.code == "read_only"
    counterfoil.open(location).close()
    with counterfoil.open(as_worker) as store:
        assert store.session("s", labels={"a": "b"}).call("new", str).code is None


@pytest.mark.postgresql
def test_an_upgraded_store_is_written_through_a_pooler(released, location, pgbouncer):
    with counterfoil.open(pgbouncer.before(location)) as store:
        assert store.session("s").call("new", str).code is None
    assert "upgraded" in released("store.session('t')")["message"]


@pytest.mark.sqlite
def test_this_version_stops_at_its_next_write_once_a_later_one_has_upgraded(store, session):
    with store._ledger.db.write() as tx:
        tx.run("UPDATE meta SET value = '99' WHERE name = 'format'")
    with pytest.raises(CounterfoilError) as refusal:
        session.add(user("Hi."))
    assert refusal.value.code == "newer_format"


def test_the_release_refuses_a_new_snapshot_as_newer(released, tmp_path):
    with counterfoil.open(tmp_path / "new") as store:
        store.session("t").snapshot(tmp_path / "t.snapshot")
    assert released(f"store.restore({str(tmp_path / 't.snapshot')!r})")["code"] == "newer_format"
