"""A server of the SDK on this process's standard streams.

The SDK's own transport would take a message of any size, turn invalid UTF-8 into U+FFFD that an edit would
then write, and drop the replies that are still due when input ends.
"""

import asyncio
import os
import threading
from typing import Any

import anyio
from anyio import to_thread
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import types
from mcp.server.lowlevel import Server
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from counterfoil import CounterfoilError, Limits
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import in_background
from counterfoil.mcp.protocol.jsonrpc import Incoming, Message, Unreadable
from counterfoil.mcp.stdio.transport import read_messages
from counterfoil.system.pipes import FlushingWriter, has_room

_Arrival = Incoming | list[Incoming] | None


class SdkStdio:
    def __init__(self, server: Server[Any], limits: Limits) -> None:
        self._server, self._limits = server, limits
        self._stdout = os.dup(1)
        self._output = FlushingWriter(self._stdout)
        os.dup2(2, 1)  # a stray print must not reach the client
        self._room = threading.Semaphore()  # for one message that is parsed and not yet taken
        self._unanswered: set[object] = set()

    async def run(self) -> None:
        """Serve until input has ended and every call has its reply."""
        self._writing, self._answered = anyio.CapacityLimiter(1), asyncio.Event()
        to_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_server = anyio.create_memory_object_stream[SessionMessage]()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._read, to_server)
            tasks.start_soon(self._write, from_server)
            with outgoing:
                await self._server.run(incoming, outgoing, self._server.create_initialization_options())

    async def _read(self, to_server: ObjectSendStream[SessionMessage | Exception]) -> None:
        arrivals: asyncio.Queue[_Arrival] = asyncio.Queue()
        in_background(self._parse_input, arrivals, asyncio.get_running_loop())
        async with to_server:
            while (arrival := await arrivals.get()) is not None:
                self._room.release()
                if isinstance(taken := self._take(arrival), SessionMessage):
                    await to_server.send(taken)
                elif not taken.answers:
                    await self._send(taken.rejection().data)
            while self._unanswered:
                self._answered.clear()
                await self._answered.wait()

    def _parse_input(self, arrivals: asyncio.Queue[_Arrival], loop: asyncio.AbstractEventLoop) -> None:
        def put(arrival: _Arrival) -> None:
            self._room.acquire()
            loop.call_soon_threadsafe(arrivals.put_nowait, arrival)

        try:
            read_messages(0, put, self._limits)
        finally:
            put(None)

    def _take(self, arrival: Incoming | list[Incoming]) -> SessionMessage | Unreadable:
        if isinstance(arrival, list):
            return Unreadable(
                CounterfoilError("bad_message", "Batches are not served. Send each by itself."), b""
            )
        if not isinstance(arrival, Message):
            return arrival
        try:
            message = types.jsonrpc_message_adapter.validate_python(arrival.body, by_name=False)
            if arrival.is_request:
                types.JSONRPCRequest.model_validate(arrival.body)
        except ValidationError:
            error = CounterfoilError("bad_message", "A message is not valid JSON-RPC 2.0. It was dropped.")
            return Unreadable(error, b"", arrival.id, None if arrival.is_request else "nothing")
        if arrival.is_request and arrival.method != "subscriptions/listen":  # which is never answered
            self._unanswered.add(arrival.id)
        elif arrival.method == "notifications/cancelled":
            self._unanswered = {
                id for id in self._unanswered if str(id) != str(arrival.params.get("requestId"))
            }
        return SessionMessage(message)

    async def _write(self, from_server: ObjectReceiveStream[SessionMessage]) -> None:
        async with from_server:
            async for each in from_server:
                body = each.message.model_dump(by_alias=True, exclude_unset=True)
                await self._send(jsonrpc.encode(body))
                if "method" not in body:
                    self._unanswered.discard(body.get("id"))
                    self._answered.set()

    async def _send(self, data: bytes) -> None:
        if not self._writing.borrowed_tokens and has_room(self._stdout, len(data) + 1):
            self._output.send(data)  # it cannot block, so it needs no thread
        else:
            await to_thread.run_sync(self._output.send, data, limiter=self._writing)
