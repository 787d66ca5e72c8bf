"""A call that the server runs as a task is recorded when its result passes."""

from tests.mcp.wrap.test_calls import ANN, KEY, MODERN, is_replay, statuses
from tests.support.mcp import outcome, text_of

LARGE = {"content": [{"type": "text", "text": "a line\n" * 10_000}]}


def ask(wrap, method, result, **params):
    wrap.client.request(method, taskId="t", **params)
    return wrap.finish(wrap.server.receive(method), result)


def test_a_tasks_result_is_shortened_each_time_and_replays_as_a_finished_task(gateway, store):
    wrap = gateway()
    wrap.run("send", ANN, KEY, result={"task": {"taskId": "t", "status": "working"}}, task={})
    assert ask(wrap, "tasks/get", {"taskId": "t", "status": "working"})["status"] == "working"
    assert statuses(store) == ["running"]
    stub = ask(wrap, "tasks/result", LARGE)
    assert len(text_of(stub)) <= 4_000
    assert statuses(store) == ["completed"]
    assert ask(wrap, "tasks/result", LARGE) == stub

    task = wrap.answered_here("send", ANN, KEY, task={})["task"]
    assert (
        wrap.client.result(wrap.client.request("tasks/get", taskId=task["taskId"]))["status"] == "completed"
    )
    again = wrap.client.result(wrap.client.request("tasks/result", taskId=task["taskId"]))
    assert is_replay(again, outcome(stub)["data"]["handle"])


def test_a_result_inside_a_tasks_last_state_is_recorded_and_shortened(gateway, store):
    wrap = gateway()
    wrap.run("send", ANN, MODERN, result={"resultType": "task", "taskId": "t", "status": "working"})
    state = ask(wrap, "tasks/get", {"taskId": "t", "status": "completed", "result": LARGE}, _meta=MODERN)
    assert state["status"] == "completed"
    assert store.artifacts.read(outcome(state["result"])["data"]["handle"]).decode() == text_of(LARGE)
    assert statuses(store) == ["completed"]


def test_a_cancelled_task_is_unknown_until_its_result_is_fetched_after_all(gateway, store):
    wrap = gateway()
    wrap.run("send", ANN, result={"task": {"taskId": "t", "status": "working"}}, task={})
    ask(wrap, "tasks/cancel", {"taskId": "t", "status": "cancelled"})
    assert outcome(wrap.answered_here("send", ANN))["status"] == "unknown"
    ask(wrap, "tasks/result", LARGE)
    assert store.calls(status="unknown") == []


def test_a_task_that_fails_by_a_timeout_or_by_its_cancellation_is_unknown(gateway):
    wrap = gateway()
    for message in "Request timed out", "Task cancelled":
        wrap.run("send", {"to": message}, result={"task": {"taskId": "t", "status": "working"}}, task={})
        if "cancelled" in message:
            ask(wrap, "tasks/cancel", {"taskId": "t", "status": "cancelled"})
        wrap.client.request("tasks/result", taskId="t")
        wrap.server.reply(wrap.server.receive(), error={"code": -32603, "message": message})
        assert wrap.client.receive()["error"]["message"] == message
        assert outcome(wrap.answered_here("send", {"to": message}))["status"] == "unknown"


def test_a_task_that_has_completed_cannot_be_cancelled(gateway, store):
    wrap = gateway()
    wrap.run("send", ANN, KEY, result={"task": {"taskId": "t", "status": "working"}}, task={})
    ask(wrap, "tasks/cancel", {"taskId": "t", "status": "completed"})
    assert statuses(store) == ["running"]
    ask(wrap, "tasks/result", LARGE)
    wrap.client.request(
        "tasks/cancel", taskId=wrap.answered_here("send", ANN, KEY, task={})["task"]["taskId"]
    )
    assert wrap.client.receive()["error"]["code"] == -32602
