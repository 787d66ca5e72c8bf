"""A failure that may have had its effect is unknown, however the server reports it."""

import socket
import struct
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import counterfoil
from counterfoil.mcp.doubts import doubt_in
from tests.support import programs
from tests.support.cli import COUNTERFOIL, cli
from tests.support.files import change, fill, greeted
from tests.support.mcp import outcome, text_of, wrapped

SERVERS = Path(__file__).parents[1] / "support/servers"
ANN = {"to": "ann"}


def failure(text):
    return {"content": [{"type": "text", "text": text}], "isError": True}


def statuses(store):
    return [call.status for call in store.calls()]


@pytest.fixture
def bank():
    """Takes a request, and then loses it in the way that its path names."""

    def serve():
        with suppress(OSError), ExitStack() as hanging:
            while True:
                line = hanging.enter_context(listener.accept()[0])
                request = line.recv(65536)
                if b"/reset" in request:
                    line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                if b"/hang" not in request:
                    line.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("sdk", ["python", "typescript"])
def test_a_refund_whose_reply_a_real_client_loses_is_held_back(location, connect, bank, sdk):
    server, clients = [sys.executable, SERVERS / "refunds.py"], ["uncaught", "httpx", "urllib"]
    if sdk == "typescript":
        server, clients = [programs.find("node"), SERVERS / "refunds.mjs"], ["fetch"]
    host = greeted(connect(wrapped(location, server)))
    for client in clients:
        for way in ("hang",) if client == "uncaught" else ("hang", "reset", "close"):
            arguments = {"url": f"{bank}/{way}", "client": client}
            first, second = (host.call("refund", arguments) for _ in range(2))
            assert (outcome(first) or {}).get("status") == "unknown", (arguments, text_of(first))
            assert outcome(second)["code"] == "held_back"
    for refused in host.call("refund", {"timeout": 5}), host.call("timed_out"):
        assert (refused["isError"], outcome(refused)) == (True, None)


@pytest.mark.parametrize(
    "text",
    [
        "MCP error -32001: Zeit abgelaufen",
        "MCP error -32000: Connection closed",
        "Upstream request timed out, please retry",
        "Error executing tool refund: ",
        "Error: timeout of 5000ms exceeded",
        "page.click: Timeout 30000ms exceeded.",
        "TimeoutError",
        "connect ETIMEDOUT 10.0.0.7:443",
        "socket hang up",
        'Post "https://bank/refunds": EOF',
        "read tcp 10.0.0.7:443: i/o timeout",
        "Request failed with status code 504",
        "Server error '502 Bad Gateway' for url 'https://bank'",
        "Lost connection to MySQL server during query",
        "server closed the connection unexpectedly",
        "Connection error.",
        '{"error": {"type": "gateway_timeout"}}',
        pytest.param("Traceback\n" + "  File x\n" * 200 + "httpx.ReadTimeout", id="traceback"),
        pytest.param("Error: read ECONNRESET\n" + "    at x\n" * 200, id="stack"),
    ],
)
def test_words_that_tell_of_a_loss_are_doubted_for_a_write_alone(text):
    assert doubt_in({"result": failure(text)}, {"timeout": 5, "on": "timeout"}, is_repeatable=False)
    assert not doubt_in({"result": failure(text)}, {}, is_repeatable=True)


@pytest.mark.parametrize(
    "text",
    [
        "Insufficient funds.",
        "Error executing tool refund: no such order",
        "Bad timeout: -1",
        "`timeout` must be positive",
        "timeout_seconds is too large",
        "ENOENT: no such file, open 'src/timeout.py'",
        "Could not find 'the request timed out' in the file",
        "Connection error: [Errno 111] Connection refused",
        "SyntaxError: unexpected EOF while parsing",
        "Request failed with status code 404",
        pytest.param("test run\n" + "E   TimeoutError\n" * 200 + "3 failed", id="output"),
    ],
)
def test_other_failures_are_believed(text):
    arguments = {"edits": [{"old": "the request timed out"}]}
    assert not doubt_in({"result": failure(text)}, arguments, is_repeatable=False)


@pytest.mark.parametrize("text", ["Error calling tool 'refund'", "Error executing tool refund", ""])
def test_a_crash_with_no_cause_is_doubted_only_if_it_was_slow_enough_for_a_timeout(text):
    assert doubt_in({"result": failure(text)}, {}, is_repeatable=False, seconds=5)
    assert not doubt_in({"result": failure(text)}, {}, is_repeatable=False, seconds=0.05)


