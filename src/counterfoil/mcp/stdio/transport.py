"""The stdio transport: towards a server that the gateway starts, and towards the client that started it."""

import os
import queue
from collections.abc import Callable

from counterfoil import Limits, Store
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import in_background
from counterfoil.mcp.protocol.jsonrpc import Incoming, Message
from counterfoil.mcp.protocol.lines import Lines
from counterfoil.mcp.protocol.reader import Reader
from counterfoil.mcp.stdio.process import ServerProcess
from counterfoil.mcp.wrap.link import FINISH_SECONDS, Link, Upstream
from counterfoil.mcp.wrap.settings import Settings
from counterfoil.system.pipes import FlushingWriter, read_chunks
from counterfoil.system.signals import on_ending

_SOON_SECONDS = 0.05  # less than another gateway needs to start


class LocalServer:
    def __init__(self, process: ServerProcess) -> None:
        self._process = process

    def start(self, link: Link) -> None:
        def read() -> None:
            try:
                read_messages(self._process.output, link.relay.from_server, link.limits)
            finally:
                os.close(self._process.output)
                link.on_gone()

        def await_exit() -> None:
            self._process.wait()  # its output may stay open for longer, in a process that it started
            link.on_gone()

        self._reader = in_background(read)
        in_background(await_exit)

    def send(self, message: Message) -> None:
        self._process.input.send(message.data)

    def stop(self) -> int:
        self._process.stop()
        self._reader.join(FINISH_SECONDS)
        return self._process.wait()


def run(store: Store, settings: Settings, upstream: Upstream) -> int:
    """Relay this process's standard streams until either side ends or a signal comes. Returns the status."""
    protocol_output = os.dup(1)
    os.dup2(2, 1)  # a stray print must not reach the client
    # The first to come says why the gateway ends: its exit status, or None if the server went first.
    endings: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    on_ending(endings.put)
    link = Link(store, settings, upstream, FlushingWriter(protocol_output).send, lambda: endings.put(None))

    def read_client() -> None:
        try:
            read_messages(0, link.relay.from_client, link.limits)
            link.relay.wait_for_answers(_SOON_SECONDS)
            link.desert()
            link.relay.wait_for_answers(FINISH_SECONDS)
        finally:
            endings.put(0)

    in_background(read_client)
    status = endings.get()
    servers_status = link.close(server_has_gone=status is None)
    return servers_status if status is None else status


def read_messages(descriptor: int, take: Callable[[Incoming | list[Incoming]], None], limits: Limits) -> None:
    lines = Lines(limits, keeps_whole=descriptor != 0)  # a client can send its request again
    messages = (
        jsonrpc.parse(line, limits)
        for chunk in read_chunks(descriptor)
        for line in lines.feed(chunk)
        if not isinstance(line, bytes) or (line and not line.isspace())
    )
    Reader(messages, take).run()
