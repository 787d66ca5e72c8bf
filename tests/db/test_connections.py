"""Reaching PostgreSQL: URLs, passwords, forks, and replies that never come."""

import hashlib
import logging
import secrets
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import counterfoil
from counterfoil import CounterfoilError, Limits
from counterfoil.artifacts.bodies.collect import lock_body
from counterfoil.db.postgres.wire import Failure
from tests.support.chat import asks
from tests.support.cli import cli
from tests.support.crashes import exit_status, forked
from tests.support.privacy import refused
from tests.support.proxy import Proxy
from tests.support.workers import until


def said(text):
    return {"role": "user", "content": text}


def warm(session):
    """After some calls the lease is held and the statements are prepared."""
    for number in range(3):
        session.call("warm", dict, {"number": number}, id=secrets.token_hex())
    return session


@pytest.fixture
def proxy(postgres):
    with Proxy(postgres.port) as relay:
        yield relay


def strike(proxy, fault, mark, nth=1):
    seen = []

    def on_request(data):
        if mark in data:
            seen.append(data)
            return fault if len(seen) == nth else None
        return None

    proxy.on_request = on_request
    return seen


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("event", [b"intent", b"outcome", b"delivered"])
@pytest.mark.parametrize("fault", ["lose reply", "lose request"])
def test_a_commit_that_is_cut_off_is_recorded_once(postgres, proxy, fault, event, is_warm):
    with counterfoil.open(proxy.before(postgres.schema())) as store:
        session, sent = store.session("run"), []
        start = warm(session).position if is_warm else session.position
        struck = strike(proxy, fault, b"\x00%c%s" % (len(event), event))
        assert session.call("send", lambda: sent.append(1) or "ok", id="a").value == "ok"
        assert struck and sent == [1]
        kinds = [each.kind for each in session.events(after=start)]
        assert kinds[:3] == ["intent", "outcome", "delivered"] and set(kinds[3:]) <= {"delivered"}
        assert store.check().problems == []


def test_a_server_that_falls_silent_is_given_up_on(postgres, proxy):
    with counterfoil.open(proxy.before(postgres.schema())) as store:
        wire = store._ledger.db._server.connect()
        proxy.on_request = lambda data: proxy.let_go.wait(60) and None
        with pytest.raises(Failure, match="stopped answering"):
            wire.exchange([("SELECT 1", ())], 0.05)
        proxy.let_go.set()
        assert wire.is_closed


def test_a_commit_that_arrives_after_it_was_looked_up_is_barred(postgres, proxy):
    with counterfoil.open(proxy.before(postgres.schema())) as store, store._ledger.db.read() as tx:
        strike(proxy, "hold request", b"straggler")
        with store._ledger.db.write() as writing:
            writing.queue("INSERT INTO bodies VALUES (DEFAULT, 'straggler', NULL, NULL, 0, 0, 0)")
        proxy.let_go.set()
        assert proxy.held_was_answered.wait(60)
        assert tx.all("SELECT tenant FROM bodies") == [("straggler",)]


def test_a_commit_that_cannot_be_looked_up_starts_no_effect(postgres, proxy):
    with counterfoil.open(proxy.before(postgres.schema()), limits=Limits(busy_seconds=0.3)) as store:
        session, sent = store.session("run"), []

        def then_nothing(data):
            if b"\x06intent" in data:
                proxy.on_request = lambda data: "lose request"
                return "lose reply"
            return None

        proxy.on_request = then_nothing
        with pytest.raises(CounterfoilError) as refusal:
            session.call("send", lambda: sent.append(1), key="k")
        assert (refusal.value.code, sent) == ("commit_unknown", [])
        with pytest.raises(CounterfoilError) as refusal:
            session.view()
        assert refusal.value.code == "unavailable"
        proxy.on_request = lambda data: None
        session.add(said("back"))


def test_each_of_a_calls_three_writes_takes_two_round_trips(postgres, proxy):
    with counterfoil.open(proxy.before(postgres.schema())) as store:
        session, lease_id = warm(store.session("run")), store._ledger.db.owners._current.id
        requests = []
        proxy.on_request = lambda data: requests.append(data) if lease_id.to_bytes(8) not in data else None
        counts = []  # the least, since the lease's own connection may be opening meanwhile
        for name in "abcdefgh":
            requests.clear()
            session.call("send", dict, {"to": name}, id=name, key=name)
            counts.append(len(requests))
        assert min(counts) == 6


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_a_session_in_use_sees_what_another_worker_did_meanwhile(location):
    with counterfoil.open(location) as one, counterfoil.open(location) as other:
        session, sent = one.session("run"), []
        other.session("elsewhere").call("send", lambda: "first", key="k")
        assert warm(session).call("send", lambda: sent.append(1), key="k").value == "first"
        warm(session)
        other.session("run").call("send", lambda: "theirs", id="a")
        assert session.call("send", lambda: sent.append(1), id="a").value == "theirs"
        warm(session)
        other.delete("run")
        with pytest.raises(CounterfoilError, match="deleted"):
            session.call("send", lambda: sent.append(1))
        assert sent == []


