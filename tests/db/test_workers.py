"""Workers on machines of their own, which die, freeze, and lose their database."""

import os
import random
import signal
from contextlib import suppress

import pytest

import counterfoil
from counterfoil import CounterfoilError, Limits
from tests.support import services
from tests.support.crashes import die, exit_status, forked, in_child
from tests.support.workers import Tally, on_a_machine_of_its_own, until

SHORT = Limits(lease_seconds=1)


@pytest.fixture
def effects(tmp_path):
    return Tally(tmp_path / "effects")


@pytest.fixture
def notes(tmp_path):
    return Tally(tmp_path / "notes")


@pytest.fixture(params=["directly", "through PgBouncer"])
def url(request, postgres_url):
    return (
        postgres_url
        if request.param == "directly"
        else request.getfixturevalue("pgbouncer").before(postgres_url)
    )


def worker(url, name, work, limits=SHORT):
    def run():
        on_a_machine_of_its_own()
        with counterfoil.open(url, limits=limits) as store:
            work(store.session(name))

    return forked(run)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


@pytest.fixture
def frozen(url):
    """Start a worker that freezes itself. The result thaws it, and waits for its end."""
    left = []

    def start(work):
        left.append(pid := worker(url, "run", work))
        assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])

        def thaw():
            os.kill(left.pop(), signal.SIGCONT)
            assert exit_status(pid) == 0

        return thaw

    yield start
    for pid in left:
        os.kill(pid, signal.SIGKILL)
        exit_status(pid)


