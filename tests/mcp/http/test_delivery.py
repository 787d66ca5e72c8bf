"""Over HTTP, a reply counts as delivered only if it left."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from urllib.parse import urlsplit

import pytest

from tests.support.http import call_tool, http_client, http_server, initialize, message
from tests.support.mcp import outcome, wrapped

SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    result = {"protocolVersion": "2025-11-25", "tools": [{"name": "submit"}]}
    if request["method"] == "tools/call":
        result = {"content": [{"type": "image", "data": "A" * request["params"]["arguments"]["bytes"]}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("delivery")
    command = wrapped(folder / "store", [sys.executable, "-c", SERVER], "--http", "0", "--no-auth")
    with http_server(command, folder / "log") as served:
        yield served.url
    assert "Traceback" not in served.log.read_text()


def start_reading(client, url, arguments, *headers):
    """A connection that has taken the first kilobyte of a call's reply, and has little room for more."""
    line, address = socket.socket(), urlsplit(url)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    line.connect((address.hostname, address.port))
    body = json.dumps(message("tools/call", "raw", name="submit", arguments=arguments))
    head = [f"Host: {address.netloc}", "Content-Type: application/json", f"Content-Length: {len(body)}"]
    head += [f"Mcp-Session-Id: {client.headers['Mcp-Session-Id']}", *headers]
    line.sendall("\r\n".join(["POST /mcp HTTP/1.1", *head, "", body]).encode())
    line.recv(1000, socket.MSG_WAITALL)
    return line


@pytest.mark.parametrize("size", [8_000_000, 50_000])
@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
def test_a_write_whose_reply_broke_off_is_replayed_once(url, size, accept):
    arguments = {"bytes": size, "as": accept}
    with http_client() as client:
        start_reading(initialize(client, url), url, arguments, f"Accept: {accept}").close()
        assert outcome(call_tool(client, url, "submit", arguments))["data"]["replayed"]
        assert outcome(call_tool(client, url, "submit", arguments)) is None


def test_a_retry_waits_while_the_first_reply_is_stuck_on_its_way(url):
    arguments = {"bytes": 300_000}
    with http_client() as client, http_client() as other, ThreadPoolExecutor() as pool:
        with start_reading(initialize(client, url), url, arguments):
            retry = pool.submit(call_tool, initialize(other, url), url, "submit", arguments)
            assert not wait([retry], 0.3).done
        assert outcome(retry.result())["data"]["replayed"]


def test_a_reply_that_is_read_to_its_end_is_delivered_though_the_connection_closes(url):
    arguments = {"bytes": 200_000}
    with http_client() as client:
        with start_reading(initialize(client, url), url, arguments, "Connection: close") as line:
            while line.recv(65536):
                pass
        assert outcome(call_tool(client, url, "submit", arguments)) is None