@pytest.mark.parametrize("since", ["write", "lock", "answer"])
def test_a_prefetched_answer_is_given_once_and_never_after_a_write_or_a_lock(postgres, since):
    url, query = postgres.schema(), ("SELECT value FROM meta WHERE name = ?", "colour")
    with counterfoil.open(url) as store, counterfoil.open(url) as rival, store._ledger.db.write() as tx:
        tx.prefetch([query])
        with rival._ledger.db.write() as theirs:
            theirs.run("INSERT INTO meta VALUES ('colour', 'red')")
        if since == "write":
            tx.queue("INSERT INTO meta VALUES ('shape', 'round')")
        elif since == "lock":
            tx.lock(b"colour")
        else:
            assert tx.all(*query) == []
        assert tx.all(*query) == [("red",)]


def test_a_worker_forgets_events_that_the_server_has_lost(postgres):
    url = postgres.schema()
    with counterfoil.open(url) as store, counterfoil.open(url) as other:
        session = store.session("run")
        session.add(said("lost in a failover"))
        with other._ledger.db.write() as tx:
            ((lost_ms,),) = tx.all("DELETE FROM events WHERE position = 2 RETURNING at_ms")
            tx.run("UPDATE sessions SET head = 1")
        with other._ledger.db.read() as tx:
            until(lambda: tx.now_ms() > lost_ms)
        other.session("run").add(said("written since"))
        assert session.view() == [said("written since")]


def test_parent_and_child_both_go_on_after_a_fork(postgres):
    with counterfoil.open(postgres.schema()) as store:
        session = store.session("run")

        def work(who):
            for number in range(20):
                assert (
                    session.call("echo", lambda text: text, {"text": f"{who}{number}"}).value
                    == f"{who}{number}"
                )

        def child():
            work("child")
            store.close()

        with session.begin("held") as held:
            pid = forked(child)
            work("parent")
            assert exit_status(pid) == 0
            assert [call.key for call in store.calls(status="running")] == [held.key]
        assert len(store.calls(status="completed")) == 40


def test_many_threads_share_few_connections(postgres, postgres_url):
    with counterfoil.open(postgres_url) as store, ThreadPoolExecutor(60) as threads:
        calls = threads.map(lambda n: store.session(f"s{n}").call("t", lambda: n).value, range(60))
        assert list(calls) == list(range(60))
        with store._ledger.db.read() as tx:
            assert tx.one("SELECT sessions FROM pg_stat_database WHERE datname = current_database()")[0] <= 14


def test_two_writers_that_deadlock_both_commit(postgres):
    with counterfoil.open(postgres.schema()) as store, ThreadPoolExecutor(2) as threads:
        db, holding = store._ledger.db, set()

        def write(first, second):
            with db.write() as tx:
                tx.lock(first)
                tx.run("INSERT INTO meta VALUES (?, '')", first.decode())
                holding.add(first)
                until(lambda: len(holding) == 2)
                tx.lock(second)

        list(threads.map(write, [b"a", b"b"], [b"b", b"a"]))
        with db.read() as tx:
            assert tx.all("SELECT name FROM meta WHERE value = '' ORDER BY name") == [("a",), ("b",)]


def test_a_write_that_is_cut_off_and_overtaken_is_refused_as_busy(postgres, proxy):
    url = postgres.schema()
    with counterfoil.open(proxy.before(url)) as store, counterfoil.open(url) as rival:

        def overtake(data):
            if b"the last straw" in data:
                proxy.on_request = lambda data: take_the_name() if b"contested" in data else None
                return "lose request"
            return None

        def take_the_name():
            with rival._ledger.db.write() as tx:
                tx.run("INSERT INTO meta VALUES ('contested', 'theirs')")

        proxy.on_request = overtake
        with refused("busy"), store._ledger.db.write() as tx:
            tx.run("INSERT INTO meta VALUES (?, 'ours')", "contested")
            tx.run("INSERT INTO meta VALUES ('the last straw', '')")


