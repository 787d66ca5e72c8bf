"""Nobody waits for what does not concern them, and nothing is kept for ever."""

import sys
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import counterfoil
from tests.mcp.wrap.test_calls import ANN, is_replay, statuses
from tests.support.mcp import eventually, outcome, text_of

DONE = {"content": [{"type": "text", "text": "done"}]}


@pytest.fixture
def lock(location):
    """Takes the store's write lock, and returns what frees it."""

    def take():
        holder.set_busy_timeout(60_000)
        holder.execute("BEGIN IMMEDIATE")
        return lambda: holder.execute("ROLLBACK")

    counterfoil.open(location).close()
    with closing(apsw.Connection(f"{location}/counterfoil.db")) as holder:
        yield take


@pytest.mark.sqlite
def test_ping_and_cancellations_pass_while_calls_and_replies_wait_for_a_locked_store(gateway, lock):
    wrap = gateway()
    running = wrap.start("send", {"to": "bob"})
    unlock = lock()
    wrap.server.reply(running, DONE)
    cancelled, *waiting = (wrap.client.ask("send", {"n": n}) for n in range(20))
    wrap.client.notify("notifications/cancelled", requestId=cancelled)
    wrap.assert_nothing_is_on_its_way()
    unlock()
    assert wrap.client.result(running["id"]) == DONE
    assert sorted(wrap.server.receive("tools/call")["id"] for _ in waiting) == waiting
    wrap.assert_nothing_is_on_its_way()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_cancelled_requests_that_are_never_answered_do_not_fill_memory(gateway):
    wrap = gateway("--set-limit", "late_reply_seconds=300")

    def after_cancelling(numbers):
        for n in numbers:
            wrap.cancel(wrap.start("send" if n % 2 else "look", {"n": n, "text": "y" * 200_000}))
        wrap.assert_nothing_is_on_its_way()
        status = Path(f"/proc/{wrap.client.process.pid}/status").read_text()
        kib, threads = (int(status.partition(name)[2].split()[0]) for name in ("RssAnon:", "Threads:"))
        return kib / 1024, threads

    (before_mib, _), (after_mib, threads) = after_cancelling(range(150)), after_cancelling(range(150, 300))
    assert after_mib - before_mib < 20  # of 30 MB, which would each be held twice
    assert threads < 40
    assert outcome(wrap.answered_here("send", {"n": 1, "text": "y" * 200_000}))["code"] == "held_back"


@pytest.mark.parametrize("as_task", [False, True])
def test_a_send_whose_host_was_killed_is_not_sent_again_while_its_gateway_lingers(gateway, store, as_task):
    old = gateway()
    request = old.start("send", ANN)
    if as_task:
        old.finish(request, {"task": {"taskId": "t", "status": "working"}})
        old.start("look")  # which keeps the gateway waiting
    old.client.process.stdout.close()
    old.client.hang_up()
    eventually(lambda: statuses(store)[0] == "unknown")
    assert old.client.process.poll() is None
    resumed = gateway()
    retry = resumed.client.ask("send", ANN)
    if as_task:
        assert outcome(resumed.client.result(retry))["code"] == "held_back"
    else:
        resumed.assert_nothing_is_on_its_way()
        old.server.reply(request, DONE)
        assert is_replay(resumed.client.result(retry))


def test_a_client_that_only_ends_its_input_still_gets_its_result_as_delivered(gateway, store):
    wrap = gateway()
    request = wrap.start("send", ANN)
    wrap.client.hang_up()
    eventually(lambda: statuses(store) == ["unknown"])
    assert text_of(wrap.finish(request)) == "done"
    wrap.client.process.wait()
    assert statuses(store) == ["completed"]
    gateway().run("send", ANN)
