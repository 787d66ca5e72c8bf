"""Runs a relay between this process's standard streams and a server's."""

import os
import queue
import signal
from collections.abc import Callable

from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits
from counterfoil.mcp import jsonrpc
from counterfoil.mcp.exchange import in_background, warn
from counterfoil.mcp.jsonrpc import Incoming
from counterfoil.mcp.pipes import FlushingWriter, read_lines
from counterfoil.mcp.process import ServerProcess
from counterfoil.mcp.relay import Relay

# After the client's input ends, open requests get this long, so that their outcomes are not left unknown.
_FINISH_SECONDS = 10
_DRAIN_SECONDS = 10


class StdioLink:
    def __init__(self, server: ServerProcess, limits: Limits) -> None:
        self._server, self._limits = server, limits
        protocol_output = os.dup(1)
        os.dup2(2, 1)  # a stray print must not reach the client
        self.relay = Relay(
            FlushingWriter(protocol_output).send, lambda message: server.input.send(message.data)
        )
        # The first to come says why the gateway ends: its exit status, or None if the server went first.
        self._endings: queue.SimpleQueue[int | None] = queue.SimpleQueue()

    def run(self) -> int:
        """Relay until either side ends or a signal comes. Returns the exit status."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._endings.put(128 + number))
        server_reader = in_background(self._read_server)
        in_background(self._read_client)
        in_background(self._await_exit)
        status = self._endings.get()
        self._server.stop()
        server_reader.join(_DRAIN_SECONDS)
        if status is None:
            status = self._server.wait()
            reason = CounterfoilError("server_exited", f"The server exited with status {status}.")
            warn(reason.message)
        else:
            reason = CounterfoilError("gateway_closed", "The gateway was closed before the server replied.")
        # A client that has stopped reading must not keep the gateway alive.
        in_background(self.relay.end, reason).join(_DRAIN_SECONDS)
        return status

    def _read_client(self) -> None:
        try:
            self._read(0, self.relay.from_client)
            self.relay.wait_for_answers(_FINISH_SECONDS)
        finally:
            self._endings.put(0)

    def _read_server(self) -> None:
        try:
            self._read(self._server.output, self.relay.from_server)
        finally:
            self._endings.put(None)

    def _await_exit(self) -> None:
        """Its output may stay open for longer, in a process that it started."""
        self._server.wait()
        self._endings.put(None)

    def _read(self, descriptor: int, take: Callable[[Incoming | list[Incoming]], None]) -> None:
        limits = self._limits
        for line in read_lines(descriptor, limits.message_bytes):
            take(jsonrpc.parse(line, limits) if isinstance(line, bytes) else jsonrpc.oversized(line, limits))
