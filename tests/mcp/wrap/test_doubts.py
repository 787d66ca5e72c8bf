"""A failure that may have had its effect is unknown, however the server reports it."""

import socket
import struct
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import counterfoil
from tests.support import programs
from tests.support.cli import COUNTERFOIL, cli
from tests.support.files import change, fill, greeted
from tests.support.mcp import outcome, text_of, wrapped

SERVERS = Path(__file__).parents[2] / "support/servers"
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


def test_a_write_that_fails_late_with_one_line_is_held_back_and_a_report_or_a_read_is_believed(gateway):
    wrap, line = gateway(), "Die Anfrage ist fehlgeschlagen."
    write, erring, reporting, read = (
        wrap.start(tool, {"n": n}) for n, tool in enumerate(["send", "send", "send", "look"])
    )
    time.sleep(2)
    assert outcome(wrap.finish(write, failure(line)))["status"] == "unknown"
    assert outcome(wrap.answered_here("send", {"n": 0}))["code"] == "held_back"
    wrap.server.reply(erring, error={"code": -32603, "message": line})
    assert outcome(wrap.client.result(erring["id"]))["status"] == "unknown"
    assert wrap.finish(reporting, failure(f"{line}\n" * 5)) == failure(f"{line}\n" * 5)
    assert wrap.finish(read, failure("Timed out.")) == failure("Timed out.")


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
