"""Ctrl-C and cancellation, in a program that lives on."""

import asyncio
import gc
import inspect
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import pytest

import counterfoil
from counterfoil import Limits, aio
from counterfoil.db.sqlite.connection import Connection
from tests.faults.interrupt_all import OPERATIONS, survives_interrupts
from tests.support.chat import asks, assert_valid, user
from tests.support.interrupts import Canceller, described, interrupted, points_of
from tests.support.workers import until

_SAMPLE = 12
_HOLDERS = (
    "/system/interrupts.py",
    "/system/locks.py",
    "/db/pool.py",
    "/calls/attempt.py",
    "/calls/begin.py",
)


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_interrupt_leaves_nothing_held(tmp_path, name):
    """`make soak` tries every point."""
    tried = survives_interrupts(
        tmp_path.resolve(), OPERATIONS[name], lambda points: random.Random(name).sample(points, _SAMPLE)
    )
    assert tried == _SAMPLE


def test_an_interrupt_where_an_edit_takes_or_gives_up_a_lock_leaves_nothing_held(tmp_path):
    def where_locks_are_handled(points):
        return [point for point in points if point[0][1][0].endswith(_HOLDERS)]

    assert (
        survives_interrupts(tmp_path.resolve(), OPERATIONS["file tool"], where_locks_are_handled, depth=1)
        > 100
    )


def through_begin(session, key, tool):
    with session.begin("pay", {"key": key}, key=key) as attempt:
        attempt.run(tool)
        attempt.deliver()


def _is_taking_hold(point):
    (event, *frames), *_ = point
    return event == "call" and [name for _, name, *_ in frames] == ["__get__", "through_begin"]


WAYS = {
    "call": lambda session, key, tool: session.call("pay", tool, {"key": key}, key=key),
    "begin": through_begin,
}


@pytest.mark.sqlite
@pytest.mark.postgresql
@pytest.mark.parametrize("way", WAYS)
def test_no_interrupt_leaves_a_call_running_or_lets_it_run_twice(location, way):
    paid, kept = [], []

    def pay(key):
        return WAYS[way](session, key, lambda **_: paid.append(key))

    def asked_again(key):
        attempt = session.begin("pay", {"key": key}, key=key, wait=False)
        if attempt:
            with attempt:
                attempt.run(lambda: paid.append(key))
        return attempt

    with counterfoil.open(location, limits=Limits(busy_seconds=5)) as store, ThreadPoolExecutor(1) as another:
        session = store.session("s")
        pay("warm")
        for n, point in enumerate(points_of(lambda: pay("survey"), depth=2, visits=1)):
            kept.append(interrupted(lambda n=n: pay(f"k{n}"), point))
            if _is_taking_hold(point):
                kept.pop()  # Python has not yet given `with` the attempt, which goes with the traceback
                gc.collect()
            assert another.submit(asked_again, f"k{n}").result(60), described(point)
        assert len([error for error in kept if error]) > 300
        assert len(paid) == len(set(paid))
        assert store.check().problems == []


def test_an_attempt_can_be_looked_at_and_put_on_an_exit_stack(store, session):
    with ExitStack() as stack:
        inspect.getmembers(stack.enter_context(session.begin("send")))  # as a debugger does
        assert [call.status for call in store.calls()] == ["running"]
    assert [call.status for call in store.calls()] == ["unknown"]


@pytest.fixture
def canceller(monkeypatch):
    return Canceller(monkeypatch)


@pytest.mark.parametrize("kind", ["async", "sync"])
@pytest.mark.parametrize("way", ["call", "run_pending"])
def test_a_call_cancelled_at_any_moment_is_not_repeated_by_its_retry(store, canceller, way, kind):
    sent = []

    def send(n):
        canceller.moment()
        sent.append(n)
        canceller.moment()

    async def send_async(n):
        await asyncio.sleep(0)
        send(n)
        await asyncio.sleep(0)

    tool = send if kind == "sync" else send_async

    async def work(n):
        session = aio.Session(store.session(f"s{n}"))
        return (
            await session.run_pending({"send": tool})
            if way == "run_pending"
            else await session.call("send", tool, {"n": n})
        )

    async def prepare(n):
        if way == "run_pending":
            store.session(f"s{n}").add(user("Go."), asks(("a", "send", {"n": n})))
        return work(n)

    async def scenario():
        cancelled = 0
        async for n, task in canceller.tasks(prepare):
            if task.cancelled():
                cancelled += 1
                await asyncio.wait_for(work(n), 60)
            assert sent.count(n) == 1 or store.calls(session=f"s{n}", status="unknown")
            assert_valid(store.session(f"s{n}").view())
        return cancelled

    assert asyncio.run(scenario()) > 10
    assert len(sent) == len(set(sent))
    assert store.calls(status="running") == [] and store.check().problems == []


@pytest.mark.parametrize("cause", ["cancel", "timeout"])
def test_a_cancellation_that_comes_as_a_delivery_commits_takes_effect_after_it(session, monkeypatch, cause):
    commit, steps = Connection.commit, []

    async def agent():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def committing(connection):
            if connection.one("SELECT 1 FROM events WHERE kind = 'delivered'"):
                loop.call_soon_threadsafe(task.cancel if cause == "cancel" else partial(limit.reschedule, 0))
                until(task.cancelling)
            commit(connection)

        monkeypatch.setattr(Connection, "commit", committing)
        async with asyncio.timeout(None) as limit:
            steps.append((await aio.Session(session).call("send", str)).status)
        await asyncio.sleep(0.01)
        steps.append("went on")

    with suppress(asyncio.CancelledError):
        asyncio.run(agent())
    assert steps == (["completed"] if cause == "cancel" else ["completed", "went on"])


AWAITED = {
    "add": lambda store, session, files, n: session.add(user(str(n))),
    "view": lambda store, session, files, n: session.view(),
    "begin": lambda store, session, files, n: session.begin("send", key=str(n)),
    "put": lambda store, session, files, n: store.artifacts.put(str(n)),
    "write": lambda store, session, files, n: files.call(
        "write_file", {"path": f"{n}.txt", "content": "new"}
    ),
    "fork": lambda store, session, files, n: session.fork(f"fork {n}"),
    "open": lambda store, session, files, n: aio.open(store.location).__aenter__(),
}


@pytest.mark.parametrize("name", AWAITED)
def test_a_cancellation_at_any_moment_leaves_nothing_held(location, tmp_path, canceller, name):
    (repo := tmp_path / "repo").mkdir()

    async def scenario(store):
        session = await store.session("s")
        files = await session.workspace({"/repo": repo})

        async def work(n):
            made = await AWAITED[name](store, session, files, n)
            if name == "begin":
                made.release()
            elif name == "open":
                made.sync.close()

        async def prepare(n):
            return work(n)

        kept = []
        async for _, task in canceller.tasks(prepare):
            kept.append(task)
            assert store.sync.calls(status="running") == [] and store.sync._ledger.db.wipe()
        assert any(task.cancelled() for task in kept)
        assert all(task.cancelled() or task.exception() is None for task in kept)
        return kept

    with counterfoil.open(location, limits=Limits(busy_seconds=0)) as store:
        kept = asyncio.run(scenario(aio.Store(store)))
        assert kept and store.check().problems == []
    assert not (tmp_path / "store/counterfoil.db-wal").exists(), "a connection was left open"
