"""`wrap --http`: the promises of the gateway, kept for clients that come and go."""

import json
import resource
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

import counterfoil
from counterfoil.system import reaper
from tests.support.echo import ECHO_SERVER
from tests.support.http import call_tool, http_client, http_server, initialize, message, messages_in
from tests.support.mcp import MAIL_SERVER, PATIENCE_SECONDS, eventually, npm_server, outcome, text_of, wrapped

KEY = {"counterfoil/key": "k"}
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
MODERN_HEADERS = {"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "send"}


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    folder = tmp_path_factory.mktemp("front")
    flags = "--http", "0", "--set-limit", "late_reply_seconds=0", "--set-limit", "http_sessions=2"
    with http_server(wrapped(folder / "store", ECHO_SERVER, *flags), folder / "log") as served:
        served.location = folder / "store"
        yield served
    assert "Traceback" not in served.log.read_text()


@pytest.fixture
def tenant(front, request):
    """Opens a new tenant's store, whose `client()` has a token of it."""
    with ExitStack() as closing:

        def open_tenant(suffix=""):
            name = request.node.name.translate(str.maketrans("[]", "--"))[-60:] + suffix
            store = closing.enter_context(counterfoil.open(front.location, tenant=name))
            token = store.tokens.create("agent").secret
            store.client = lambda: closing.enter_context(http_client(token))
            return store

        yield open_tenant


def server_of(result):
    return int(text_of(result).split()[0])


def is_alive(process):
    return process in {living for living, _, _ in reaper.living_processes()}


def start(client, url, arguments, meta=None):
    """A call whose response stays open. Its first message is progress."""
    body = message("tools/call", name="send", arguments=arguments, _meta={"progressToken": 0, **(meta or {})})
    response = client.send(client.build_request("POST", url, json=body), stream=True)
    # A slow server's notice of its tools, which follows `initialize`, may arrive on this stream.
    messages = (each for each in messages_in(response) if "list_changed" not in each.get("method", ""))
    assert next(messages)["params"] == {"progressToken": 0, "progress": 1}
    return response, messages


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_gets_a_stub_a_search_and_a_replay(location, store, tmp_path, mode):
    headers = {"Authorization": f"Bearer {store.tokens.create('agent').secret}"}
    with http_server(
        wrapped(location, [*MAIL_SERVER, tmp_path / "outbox"], "--http", "0"), tmp_path / "log"
    ) as served:
        http = httpx2.AsyncClient(headers=headers, timeout=PATIENCE_SECONDS, trust_env=False)
        async with http, Client(streamable_http_client(served.url, http_client=http), mode=mode) as client:
            assert (client.protocol_version == "2026-07-28") == (mode == "auto")
            stub = await client.call_tool("contacts", {"count": 5_000})
            search = {"handle": outcome(stub)["data"]["handle"], "search": "person4321@"}
            assert "1 match" in text_of(await client.call_tool("recall", search))
            for _ in range(2):
                again = await client.call_tool("send", {"to": "ann"}, meta=KEY)
    assert outcome(again)["data"]["replayed"]
    assert (tmp_path / "outbox").read_text() == "ann\n"
    assert served.process.returncode == 0


@pytest.mark.anyio
async def test_a_client_falls_back_to_a_session_for_a_server_of_an_earlier_revision(location, tmp_path):
    command = wrapped(location, npm_server("everything"), "--http", "0", "--no-auth")
    with http_server(command, tmp_path / "log") as served, http_client() as by_hand:
        call = message("tools/call", name="send", _meta=MODERN)
        assert by_hand.post(served.url, json=call, headers=MODERN_HEADERS).status_code == 400
        async with Client(served.url) as client:
            assert client.protocol_version == "2025-11-25"
            assert "hello" in text_of(await client.call_tool("echo", {"message": "hello"}))


def test_tenants_share_no_session_key_handle_or_server(front, tenant):
    ours, theirs = tenant("a"), tenant("b")
    client, stranger = (initialize(store.client(), front.url) for store in (ours, theirs))
    results = [call_tool(each, front.url, "send", _meta=KEY) for each in (client, stranger)]
    assert server_of(results[0]) != server_of(results[1])

    handle = outcome(call_tool(client, front.url, "send", {"x": "x" * 30_000}))["data"]["handle"]
    assert outcome(call_tool(stranger, front.url, "recall", {"handle": handle}))["code"] == "not_found"
    assert [entry.action for entry in theirs.audit.entries(refused=True)] == ["recall"]

    def ping(session_id):
        response = stranger.post(front.url, json=message("ping"), headers={"Mcp-Session-Id": session_id})
        return response.status_code, response.text

    assert ping(client.headers["Mcp-Session-Id"]) == ping("never-was")


def test_a_retry_after_a_dropped_connection_waits_for_the_first_call(front, tenant, tmp_path):
    store, arguments = tenant(), {"until": str(tmp_path / "go")}
    client = initialize(store.client(), front.url)
    start(client, front.url, arguments)[0].close()
    eventually(lambda: store.calls(status="unknown"))
    with ThreadPoolExecutor() as pool:
        retry = pool.submit(call_tool, initialize(store.client(), front.url), front.url, "send", arguments)
        assert not wait([retry], 0.3).done  # though `late_reply_seconds` is over: nothing was cancelled
        (tmp_path / "go").touch()
        assert outcome(retry.result())["data"]["replayed"]
    assert [call.status for call in store.calls()] == ["completed"]


def test_a_caller_is_not_told_where_a_store_is_that_cannot_be_written(front, tenant):
    client, gateway = initialize(tenant().client(), front.url), front.process.pid
    unlimited = resource.prlimit(gateway, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway, resource.RLIMIT_FSIZE, (1, unlimited[1]))
    try:
        refused = call_tool(client, front.url, "send")
    finally:
        resource.prlimit(gateway, resource.RLIMIT_FSIZE, unlimited)
    assert outcome(refused)["code"] in ("disk_full", "io_error")
    assert "/" not in text_of(refused)


def test_a_cancellation_ends_the_response_of_its_call(front, tenant, tmp_path):
    store = tenant()
    client = initialize(store.client(), front.url)
    _, rest = start(client, front.url, {"until": str(tmp_path / "never")})
    assert (
        client.post(front.url, json=message("notifications/cancelled", None, requestId=1)).status_code == 202
    )
    assert list(rest) == []
    assert [call.status for call in store.calls()] == ["unknown"]


def test_clients_without_sessions_may_use_the_same_ids_and_each_cancels_by_leaving(front, tenant, tmp_path):
    store = tenant()
    clients = [store.client() for _ in range(3)]
    calls = []
    for number, client in enumerate(clients):
        client.headers.update(MODERN_HEADERS)
        calls.append(start(client, front.url, {"until": str(tmp_path / "go"), "n": number}, MODERN))
    calls.pop()[0].close()
    eventually(lambda: store.calls(status="unknown"))
    (tmp_path / "go").touch()
    for number, (_, (reply,)) in enumerate(calls):
        assert reply["id"] == 1
        assert f"'n': {number}" in text_of(reply["result"])


def test_what_the_server_says_before_the_client_listens_is_kept_for_it(front, tenant):
    client = tenant().client()
    client.headers["Accept"] = "application/json"
    call_tool(initialize(client, front.url), front.url, "send")
    with client.stream("GET", front.url, headers={"Accept": "text/event-stream"}) as response:
        assert next(messages_in(response))["method"] == "notifications/tools/list_changed"


def test_a_batch_over_several_lines_is_answered_as_one(front, tenant):
    client = initialize(tenant().client(), front.url)
    for body, ids in ([message("ping", 1), message("ping", 2)], [1, 2]), (message("ping", 3), 3):
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        answer = client.post(front.url, content=json.dumps(body, indent=2), headers=headers).json()
        assert ids == ([each["id"] for each in answer] if isinstance(answer, list) else answer["id"])


def test_when_a_server_dies_its_call_is_unknown_and_its_session_is_over(front, tenant):
    client = initialize(tenant().client(), front.url)
    assert outcome(call_tool(client, front.url, "send", {"exit": 1}))["status"] == "unknown"
    assert client.post(front.url, json=message("ping")).status_code == 404


def test_a_server_is_stopped_when_its_session_is_deleted_or_must_make_room(front, tenant, tmp_path):
    store = tenant()
    deleted, oldest = (initialize(store.client(), front.url) for _ in range(2))
    servers = [server_of(call_tool(client, front.url, "send")) for client in (deleted, oldest)]
    assert deleted.delete(front.url).status_code == 200
    listening = oldest.send(oldest.build_request("GET", front.url), stream=True)
    busy = [
        start(initialize(store.client(), front.url), front.url, {"until": str(tmp_path / "go")})
        for _ in range(2)
    ]
    eventually(lambda: not any(map(is_alive, servers)))
    listening.read()
    assert store.client().post(front.url, json=message("initialize")).status_code == 429
    (tmp_path / "go").touch()
    assert all("result" in reply for _, (reply,) in busy)


def test_an_idle_server_is_stopped_and_one_that_is_starting_is_not(location, tmp_path):
    slow = ["sh", "-c", 'sleep 0.6; exec "$@"', "sh", *ECHO_SERVER]
    command = wrapped(location, slow, "--http", "0", "--no-auth", "--set-limit", "idle_seconds=0.2")
    with http_server(command, tmp_path / "log") as served, http_client() as client:
        client.headers.update(MODERN_HEADERS)
        server = server_of(call_tool(client, served.url, "send", _meta=MODERN))
        eventually(lambda: not is_alive(server))
        assert server_of(call_tool(client, served.url, "send", _meta=MODERN)) != server


def test_a_shutdown_finishes_open_calls_ends_streams_and_leaves_no_process(location, store, tmp_path):
    command = wrapped(location, ECHO_SERVER, "--http", "0", "--no-auth")
    with http_server(command, tmp_path / "log") as served, http_client() as client:
        _, rest = start(initialize(client, served.url), served.url, {"until": str(tmp_path / "go")})
        with client.stream("GET", served.url) as listening:
            served.process.send_signal(signal.SIGINT)
            (tmp_path / "go").touch()
            (reply,) = rest
            listening.read()
        assert served.process.wait(PATIENCE_SECONDS) == 0
    assert not is_alive(server_of(reply["result"]))
    assert [call.status for call in store.calls()] == ["completed"]
    assert served.log.read_text().count("\n") == 1
