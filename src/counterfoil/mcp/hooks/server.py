"""What a host starts as the server `counterfoil`: it speaks MCP, and asks the resident process for the rest.

So it starts at once, costs each open host little memory, and outlives that process's death or upgrade.
"""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from counterfoil.errors import CounterfoilError
from counterfoil.hosts.base import SERVER
from counterfoil.hosts.resident import client, tool_hooks
from counterfoil.hosts.resident.home import Home
from counterfoil.limits import Limits
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.jsonrpc import Incoming, Message, Unreadable
from counterfoil.mcp.protocol.lines import Lines
from counterfoil.mcp.protocol.results import Json, refusal, text_block

# A client that knows a later revision asks for `server/discover`, is refused, and falls back to these.
_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_TOOL_SECONDS = 50.0  # within the minute that hosts wait for a tool


class Server:
    def __init__(self, home: str, host: str, pid: str, state: str) -> None:
        self._home, self._host, self._pid, self._is_off = home, host, pid, state == "off"
        self._directory = client.working_directory()
        self._writing = threading.Lock()

    def run(self) -> None:
        if not self._is_off:
            Home(Path(self._home)).note_server(int(self._pid))
        limits = Limits()
        lines = Lines(limits, keeps_whole=False)
        while chunk := os.read(sys.stdin.fileno(), 1 << 16):
            for line in filter(None, lines.feed(chunk)):
                parsed = jsonrpc.parse(line, limits)
                for message in parsed if isinstance(parsed, list) else [parsed]:
                    self._take(message)

    def _take(self, message: Incoming) -> None:
        if isinstance(message, Unreadable):
            client.note_gap(self._home, self._host, message.error.code)
            self._send(message.rejection().body)
        elif message.method == "tools/call" and self._needs_no_answer(message.params):
            self._send({"jsonrpc": "2.0", "id": message.id, "result": {"content": [text_block("")]}})
            self._result(message)  # in this thread, so that no later hook overtakes it
        elif message.is_request:
            threading.Thread(target=self._answer, args=(message,)).start()

    def _needs_no_answer(self, params: Json) -> bool:
        arguments = params.get("arguments") if params.get("name") == tool_hooks.TOOL else None
        return isinstance(arguments, dict) and tool_hooks.needs_no_answer(self._host, arguments)

    def _answer(self, request: Message) -> None:
        try:
            self._send({"jsonrpc": "2.0", "id": request.id, "result": self._result(request)})
        except CounterfoilError as error:
            self._send(jsonrpc.error_response(request.id, jsonrpc.METHOD_NOT_FOUND, error))

    def _send(self, body: Json) -> None:
        with self._writing, suppress(BrokenPipeError):
            sys.stdout.buffer.write(jsonrpc.encode(body) + b"\n")
            sys.stdout.buffer.flush()

    def _result(self, request: Message) -> Json:
        match request.method:
            case "initialize":
                asked = request.params.get("protocolVersion")
                return {
                    "protocolVersion": asked if asked in _REVISIONS else _REVISIONS[-1],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": SERVER, "version": "1"},
                }
            case "ping":
                return {}
            case "tools/list":
                return self._ask(request) or {"tools": []}
            case "tools/call" if request.params.get("name") == tool_hooks.TOOL:
                answer = b"" if self._is_off else client.hook(self._home, self._host, self._packed(request))
                return {"content": [text_block(answer.decode())]}
            case "tools/call":
                why = "Counterfoil is paused or does not answer. `counterfoil doctor` says why."
                return self._ask(request) or refusal(CounterfoilError("unavailable", why))
        raise CounterfoilError("no_such_method", f"This server has no method {request.method}.")

    def _ask(self, request: Message) -> Json | None:
        if self._is_off:
            return None
        seconds = _TOOL_SECONDS if request.method == "tools/call" else client.HOOK_SECONDS
        try:
            return dict(json.loads(client.ask(self._home, self._packed(request), seconds)))
        except client.Unanswered as gap:
            client.note_gap(self._home, self._host, gap.args[0])
            return None

    def _packed(self, request: Message) -> bytes:
        return client.head(client.MCP, self._host, "any", self._pid, self._directory) + request.data


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C in a host's terminal reaches this too
    Server(*sys.argv[1:]).run()
