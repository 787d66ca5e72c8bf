"""Commands that serve HTTP on loopback, and MCP spoken to them by hand."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx

from tests.support.mcp import PATIENCE_SECONDS, eventually

ACCEPT = {"Accept": "application/json, text/event-stream"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@dataclass
class Served:
    process: subprocess.Popen
    url: str
    log: object

    @property
    def base(self):
        return self.url.removesuffix("/mcp")


@contextmanager
def http_server(command, log, **options):
    """Runs a command until the block ends. It must print its URL to standard error, which goes to `log`."""
    with log.open("wb") as errors:
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stderr=errors, **options
        )

    def announced():
        assert process.poll() is None, log.read_text()
        return re.search(r"http://\S+/mcp", log.read_text())

    try:
        yield Served(process, eventually(announced)[0], log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE_SECONDS)
        process.kill()
        process.wait()


def http_client(token=None, **options):
    headers = ACCEPT | ({"Authorization": f"Bearer {token}"} if token else {})
    return httpx.Client(headers=headers, timeout=PATIENCE_SECONDS, trust_env=False, verify=False, **options)


def message(method, id=1, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})


def messages_in(response):
    """Of a JSON body, or of a stream of events as they arrive."""
    if response.headers["content-type"].startswith("application/json"):
        return iter([json.loads(response.read())])
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def initialize(client, url):
    """Starts a session, which the client then names in every request."""
    response = client.post(url, json=message("initialize", **HELLO)).raise_for_status()
    client.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
    client.post(url, json=message("notifications/initialized", None)).raise_for_status()
    return client


def call_tool(client, url, tool, arguments=None, **params):
    response = client.post(url, json=message("tools/call", name=tool, arguments=arguments or {}, **params))
    return list(messages_in(response.raise_for_status()))[-1]["result"]
