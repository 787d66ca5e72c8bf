"""The life of the resident process, which spares each hook the loading of Counterfoil and its store.

It holds nothing that the store does not, so it may be killed at any time: the next hook starts another.
"""

import logging
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import counterfoil
from counterfoil.hosts.resident import client
from counterfoil.hosts.resident.home import Home, identity
from counterfoil.limits import MIB
from counterfoil.system import processes

_LOOK_SECONDS = 1.0
_LINGER_SECONDS = 15.0  # after its last host, so that a script that runs one again and again finds it loaded
_IDLE_SECONDS = 15 * 60.0  # while a host is open and does nothing
_FINISH_SECONDS = 60.0
_MOST_DESCRIPTORS = 1024

log = logging.getLogger("counterfoil")


@dataclass(frozen=True)
class Request:
    kind: str
    host: str
    scope: str  # of the settings that it came through
    pid: int  # the host's process
    directory: Path  # where the host started the client
    environment: dict[str, str]
    body: bytes
    release: Callable[[], None]  # gives the empty answer now, and lets the work go on

    @classmethod
    def parse(cls, data: bytes, release: Callable[[], None]) -> Self:
        head, _, body = data.partition(b"\0\0")
        kind, host, scope, pid, directory, *variables = os.fsdecode(head).split("\0")
        environment = dict(variable.partition("=")[::2] for variable in variables)
        return cls(kind, host, scope, int(pid), Path(directory), environment, body, release)


class Resident:
    """Takes over the socket and the lock from the client that started it."""

    def __init__(self, home: Home) -> None:
        os.setsid()  # so that what ends a host's process group leaves the other hosts their hooks
        for descriptor in (client.LISTENER, client.LOCK):
            os.set_inheritable(descriptor, False)
        os.closerange(client.LOCK + 1, _MOST_DESCRIPTORS)  # someone may wait for a host's pipe to close
        with suppress(OSError):
            os.pwrite(client.LOCK, b"%d\n" % os.getpid(), 0)
        logging.basicConfig(handlers=[_Log()], format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
        self._listener = socket.socket(fileno=client.LISTENER)
        self._listener.setblocking(False)
        self._socket = home.run / client.run_file("socket")
        # An upgrade replaces the second, `setup` after a move the third, and `setup --remove` takes it away.
        watched = (self._socket, Path(counterfoil.__file__), home.launcher)
        self._made_from = {path: identity(path) for path in watched}
        self._hosts: set[int] = set()
        self._workers: list[threading.Thread] = []
        self._asked_at, self._is_told_to_end = time.monotonic(), False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_told_to_end", True))

    def serve(self, answer: Callable[[Request], bytes], close: Callable[[], None]) -> None:
        """Until it is not needed. `answer` gives one line, and does not raise."""
        while not self._is_told_to_end:
            is_asked = select.select([self._listener], [], [], _LOOK_SECONDS)[0]
            self._workers = [worker for worker in self._workers if worker.is_alive()]
            if self._is_outdated() or not (is_asked or self._is_needed()):
                break
            with suppress(BlockingIOError, ConnectionError):
                connection = self._listener.accept()[0]
                self._workers.append(threading.Thread(target=self._work, args=(connection, answer)))
                self._workers[-1].start()
        self._give_way()
        signal.alarm(int(_FINISH_SECONDS))
        for worker in self._workers:
            worker.join()
        close()

    def _is_outdated(self) -> bool:
        return any(identity(path) != was for path, was in self._made_from.items())

    def _is_needed(self) -> bool:
        if time.monotonic() - self._asked_at < _LINGER_SECONDS or self._workers:
            return True
        self._hosts = {pid for pid in self._hosts if not processes.has_ended(pid)}
        return bool(self._hosts) and time.monotonic() - self._asked_at < _IDLE_SECONDS

    def _give_way(self) -> None:
        """Whoever is in the queue has not been heard, and so asks again, which starts a successor."""
        if identity(self._socket) == self._made_from[self._socket]:
            with suppress(OSError):
                self._socket.unlink()
        self._listener.close()
        os.close(client.LOCK)

    def _work(self, connection: socket.socket, answer: Callable[[Request], bytes]) -> None:
        with connection, suppress(OSError, ValueError):
            connection.settimeout(_FINISH_SECONDS)
            with connection.makefile("rb") as stream:
                request = Request.parse(stream.read(), partial(_reply, connection, b"{}"))
            # This fails if the client has given up, and an intent is not recorded after its call has run.
            connection.sendall(client.HEARD)
            if request.kind == client.PING:
                _reply(connection, b"{}")
                return
            self._hosts.add(request.pid)
            try:
                _reply(connection, answer(request))
            finally:
                self._asked_at = time.monotonic()


def _reply(connection: socket.socket, answer: bytes) -> None:
    """Only the first goes out."""
    with suppress(OSError):
        connection.sendall(answer + b"\n")
        connection.shutdown(socket.SHUT_WR)


class _Log(logging.StreamHandler):  # type: ignore[type-arg]
    """To standard error, which the launcher has made the log's file. It starts afresh when it grows long."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            if os.fstat(sys.stderr.fileno()).st_size > MIB:
                os.ftruncate(sys.stderr.fileno(), 0)
        super().emit(record)