def test_a_json_rpc_error_that_tells_of_a_loss_is_unknown(gateway):
    wrap = gateway()
    for number, message in [
        (-32001, "Zeit abgelaufen"),
        (-32000, "Connection closed"),
        (-32603, "context deadline exceeded"),
        (0, "[Errno 32] Broken pipe"),
    ]:
        request = wrap.start("send", {"to": number})
        wrap.server.reply(request, error={"code": number, "message": message})
        assert outcome(wrap.client.result(request["id"]))["status"] == "unknown"
        assert outcome(wrap.answered_here("send", {"to": number}))["status"] == "unknown"


def test_the_output_and_picture_of_a_call_that_timed_out_are_not_lost(gateway, location):
    wrap = gateway(tools=[{"name": "send"}, {"name": "recall"}])
    log = "".join(f"step {n}\n" for n in range(9_000)) + "Command timed out after 30 s"
    result, picture = failure(log), {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    result["content"].append(picture)
    told = wrap.run("send", ANN, result=result)
    assert (outcome(told)["status"], told["content"][-1]) == ("unknown", picture)
    assert "Command timed out" in text_of(told)
    assert len(text_of(told)) <= 4_000
    cli("gc", store=location)
    handle = text_of(told).partition(' counterfoil_recall(handle="')[2][:16]
    assert "step 4321" in text_of(
        wrap.answered_here("counterfoil_recall", {"handle": handle, "lines": "4322"})
    )
    cli("check", store=location)


def test_what_is_unknown_to_an_inner_gateway_is_unknown_to_the_outer(gateway, tmp_path, store):
    outer = [*COUNTERFOIL, "wrap", "--store", tmp_path / "outer", "--"]
    wrap = gateway(launcher=outer, tools=None)
    wrap.list_tools()
    told = wrap.run("send", ANN, result=failure("The request timed out."))
    with counterfoil.open(tmp_path / "outer") as outer_store:
        [own], [inner] = outer_store.calls(), store.calls()
    assert (own.status, inner.status) == ("unknown", "unknown")
    assert outcome(told)["next_action"]["tool"] == "counterfoil_resolve_call"
    assert f"as {inner.key}, which must be settled too, with its tool resolve_call" in text_of(told)
    assert outcome(wrap.answered_here("send", ANN))["code"] == "held_back"
    for tool, call in ("counterfoil_resolve_call", own.key), ("resolve_call", inner.key):
        assert not wrap.answered_here(tool, {"call": call, "happened": "false"})["isError"]
    wrap.run("send", ANN)


def test_a_refusal_of_serve_is_believed_whatever_its_words(location, connect, tmp_path, store):
    root = fill(tmp_path / "root", {"log": "the request timed out\n"})
    host = greeted(
        connect(wrapped(location, [*COUNTERFOIL, "serve", "--store", tmp_path / "in", "--root", root]))
    )
    host.call("read_file", {"path": "log"})
    missed = host.call("edit_files", {"edits": [change("log", "the requests timed", "x")]})
    assert "timed out" in text_of(missed)
    assert (outcome(missed)["code"], statuses(store)[-1]) == ("no_match", "failed")


def test_a_retry_that_an_inner_counterfoil_asks_for_reaches_it(gateway):
    wrap, key = gateway(), {"counterfoil/key": "k"}
    busy = {"status": "failed", "code": "busy", "retryable": True, "data": {}}
    refusal = failure("The store is busy.") | {"_meta": {"counterfoil/outcome": busy}}
    assert wrap.run("send", ANN, key, result=refusal) == refusal
    assert text_of(wrap.run("send", ANN, key)) == "done"


def test_counterfoils_that_share_a_session_do_not_wait_for_each_other(location, connect, tmp_path):
    serving = [*COUNTERFOIL, "serve", "--store", location, "--root", fill(tmp_path / "root", {})]
    host = greeted(
        connect(wrapped(location, wrapped(location, serving)), env={"CLAUDE_CODE_SESSION_ID": "one"})
    )
    meta = {"claudecode/toolUseId": "toolu_1", "counterfoil/key": "k"}
    replies = [outcome(host.call("write_file", {"path": "a", "content": "b"}, meta)) for _ in range(2)]
    assert [(reply["status"], reply["data"]["replayed"]) for reply in replies] == [
        ("completed", False),
        ("completed", True),
    ]
