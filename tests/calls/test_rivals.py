"""Threads and processes that want the same call."""

import asyncio
import os
import signal

import pytest

import counterfoil
from counterfoil import aio
from tests.support.chat import asks, results_in
from tests.support.crashes import exit_status, forked


def test_a_second_worker_waits_for_the_first_ones_result(store, location, gate, threads):
    store.session("s").add(asks(("a", "slow", {})))
    first = threads.submit(store.session("s").run_pending, {"slow": gate})
    assert gate.entered.wait(60)
    with counterfoil.open(location) as other:
        assert other.session("s").begin("slow", id="a", wait=False) is None
        second = threads.submit(other.session("s").call, "slow", gate, id="a")
        gate.opened.set()
        assert first.result()[0].value == second.result().value == "through"
    assert gate.runs == 1
    assert results_in(store.session("s").view()) == ["through"]


@pytest.mark.parametrize("asks_again_for", [{"n": 1}, {"n": 2}])
@pytest.mark.parametrize(
    "take_up",
    [
        lambda session: session.call("send", pytest.fail, {"n": 1}, id="call_0"),
        lambda session: session.run_pending({"send": pytest.fail})[0],
        lambda session: asyncio.run(aio.Session(session).call("send", pytest.fail, {"n": 1}, id="call_0")),
    ],
    ids=["call", "run_pending", "aio"],
)
def test_a_waiting_worker_gets_its_own_calls_result_though_the_id_is_reused_meanwhile(
    session, monkeypatch, take_up, asks_again_for
):
    session.add(asks(("call_0", "send", {"n": 1})))
    first = session.begin("send", {"n": 1}, id="call_0")

    def first_worker_goes_on():
        with first:
            first.complete({"sent": 1})
        session.add(asks(("call_0", "send", asks_again_for)))
        yield 0

    for driver in ("calls.begin", "aio._driver"):
        monkeypatch.setattr(f"counterfoil.{driver}.pauses", first_worker_goes_on)
    assert take_up(session).value == {"sent": 1}
    assert [call.arguments for call in session.pending()] == [asks_again_for]


def test_a_slow_worker_starts_nothing_of_a_round_that_the_model_has_left(session, mail):
    def other_worker_goes_on():
        mail.then = TimeoutError()
        unknown = session.call("send", mail, id="b")
        session.add(asks(("c", "send", {})))
        session.resolve(unknown.key, happened=False)
        session.call("send", mail, id="c")

    session.add(asks(("a", "slow", {}), ("b", "send", {})))
    assert session.run_pending({"slow": other_worker_goes_on, "send": mail})[1].status == "unknown"
    assert len(mail.sent) == 2


def test_a_call_is_running_while_its_process_lives_and_unknown_once_it_is_killed(store, location, eventually):
    def worker():
        limits = counterfoil.Limits(lease_seconds=2)
        counterfoil.open(location, limits=limits).session("s").call("slow", signal.pause, key="k")

    pid = forked(worker)
    try:
        eventually(lambda: store.calls(status="running"))
        assert store.session("other").begin("slow", key="k", wait=False) is None
    finally:
        os.kill(pid, signal.SIGKILL)
        exit_status(pid)
    if "://" not in location:  # on one machine there is no lease to wait for
        assert len(store.calls(status="unknown")) == 1
    assert store.session("other").call("slow", int, key="k").status == "unknown"


def test_processes_that_create_a_store_together_run_each_keyed_call_once(location, tmp_path):
    effects = tmp_path / "effects"
    wait, go = os.pipe()

    def send(n):
        with effects.open("a") as file:
            file.write(f"{n}\n")
        return n

    def worker(name):
        os.read(wait, 1)
        with counterfoil.open(location) as store:
            session = store.session(name)
            for n in range(30):
                assert session.call("send", send, {"n": n}, key=str(n)).value == n

    workers = [forked(lambda n=n: worker(f"s{n % 3}")) for n in range(6)]
    os.write(go, b"x" * 6)
    assert [exit_status(pid) for pid in workers] == [0] * 6
    assert sorted(map(int, effects.read_text().split())) == list(range(30))
    with counterfoil.open(location) as store:
        assert store.check().problems == []


def test_threads_share_a_session_and_leave_no_gap(store, session, threads):
    assert list(threads.map(lambda n: session.call("echo", lambda n: n, {"n": n}).value, range(100))) == list(
        range(100)
    )
    assert [event.position for event in session.events()] == list(range(1, session.position + 1))
    assert store.check().problems == []


def test_an_open_store_works_on_both_sides_of_a_fork(store, session, mail):
    with session.begin("slow", key="held"):

        def child():
            assert session.begin("slow", key="held", wait=False) is None
            session.call("send", mail, key="k")
            store.close()

        assert exit_status(forked(child)) == 0
        assert len(store.calls(status="running")) == 1
    assert session.call("send", mail, key="k").replayed
