"""Approvals behind `wrap` and `serve`, where a model learns of a decision by asking again."""

import pytest

from counterfoil import Policy
from tests.mcp.wrap.test_calls import ANN
from tests.support.cli import cli
from tests.support.files import serve
from tests.support.mcp import outcome, text_of
from tests.support.played import PLAYED


def waiting_key(reply):
    assert reply["isError"] and outcome(reply)["status"] == "awaiting_approval"
    assert "counterfoil approve" not in text_of(reply)  # which a model with a shell would run
    return outcome(reply)["data"]["call"]


def test_a_wrapped_call_waits_through_a_restart_and_no_tool_gets_it_run_twice(gateway, store):
    wrap = gateway("--approval", "se*")
    assert {tool["name"] for tool in wrap.list_tools()} == {"send", "look", "put", "recall", "resolve_call"}
    key = waiting_key(wrap.answered_here("send", ANN))
    assert wrap.answered_here("resolve_call", {"call": key, "happened": False})["isError"]
    denied = waiting_key(wrap.answered_here("send", {"to": "bo"}))
    wrap.client.kill()

    wrap = gateway()  # with a new session, and without the flag
    assert waiting_key(wrap.answered_here("send", ANN)) == key
    store.approve(denied, granted=False, note="Not to him.")
    told = wrap.answered_here("send", {"to": "bo"})
    assert outcome(told)["status"] == "denied" and text_of(told).endswith("Not to him.")

    store.approve(key)
    request = wrap.start("send", ANN)
    wrap.finish(request, {"isError": True, "content": [{"type": "text", "text": "504 Gateway Timeout"}]})
    claim = wrap.answered_here("resolve_call", {"call": key, "happened": False})
    assert outcome(claim)["status"] == "denied"
    assert outcome(wrap.answered_here("send", ANN))["code"] == "held_back"


def test_under_a_hosts_hooks_the_grant_is_used_up_by_the_call_that_runs(gateway, store, tmp_path):
    wrap = gateway("--approval", "send", tools=None)
    wrap.client.request("initialize", protocolVersion="2025-11-25", clientInfo={"name": "claude-code"})
    wrap.finish(wrap.server.receive("initialize"), {})
    wrap.list_tools()

    with PLAYED["claude-code"](store, tmp_path.resolve()) as host:

        def send(through):
            use = host.mail()
            reply = through("send", use.arguments, {"claudecode/toolUseId": use.id})
            if not reply.get("isError"):
                host.finish(use, text_of(reply))
            host.stop()
            return reply

        key = waiting_key(send(wrap.answered_here))
        assert waiting_key(send(wrap.answered_here)) == key
        assert host.statuses() == ["awaiting_approval", "denied"]
        store.approve(key)
        assert text_of(send(wrap.run)) == "done"
        assert [call.key for call in store.calls(status="completed")] == [key]
        assert not store.calls(status="approved") and not store.calls(status="running")


def test_serve_changes_a_file_only_as_it_was_approved(store, location, tmp_path):
    (root := tmp_path / "root").mkdir()
    store.session("s", policy=Policy(tools={"resolve_call": {"approval": True}}))
    flags = ("--root", str(root), "--session", "s", "--approval", "write_*")
    client, write = serve(location, tmp_path / "log", *flags), {"path": "new", "content": "text"}
    try:
        key = waiting_key(client.call("write_file", write))
        waiting_key(client.call("resolve_call", {"call": key, "happened": True}))
        store.approve(key)
        waiting_key(client.call("write_file", write | {"content": "other"}))
        assert not any(root.iterdir())
        assert outcome(client.call("write_file", write))["status"] == "completed"
    finally:
        client.close()
    assert (root / "new").read_text() == "text"


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [(["write"], 1, "fits none of the tools"), (["*", "--allow-commands"], 2, "could approve its own calls")],
)
def test_serve_refuses_an_approval_that_would_protect_nothing(location, tmp_path, flags, status, cause):
    (root := tmp_path / "root").mkdir()
    assert cause in cli("serve", "--root", str(root), "--approval", *flags, store=location, status=status).err
