import asyncio

import pytest

import counterfoil
from counterfoil import Policy, aio
from tests.support.chat import asks, assert_valid, results_in, says, user

TO_ANN = {"to": "ann"}


@pytest.fixture
def run(location):
    def with_session(scenario, policy=None):
        async def main():
            async with aio.open(location) as store:
                return await scenario(await store.session("s", policy=policy))

        return asyncio.run(main())

    return with_session


def test_the_loop_runs_sync_and_async_tools_each_with_its_own_call(run):
    async def slow():
        await asyncio.sleep(0)
        return counterfoil.current_call().id

    async def scenario(session):
        await session.add(user("Go."), asks(("a", "slow", {}), ("b", "plain", {})))
        await session.run_pending({"slow": slow, "plain": lambda: counterfoil.current_call().id})
        await session.add(says("Done."))
        assert await session.done()
        return await session.view()

    assert results_in(run(scenario)) == ["a", "b"]


def test_forgetting_to_await_done_is_an_error(session):
    with pytest.raises(TypeError, match="await session"):
        bool(aio.Session(session).done)


def test_a_cancelled_tool_is_unknown_and_the_session_goes_on(run):
    async def scenario(session):
        started = asyncio.Event()

        async def send(to):
            started.set()
            await asyncio.Event().wait()

        await session.add(asks(("a", "send", TO_ANN)))
        task = asyncio.create_task(session.run_pending({"send": send}))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert "unknown" in results_in(await session.view())[0]
        await session.add(asks(("b", "send", TO_ANN)))
        assert (await session.run_pending({"send": send}))[0].code == "held_back"
        assert_valid(await session.view())

    run(scenario)


def test_a_thread_that_outlives_its_cancellation_gives_the_retry_its_result(run, gate):
    async def scenario(session):
        first = asyncio.create_task(session.call("send", gate, TO_ANN))
        await asyncio.to_thread(gate.entered.wait)
        first.cancel()
        await asyncio.wait([first])
        retry = asyncio.create_task(session.call("send", gate, TO_ANN))
        gate.opened.set()
        return await retry

    assert (run(scenario).value, gate.runs) == ("through", 1)


def test_a_cancellation_at_any_await_leaves_no_call_running_and_repeats_nothing(run, store):
    sent = []

    async def send(n):
        sent.append(n)

    async def scenario(session):
        for n in range(40):
            task = asyncio.create_task(session.call("send", send, {"n": n}))
            await asyncio.sleep(n / 10_000)
            task.cancel()
            await asyncio.wait([task])
            if task.cancelled():
                await session.call("send", send, {"n": n})

    run(scenario)
    assert sent == list(range(40))
    assert store.calls(status="running") == []


def test_neighbouring_reads_run_together(run):
    async def scenario(session):
        both = asyncio.Barrier(2)
        await session.add(asks(("a", "look", {}), ("b", "look", {})))
        return await session.run_pending({"look": both.wait})

    results = run(scenario, Policy(tools={"look": {"effect": "read"}}))
    assert sorted(result.value for result in results) == [0, 1]


def test_many_tasks_under_one_key_run_the_tool_once(run, mail):
    async def scenario(session):
        return await asyncio.gather(*(session.call("send", mail, TO_ANN, key="k") for _ in range(50)))

    assert {result.value for result in run(scenario)} == {"sent to ann"}
    assert mail.sent == ["ann"]


def test_reconcile_may_be_async(run, mail):
    async def find_out(call):
        return "mail 7"

    async def scenario(session):
        mail.then = TimeoutError()
        await session.call("send", mail, TO_ANN)
        return await session.call("send", mail, TO_ANN)

    assert run(scenario, Policy(tools={"send": {"reconcile": find_out}})).value == "mail 7"


@pytest.mark.parametrize("name", ["Store", "Session"])
def test_every_public_name_has_its_twin(store, session, name):
    sync = {"Store": store, "Session": session}[name]
    twin = getattr(aio, name)(sync)
    assert [name for name in dir(sync) if name[0] != "_" and not hasattr(twin, name)] == []


def test_an_async_generator_is_run_to_its_end(run):
    async def pages():
        yield 1
        yield 2

    assert run(lambda session: session.call("pages", pages)).value == [1, 2]


def test_a_timeout_that_the_caller_is_handling_does_not_make_a_failure_unknown(run):
    async def refuse():
        raise ValueError("no such address")

    async def scenario(session):
        try:
            raise TimeoutError
        except TimeoutError:
            return await session.call("send", refuse)

    assert run(scenario).status == "failed"


def test_begin_does_not_wait_when_it_is_told_not_to(session):
    with session.begin("send", key="k"):
        assert asyncio.run(aio.Session(session).begin("send", key="k", wait=False)) is None


def test_an_artifact_streams(store):
    data = bytes(range(256)) * 10_000
    handle = store.artifacts.put(data).handle

    async def pieces():
        return [piece async for piece in aio.Store(store).artifacts.stream(handle, 5)]

    streamed = asyncio.run(pieces())
    assert len(streamed) > 1 and b"".join(streamed) == data[5:]


def test_an_awaited_history_reads_the_store_no_further(run):
    async def scenario(session):
        await session.add(user("Go."), asks(("a", "dump", {})))
        await session.run_pending({"dump": lambda: "x" * 30_000})
        await session.add(says("Done."))
        return await session.history(whole=True)

    assert run(scenario)[2].message["content"] == "x" * 30_000  # the store is closed by now
