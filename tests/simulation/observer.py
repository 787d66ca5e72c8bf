"""A process that opens and closes the store while workers use it, as a person at a terminal does."""

import select
from contextlib import closing, suppress
from pathlib import Path

import apsw

import counterfoil


def observe(location, lines, chance):
    """A worker may send a call's key down its line, and is told that call's status."""
    while lines:
        asking = select.select(lines, [], [], 0.02)[0]
        for line in asking:
            key = b""
            with suppress(ConnectionError):  # its worker was killed
                if key := line.recv(100):
                    with counterfoil.open(location) as store:
                        line.send(store.calls(key=key.decode())[0].status.encode())
            if not key:
                lines.remove(line)
        if not asking and chance.random() < 0.5:
            with counterfoil.open(location) as store:
                store.sessions()
        elif not asking and isinstance(location, Path):
            _look_with_plain_sqlite(location)


def _look_with_plain_sqlite(location):
    path, flags = str(location / "counterfoil.db"), apsw.SQLITE_OPEN_READWRITE
    with suppress(apsw.BusyError, apsw.CantOpenError), closing(apsw.Connection(path, flags=flags)) as plain:
        plain.execute("SELECT count(*) FROM sqlite_schema").fetchall()
