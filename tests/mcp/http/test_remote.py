"""`wrap --url`, with the test as the remote server."""

import codecs
import json
import queue
import socket
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from counterfoil import Limits
from counterfoil.mcp.http.sse import Events
from tests.support.cli import COUNTERFOIL, cli
from tests.support.http import HELLO, http_client, http_server, message
from tests.support.mcp import PATIENCE_SECONDS, LineClient, outcome, sdk_client, text_of

KEY = {"counterfoil/key": "k"}
DONE = {"content": [{"type": "text", "text": "done"}]}
EVENTS = {"Content-Type": "text/event-stream"}


class Visit(BaseHTTPRequestHandler):
    """Answers the handshake itself, and hands every other request to the test."""

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.over = threading.Event()
        self.server.seen.append(self)
        method = self.body.get("method", self.command)
        if method == "initialize":
            self.server.sessions += 1
            self.reply({"protocolVersion": "2025-11-25"}, {"Mcp-Session-Id": str(self.server.sessions)})
        elif method == "tools/list":
            self.reply({"tools": [{"name": "send"}]})
        elif method in ("notifications/initialized", "DELETE"):
            self.respond(202)
        elif method == "GET" and "Last-Event-Id" not in self.headers:
            self.respond(405)
        else:
            self.server.visits.put(self)
            self.over.wait(PATIENCE_SECONDS)

    do_GET = do_DELETE = do_POST

    def respond(self, status, headers=None, body=b""):
        self.send_response(status)
        for header in (headers or {}).items():
            self.send_header(*header)
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(body)
        self.over.set()

    def reply(self, result, headers=None):
        body = json.dumps({"jsonrpc": "2.0", "id": self.body["id"], "result": result}, indent=1)
        self.respond(200, {"Content-Type": "application/json", **(headers or {})}, body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def remote():
    with ThreadingHTTPServer(("127.0.0.1", 0), Visit) as server:
        server.visits, server.seen, server.sessions = queue.Queue(), [], 0
        server.url = f"http://127.0.0.1:{server.server_port}/mcp"
        server.visit = lambda: server.visits.get(timeout=PATIENCE_SECONDS)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def fronting(location, url, *flags):
    return [*COUNTERFOIL, "wrap", "--store", location, "--url", url, *flags]


@pytest.fixture
def client(remote, location, tmp_path):
    flags = "--header", "X-Key: key ${SECRET}", "--set-limit", "message_bytes=100000"
    command = fronting(location, remote.url, *flags)
    with closing(LineClient(command, tmp_path / "log", env={"SECRET": "s3"})) as started:
        asked = started.request("initialize", **HELLO)
        started.notify("notifications/initialized")
        started.result(asked)
        yield started
    assert "Traceback" not in started.log.read_text()


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_reaches_a_real_remote_server(reference, location, mode):
    heard = []

    async def on_progress(progress, total, words):
        heard.append(progress)

    async with sdk_client(fronting(location, reference.url), mode=mode) as client:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        await client.call_tool("test_tool_with_progress", progress_callback=on_progress)
        for _ in range(2):
            again = await client.call_tool("test_custom_headers", {"region": "é"}, meta=KEY)
    assert heard == [0, 50, 100]
    assert outcome(again)["data"]["replayed"]
    assert "Routed." in text_of(again)


def test_a_request_carries_the_owners_header_and_the_session_which_is_ended_at_last(client, remote):
    asked = client.ask("send")
    visit = remote.visit()
    sent = [visit.headers[name] for name in ("X-Key", "Mcp-Session-Id", "Mcp-Protocol-Version")]
    assert sent == ["key s3", "1", "2025-11-25"]
    visit.reply(DONE)
    assert client.result(asked) == DONE
    client.hang_up()
    assert client.process.wait(PATIENCE_SECONDS) == 0
    assert remote.seen[-1].command == "DELETE"


def test_a_callers_token_and_cookies_never_go_upstream(remote, location, store, tmp_path):
    token = store.tokens.create("agent").secret
    command = fronting(location, remote.url, "--http", "0")
    with http_server(command, tmp_path / "log") as served, http_client(token) as caller:
        headers = {"Cookie": f"a={token}", "X-Key": token}
        caller.post(served.url, json=message("initialize", **HELLO), headers=headers).raise_for_status()
    assert remote.seen
    assert not any(token in f"{visit.headers}{visit.body}" for visit in remote.seen)


def test_a_reply_that_may_have_been_lost_makes_a_write_unknown(client, remote):
    for number, lose in enumerate(
        [
            lambda visit: visit.over.set(),
            lambda visit: visit.respond(502, body=b"<html>"),
            lambda visit: visit.respond(408),
            lambda visit: visit.respond(524),
            lambda visit: visit.respond(303, {"Location": "/mcp?result=1"}),
            lambda visit: visit.respond(302, {"Location": "/mcp?result=1"}),
            lambda visit: visit.respond(200, {"Content-Type": "text/html"}),
            lambda visit: visit.respond(200, EVENTS, b'data: {"jsonrpc":"2.0","id":'),
        ]
    ):
        asked = client.ask("send", {"n": number})
        lose(remote.visit())
        assert outcome(client.result(asked))["status"] == "unknown"
        assert outcome(client.call("send", {"n": number}))["code"] == "held_back"


def test_a_call_that_was_turned_away_runs_when_retried_with_its_key(client, remote):
    for status, headers in (
        (401, {}),
        (429, {}),
        (307, {"Location": remote.url.replace("127.0.0.1", "localhost")}),
    ):
        client.ask("send", meta=KEY)
        remote.visit().respond(status, headers)
        assert f"HTTP {status}" in client.receive()["error"]["message"]
    asked = client.ask("send", meta=KEY)
    remote.visit().respond(307, {"Location": "/mcp/"})
    remote.visit().reply(DONE)
    assert client.result(asked) == DONE


def test_a_refusal_names_its_cause_and_the_way_out(client, remote):
    own = json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No."}}).encode()
    for status, headers, body, advice in [
        (429, {"Retry-After": "30"}, b"", "Try again in 30 seconds"),
        (429, {}, own, "Try again later"),
        (401, {"WWW-Authenticate": 'Bearer resource_metadata="http://127.0.0.1/x"'}, own, "OAuth sign-in"),
        (403, {"WWW-Authenticate": 'Bearer error="insufficient_scope"'}, b"", "lacks a scope"),
    ]:
        client.ask("send")
        remote.visit().respond(status, headers, body)
        said = client.receive()["error"]["message"]
        assert (advice in said, "--url" in said) == (True, False), said


@pytest.mark.parametrize("end", [b"\r", b"\n", b"\r\n"])
@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_events_are_read_whatever_their_line_ends_and_wherever_they_are_split(mark, end):
    stream = mark + end.join([b"data: [1,", b"data:2]", b"", b": note", b"data: 3", b"", b""])
    for size in range(1, len(stream) + 1):
        events = Events(Limits())
        found = [data for at in range(0, len(stream), size) for data in events.feed(stream[at : at + size])]
        assert list(map(json.loads, found)) == [[1, 2], 3]


def test_the_connections_of_cancelled_requests_that_are_never_answered_are_let_go(client, remote):
    visits = []
    for n in range(50):
        asked = client.ask("send", {"n": n, "text": "y" * 95_000})
        visits.append(remote.visit())
        client.notify("notifications/cancelled", requestId=asked)
        remote.visit().respond(202)
    visits[0].connection.settimeout(PATIENCE_SECONDS)
    assert visits[0].connection.recv(1) == b""
    visits[-1].reply(DONE)
    assert client.result(asked) == DONE
    for visit in visits:
        visit.over.set()


def test_a_server_that_cannot_be_reached_is_not_named_and_leaves_nothing_unknown(location, store, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        command = fronting(location, f"http://127.0.0.1:{deaf.getsockname()[1]}/mcp?key=s3cret")
        with closing(LineClient(command, tmp_path / "log")) as client:
            client.ask("send")
            error = client.receive()["error"]
    assert error["data"]["code"] == "server_unreachable"
    assert [call.status for call in store.calls()] == ["not_run"]
    assert "s3cret" not in f"{error}{store.calls()}{client.log.read_text()}"


def test_a_session_that_the_server_has_forgotten_is_begun_again(client, remote):
    asked = client.ask("send")
    remote.visit().respond(404)
    visit = remote.visit()
    assert visit.headers["Mcp-Session-Id"] == "2"
    visit.reply(DONE)
    assert client.result(asked) == DONE


def test_a_stream_that_breaks_off_is_taken_up_after_its_last_event(client, remote):
    asked = client.ask("send")
    remote.visit().respond(200, EVENTS, b": hello\r\nid: 7\r\nretry: 1\r\ndata:\r\n\r\nid: 8\ndata: {")
    visit = remote.visit()
    assert (visit.command, visit.headers["Last-Event-Id"]) == ("GET", "7")
    lines = json.dumps({"jsonrpc": "2.0", "id": asked, "result": DONE}, indent=1).splitlines()
    visit.respond(200, EVENTS, "".join(f"data:{line}\n" for line in lines).encode() + b"\n")
    assert client.result(asked) == DONE


def test_a_reply_over_the_limit_is_stored_whole(client, remote, store):
    for headers, form in ({"Content-Type": "application/json"}, b"%b"), (EVENTS, b"data: %b\n\n"):
        asked = client.ask("send")
        body = json.dumps({"jsonrpc": "2.0", "id": asked, "result": {"x": "x" * 1_000_000}}).encode()
        remote.visit().respond(200, headers, form % body)
        assert store.artifacts.read(outcome(client.result(asked))["data"]["handle"]) == body


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--url", "ftp://127.0.0.1"],
        ["--url", "http://127.0.0.1", "--", "cat"],
        ["--url", "http://127.0.0.1", "--header", "X-Key: a\r\nHost: b"],
        ["--url", "http://127.0.0.1", "--header", "X-Key: ${NO_SUCH_VARIABLE}"],
        ["--http", "70000", "--", "cat"],
        ["--no-auth", "--", "cat"],
    ],
)
def test_a_bad_flag_is_wrong_usage(location, flags):
    cli("wrap", *flags, store=location, status=2)