def test_two_adds_of_the_same_large_results_in_opposite_order_both_commit(postgres):
    results = [(id, id * 30_000) for id in "ab"]

    def add(session, results):
        session.add(asks(*((id, "fetch", {}) for id, _ in results)))
        session.add(*({"role": "tool", "tool_call_id": id, "content": text} for id, text in results))

    with counterfoil.open(postgres.schema()) as store, ThreadPoolExecutor(2) as threads:
        blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted AND pg_blocking_pids(pid) && ARRAY("
        blocked += "SELECT pid FROM pg_locks WHERE relation = 'bodies'::regclass)"
        sessions = [store.session(name) for name in ("one", "other")]
        with store._ledger.db.write() as tx:
            tx.run("LOCK bodies IN SHARE MODE")  # each stops at its first body
            adds = threads.map(add, sessions, [results, results[::-1]])
            until(lambda: tx.one(blocked) == (2,))
        assert list(adds) == [None, None]
        assert len(list(store._ledger.catalog.bodies())) == 2


def test_one_transaction_can_lock_more_bodies_than_the_server_has_locks(postgres):
    with counterfoil.open(postgres.schema()) as store, store._ledger.db.write() as tx:
        for number in range(40_000):
            lock_body(tx, hashlib.sha256(b"%d" % number).digest())
        assert tx.one("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()")[0] < 6_400  # by default


def test_a_large_result_survives_a_connection_that_is_lost_while_it_is_staged(postgres, proxy):
    with counterfoil.open(proxy.before(postgres.schema())) as store:
        struck, data = strike(proxy, "lose request", b"INSERT INTO chunks"), secrets.token_bytes(2_000_000)
        result = store.session("run").call("fetch", lambda: data)
        assert struck and result.code is None
        assert store.artifacts.read(result.handle) == data


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("postgresql://agent:hunter2@{at}/postgres", "unavailable"),
        ("postgresql://agent@{at}/postgres?password=hunter2", "unavailable"),
        ("postgresql://agent:x@hunter2@{at}/postgres", "bad_location"),
        ("postgresql://agent:12/hunter2@{at}/postgres", "bad_location"),
        ("postgresql://agent:hunter2%zz@{at}/postgres", "bad_location"),
        ("postgresql://agent:hunter2@{at}/postgres?nonsense=1", "bad_location"),
        ("postgresql://agent:hunter2@{at}/postgres?schema=a;b", "bad_location"),
        ("postgresql://agent:hunter2@{at}/postgres?schema=pg_mine", "bad_location"),
        ("postgresql://{at}?password=hunter2@{at}", "bad_location"),
        ("mysql://agent:hunter2@{at}/postgres", "bad_location"),
        ("host=127.0.0.1 password=hunter2", "bad_location"),
    ],
)
def test_no_refusal_and_no_log_shows_the_password(postgres, caplog, url, code):
    url = url.format(at=f"127.0.0.1:{postgres.port}")
    with caplog.at_level(logging.DEBUG), pytest.raises(CounterfoilError) as refusal:
        counterfoil.open(url)
    assert refusal.value.code == code
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value)) + caplog.text


def test_the_environment_names_the_store_and_its_location_has_no_password(postgres, monkeypatch):
    monkeypatch.setenv(
        "COUNTERFOIL_STORE", url := postgres.schema().replace("postgresql:", "postgresql+psycopg:")
    )
    with counterfoil.open() as store:
        store.session("from the library")
        assert store.location == url.replace(f":{postgres.password}", "").replace("+psycopg", "")
    assert "from the library" in cli("sessions", store=url).out


def test_a_store_shares_a_database_with_tables_of_the_same_names(postgres, postgres_url):
    with postgres.connect(postgres_url.rpartition("/")[2]) as connection:
        connection.execute("CREATE TABLE sessions (theirs int); CREATE TABLE events (theirs int)")
    with counterfoil.open(postgres_url) as store:
        store.session("run").add(said("hello"))
    with pytest.raises(CounterfoilError, match="tables of another program"):
        counterfoil.open(f"{postgres_url}?schema=public")


def test_a_server_that_would_not_sync_is_made_to(postgres):
    with counterfoil.open(f"{postgres.schema()}&options=-csynchronous_commit%3Doff") as store:
        warm(store.session("run"))
        with store._ledger.db.write() as tx:
            assert tx.one("SHOW synchronous_commit") == ("on",)
