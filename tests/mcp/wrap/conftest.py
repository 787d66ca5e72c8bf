import os
from contextlib import ExitStack
from itertools import count

import pytest

from tests.support.mcp import LineClient, Peer, eventually, wrapped

TOOLS = [
    {"name": "send", "inputSchema": {"type": "object"}},
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "put", "inputSchema": {"type": "object"}, "annotations": {"idempotentHint": True}},
]

# A real child process that hands both of its streams to the test, and exits when the test hangs up.
PUPPET = ["/bin/sh", "-c", 'exec 3<&0; cat <&3 > "$PIPES/in" & exec cat "$PIPES/out"']


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Gateway:
    """A running `wrap`, with the test on both sides of it."""

    def __init__(self, client, server):
        self.client, self.server = client, server

    def list_tools(self, tools=TOOLS):
        asked = self.client.request("tools/list")
        self.server.reply(self.server.receive("tools/list"), {"tools": tools})
        return self.client.result(asked)["tools"]

    def start(self, tool, arguments=None, meta=None, **params):
        """Returns the request as the server has it."""
        asked = self.client.ask(tool, arguments, meta, **params)
        request = self.server.receive("tools/call")
        assert request["id"] == asked
        return request

    def finish(self, request, result="done"):
        if isinstance(result, str):
            result = {"content": [{"type": "text", "text": result}]}
        self.server.reply(request, result)
        return self.client.result(request["id"])

    def run(self, tool, arguments=None, meta=None, result="done", **params):
        """A call that must reach the server."""
        return self.finish(self.start(tool, arguments, meta, **params), result)

    def answered_here(self, tool, arguments=None, meta=None, **params):
        """A call that must not reach the server."""
        result = self.client.call(tool, arguments, meta, **params)
        self.assert_nothing_is_on_its_way()
        return result

    def cancel(self, request):
        self.client.notify("notifications/cancelled", requestId=request["id"], reason="timeout")
        assert self.server.receive("notifications/cancelled")["params"]["requestId"] == request["id"]

    def assert_nothing_is_on_its_way(self):
        asked = self.client.request("ping")
        self.server.reply(self.server.receive("ping"), {})
        assert self.client.result(asked) == {}


@pytest.fixture
def connect(tmp_path):
    """Starts a command and returns its client."""
    with ExitStack() as closing:

        def start(command, **options):
            client = LineClient(command, tmp_path / "stderr", **options)
            closing.callback(client.close)
            return client

        yield start


@pytest.fixture
def gateway(location, tmp_path, connect):
    """Starts gateways on one store, all for the same server. By default the client has listed `TOOLS`."""
    numbers = count()
    servers = []

    def start(*flags, tools=TOOLS, env=None, cwd=None, launcher=()):
        pipes = tmp_path / f"pipes{next(numbers)}"
        pipes.mkdir()
        os.mkfifo(pipes / "in")
        os.mkfifo(pipes / "out")
        command = [*launcher, *wrapped(location, PUPPET, *flags)]
        client = connect(command, env={"PIPES": str(pipes), **(env or {})}, cwd=cwd)

        def writing_end():
            assert client.process.poll() is None, client.log.read_text()
            try:
                descriptor = os.open(pipes / "out", os.O_WRONLY | os.O_NONBLOCK)
            except OSError:
                return None
            os.set_blocking(descriptor, True)
            return os.fdopen(descriptor, "wb", 0)

        writes = eventually(writing_end)
        servers.append(Peer((pipes / "in").open("rb", 0), writes))
        started = Gateway(client, servers[-1])
        if tools is not None:
            started.list_tools(tools)
        return started

    yield start
    for server in servers:
        server.close()
