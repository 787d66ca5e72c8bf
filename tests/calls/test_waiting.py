"""While another program holds the store, each caller waits `busy_seconds`, and nobody else stands still."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import counterfoil
from counterfoil import CounterfoilError, Limits, aio
from counterfoil.aio import _driver
from tests.support.chat import user
from tests.support.neighbours import locked

BUSY_SECONDS = 1


@pytest.fixture
def store(location):
    with counterfoil.open(location, limits=Limits(busy_seconds=BUSY_SECONDS)) as opened:
        yield opened


def seconds_until_refused(action):
    start = time.monotonic()
    with pytest.raises(CounterfoilError) as refusal:
        action()
    assert refusal.value.code == "busy"
    return time.monotonic() - start


def test_every_thread_is_refused_after_one_wait(store, location):
    """They queue for a session, for the writer's turn and for a connection. In turn, it would be 30 waits."""
    sessions = [store.session(f"s{max(n, 10)}") for n in range(30)]
    with locked(location), ThreadPoolExecutor(len(sessions)) as threads:
        calls = [lambda session=session: session.call("send", pytest.fail) for session in sessions]
        waits = list(threads.map(seconds_until_refused, calls))
    assert min(waits) > BUSY_SECONDS * 0.9 and max(waits) < BUSY_SECONDS * 5
    assert sessions[0].call("send", str).status == "completed"


def test_tasks_that_queue_for_a_thread_are_refused_after_one_wait(session, location, monkeypatch):
    async def scenario():
        calls = (aio.Session(session).call("send", pytest.fail) for _ in range(20))
        return await asyncio.gather(*calls, return_exceptions=True)

    with ThreadPoolExecutor(2) as two, locked(location):
        monkeypatch.setattr(_driver, "_pool", lambda: two)
        start = time.monotonic()
        assert {refusal.code for refusal in asyncio.run(scenario())} == {"busy"}
        assert time.monotonic() - start < BUSY_SECONDS * 5


def test_a_result_that_cannot_be_recorded_is_given_after_one_wait(store, session, location, monkeypatch):
    write, deadlines = store._ledger.db.write, []

    def noting(**options):
        deadlines.append(options["deadline"])
        return write(**options)

    with ExitStack() as held:

        def send():
            held.enter_context(locked(location))
            monkeypatch.setattr(store._ledger.db, "write", noting)
            return "sent"

        result = session.call("send", send)
    assert (result.value, result.code) == ("sent", "not_stored")
    assert len(deadlines) > 1 and len(set(deadlines)) == 1


@pytest.mark.sqlite
def test_the_wait_for_a_thread_that_holds_the_store_is_bounded_too(store, session, threads):
    with store._ledger.db.write():
        assert threads.submit(seconds_until_refused, lambda: session.add(user("Hi."))).result(60)


def test_threads_take_turns_even_with_no_patience(location, threads):
    with counterfoil.open(location, limits=Limits(busy_seconds=0)) as store:
        session = store.session("s")
        assert all(threads.map(lambda n: session.add(user(str(n))), range(40)))


@pytest.fixture
def patient(location):
    """Only the loop frees the store here, so a write made on the loop would be refused, and lost."""
    with counterfoil.open(location, limits=Limits(busy_seconds=20)) as store:
        yield store


async def a_few_turns():
    for _ in range(10):
        await asyncio.sleep(0.005)


def test_the_loop_goes_on_while_a_cancellation_waits_to_be_recorded(patient, location):
    async def scenario(session):
        started = asyncio.Event()

        async def send():
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(aio.Session(session).call("send", send))
        await started.wait()
        with locked(location):
            task.cancel()
            await a_few_turns()
        await asyncio.wait([task])
        assert task.cancelled()
        return [event.data["status"] for event in session.events(kinds=["outcome"])]

    assert asyncio.run(scenario(patient.session("s"))) == ["unknown"]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_the_loop_goes_on_while_a_delivery_waits(patient, location, mail, monkeypatch, is_cancelled):
    deliver, is_due = _driver.deliver, asyncio.Event()

    async def scenario(session):
        with ExitStack() as held:

            async def once_locked(attempt):
                held.enter_context(locked(location, readers_too=True))
                is_due.set()
                await deliver(attempt)

            monkeypatch.setattr(_driver, "deliver", once_locked)
            task = asyncio.create_task(session.call("send", mail))
            await is_due.wait()
            await a_few_turns()
            assert not task.done()
            if is_cancelled:
                task.cancel()
                await asyncio.wait([task])
        monkeypatch.setattr(_driver, "deliver", deliver)
        await asyncio.wait([task])
        return await session.call("send", mail)

    again = asyncio.run(scenario(aio.Session(patient.session("s"))))
    assert (again.replayed, len(mail.sent)) == ((True, 1) if is_cancelled else (False, 2))