def test_six_workers_race_over_400_calls_and_two_die_after_an_effect(url, effects, notes):
    def racer(number):
        def pay(invoice):
            effects.add(invoice)
            if number < 2:
                notes.add(f"died {invoice}")
                die()
            return f"paid {invoice}"

        def work(session):
            invoices = random.Random(number // 2).sample(range(400), 400)  # pairs run neck and neck
            for step, invoice in enumerate(invoices):
                if step == 20:
                    until(lambda: sum(note.startswith("died") for note in notes.counts) == 2)
                result = session.call("pay", pay, {"invoice": invoice}, key=f"invoice-{invoice}")
                assert result.status == "unknown" or result.value == f"paid {invoice}"
                notes.add(f"{result.status} {invoice}")

        return worker(url, f"shift-{number % 3}", work, Limits(lease_seconds=4))

    assert [exit_status(pid) for pid in [racer(number) for number in range(6)]] == [-9, -9, 0, 0, 0, 0]
    assert effects.counts == {str(invoice): 1 for invoice in range(400)}
    lost = {int(note.split()[1]) for note in notes.counts if note.startswith("died")}
    assert all(notes.counts[f"unknown {invoice}"] >= 4 for invoice in lost)
    with counterfoil.open(url) as store:
        assert {call.arguments["invoice"] for call in store.calls(status="unknown")} == lost
        assert len(store.calls(status="completed")) == 398
        assert store.check().problems == []


def test_a_write_frozen_past_its_lease_is_unknown_and_then_arrives_late(url, frozen, effects):
    def send():
        effects.add("sent")
        freeze()
        return "receipt 7"

    thaw = frozen(lambda session: session.call("send", send, key="k"))
    with counterfoil.open(url) as store:
        session = store.session("run")
        assert session.call("send", send, key="k").status == "unknown"
        assert session.call("send", send).code == "held_back"
        thaw()
        assert [event.data.get("late") for event in session.events(kinds=["outcome"])] == [True]
        assert session.call("send", send, key="k").value == "receipt 7"
        assert effects.counts == {"sent": 1}
        assert store.check().problems == []


def test_a_repeatable_call_is_taken_over_and_its_old_owner_overwrites_nothing(url, frozen):
    def slow():
        freeze()
        return "old"

    thaw = frozen(lambda session: session.call("put", slow, key="k", effect="idempotent"))
    with counterfoil.open(url) as store:
        session = store.session("run")
        assert session.call("put", lambda: "new", key="k", effect="idempotent").value == "new"
        thaw()
        assert session.call("put", lambda: "third", key="k", effect="idempotent").value == "new"
        outcomes = [event.data for event in session.events(kinds=["outcome"])]
        assert [(each["output"]["text"], "superseded" in each) for each in outcomes] == [
            ("new", False),
            ("old", True),
        ]
        assert store.check().problems == []


def test_a_worker_frozen_inside_a_transaction_gives_up_its_lock_and_writes_nothing(url, frozen):
    def work(session):
        with (
            pytest.raises(CounterfoilError, match="another writer came first"),
            session._journal.write() as writer,
        ):
            freeze()
            writer.append(counterfoil.ledger.events.Notice(text="stale"))
        session.add({"role": "user", "content": "awake"})

    thaw = frozen(work)
    with counterfoil.open(url) as store:
        store.session("other").add({"role": "user", "content": "another session need not wait"})
        store.session("run").add({"role": "user", "content": "meanwhile"})
        thaw()
        assert [message["content"] for message in store.session("run").view()] == ["meanwhile", "awake"]


def test_a_call_that_outlasts_many_leases_keeps_its_owner(postgres, notes):
    url = postgres.schema()

    def slow():
        notes.add("started")
        until(lambda: notes.counts["finish"])
        return "done"

    pid = worker(url, "run", lambda session: session.call("slow", slow, key="k"), Limits(lease_seconds=3))
    until(lambda: notes.counts["started"])
    with counterfoil.open(url) as store, store._ledger.db.read() as tx:
        ((first_expiry_ms,),) = tx.all("SELECT expires_ms FROM leases")
        until(lambda: tx.now_ms() > first_expiry_ms + 500)
        assert [call.status for call in store.calls()] == ["running"]
        assert not store.session("run").call("slow", lambda: "twin").replayed  # it has shown life
        notes.add("finish")
        assert store.session("run").call("slow", slow, key="k").value == "done"
    assert exit_status(pid) == 0


def test_a_retry_inside_a_dead_workers_lease_is_held_back(postgres, effects):
    url = postgres.schema()

    def send():
        effects.add("sent")
        die()

    assert exit_status(worker(url, "run", lambda session: session.call("send", send, id="first"))) == -9
    with counterfoil.open(url) as store:
        assert store.session("run").call("send", lambda: effects.add("sent"), id="second").code == "held_back"
    assert effects.counts == {"sent": 1}


def test_a_worker_that_died_on_this_machine_is_not_waited_for(postgres):
    url = postgres.schema()
    in_child(
        lambda: counterfoil.open(url, limits=Limits(lease_seconds=9999)).session("run").call("send", die)
    )
    with counterfoil.open(url) as store:
        assert [call.status for call in store.calls()] == ["unknown"]


def test_a_database_that_crashes_under_load_loses_nothing_and_repeats_nothing(effects, notes):
    def work(session):
        def pay(invoice):
            effects.add(invoice)
            return invoice

        notes.add("open")
        for number in range(10**6):
            invoice = f"{session.name}/{number}"
            with suppress(CounterfoilError):  # only a rival's write to the same session can refuse one
                result = session.call("pay", pay, {"invoice": invoice}, key=invoice)
                assert result.value == invoice
                notes.add(invoice)
                if number % 10 == 0 and notes.counts["stop"]:
                    return

    with services.own(services.Postgres) as postgres:
        pids = [worker(postgres.url(), name, work, Limits()) for name in ("a", "b", "shared", "shared")]
        try:
            until(lambda: notes.counts["open"] == 4)  # opening a store does not wait for its server
            for crash in range(1, 4):
                until(lambda: len(notes.counts) > 60 * crash)  # noqa: B023
                postgres.stop()
                postgres.start()
        finally:
            notes.add("stop")
            assert [exit_status(pid) for pid in pids] == [0] * 4
        assert set(effects.counts.values()) == {1}
        with counterfoil.open(postgres.url()) as store:
            completed = {call.arguments["invoice"] for call in store.calls(status="completed")}
            assert completed == set(effects.counts) == set(notes.counts) - {"open", "stop"}
            assert store.check().problems == []
