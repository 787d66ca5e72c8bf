"""Both ends of MCP for tests: the official client, real servers, and peers that a test speaks for by line."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from tests.support import programs
from tests.support.cli import COUNTERFOIL

OUTCOME = "counterfoil/outcome"
PATIENCE_SECONDS = 60
MAIL_SERVER = [sys.executable, str(Path(__file__).with_name("servers") / "mail.py")]


def npm_server(name):
    """The command for `filesystem` or `everything`."""
    script = Path(__file__).parents[1] / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    if not script.exists():
        pytest.fail(f"server-{name} is not installed. Run `make tests/node_modules`.")
    return [programs.find("node"), str(script)]


def wrapped(location, server, *flags):
    return [*COUNTERFOIL, "wrap", "--store", str(location), *flags, "--", *map(str, server)]


def sdk_client(command, *, pid_file=None, env=None, cwd=None, **options):
    """The official client, to enter with `async with`. The command's process id goes to `pid_file`."""
    from mcp import Client, StdioServerParameters

    if pid_file:
        command = ["/bin/sh", "-c", 'echo $$ > "$0"; exec "$@"', pid_file, *command]
    program, *arguments = map(str, command)
    server = StdioServerParameters(command=program, args=arguments, env=env, cwd=cwd)
    return Client(server, read_timeout_seconds=PATIENCE_SECONDS, **options)


def wire(result):
    """An SDK object as it was on the wire."""
    return result if isinstance(result, dict) else result.model_dump(by_alias=True, exclude_unset=True)


def outcome(result):
    return wire(result).get("_meta", {}).get(OUTCOME)


def text_of(result):
    return "\n".join(block["text"] for block in wire(result)["content"] if block["type"] == "text")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


def _refuse_constant(name):
    raise AssertionError(f"{name} is not strict JSON")


def strictly(data):
    """The message, which must be strict JSON and valid Unicode."""
    message = json.loads(data.decode(), parse_constant=_refuse_constant)
    json.dumps(message, ensure_ascii=False).encode()
    return message


class Peer:
    """One end of a stdio connection."""

    def __init__(self, reads, writes):
        self._reads, self._writes = reads, writes
        self._buffer = bytearray()
        self._ids = count(1)

    def send(self, message):
        self.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")

    def write(self, data):
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[self._writes.write(unwritten) :]

    def line(self):
        """None at the end of input."""
        while b"\n" not in self._buffer:
            assert select.select([self._reads], [], [], PATIENCE_SECONDS)[0], "nothing arrived"
            if not (data := self._reads.read(1 << 20)):
                return None
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        return bytes(line)

    def receive(self, method=None):
        message = strictly(self.line())
        assert method is None or message.get("method") == method, message
        return message

    def request(self, method, **params):
        request_id = next(self._ids)
        self.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        return request_id

    def notify(self, method, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def reply(self, request, result=None, *, error=None):
        answer = {"error": error} if error else {"result": result}
        self.send({"jsonrpc": "2.0", "id": request["id"], **answer})

    def hang_up(self):
        self._writes.close()

    def close(self):
        self._writes.close()
        self._reads.close()


class LineClient(Peer):
    """Starts a command and speaks to it. Its standard error goes to the file `log`."""

    def __init__(self, command, log, *, env=None, cwd=None):
        inherited = {name: value for name, value in os.environ.items() if name != "CLAUDE_CODE_SESSION_ID"}
        self.log = log
        with log.open("ab") as errors:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                env={**inherited, **(env or {})},
                cwd=cwd,
            )
        super().__init__(self.process.stdout, self.process.stdin)

    def ask(self, tool, arguments=None, meta=None, **params):
        if meta:
            params["_meta"] = meta
        return self.request("tools/call", name=tool, arguments=arguments or {}, **params)

    def result(self, request_id):
        reply = self.receive()
        assert reply["id"] == request_id, reply
        return reply["result"]

    def call(self, tool, arguments=None, meta=None, **params):
        return self.result(self.ask(tool, arguments, meta, **params))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        super().close()
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE_SECONDS)
        self.kill()
