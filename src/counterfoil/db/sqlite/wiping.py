"""Zeroing the gaps in a database's pages, where they lie, while writers go on. See `pages.py`.

Only a checkpoint writes to the database's file, and a reader's lock keeps all checkpoints out. So under that
lock the file stands still, and bytes that SQLite never reads can be zeroed with no harm to anyone, wherever a
kill or a power loss falls.

Writers meanwhile put pages in the log, gaps and all, and may put them where the sweep has already been. So it
does the checkpoints itself, and zeroes what each has copied. Each empties the log, and that makes every
connection drop the pages that it has cached.
"""

import os
from collections.abc import Callable
from pathlib import Path

from counterfoil.db.sqlite.connection import Connection
from counterfoil.db.sqlite.pages import HEADER_BYTES, TOO_MANY_PAGES, Layout
from counterfoil.db.waiting import Deadline, keep_trying
from counterfoil.limits import MIB
from counterfoil.system import files

_STRETCH_BYTES = 2 * MIB
_LONG_LOG_FRAMES = 500
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24  # a frame's header starts with its page's number


def sweep(connection: Connection, deadline: Callable[[], Deadline], reader_seconds: float) -> bool:
    """False if a reader kept the log from being emptied for that long."""
    connection.locks.stop_reading()
    return _Sweep(connection, deadline).run(reader_seconds)


class _Sweep:
    def __init__(self, connection: Connection, deadline: Callable[[], Deadline]) -> None:
        self._connection, self._locks, self._deadline = connection, connection.locks, deadline
        self._file = self._locks.begin_wipe(deadline())
        self._layout = Layout.of(self._file.read_at(0, HEADER_BYTES))

    def run(self, reader_seconds: float) -> bool:
        if self._size_bytes() >= TOO_MANY_PAGES // 2 * self._layout.page_bytes:  # with room to grow
            self._connection.take_turn(self._deadline())
            self._connection.rewrite()
            self._locks.end_turn()
            return keep_trying(lambda: self._checkpoint(zeroing=False), reader_seconds)
        if not keep_trying(self._checkpoint, reader_seconds):
            return False
        for offset in range(0, self._size_bytes(), _STRETCH_BYTES):  # a later page comes through the log
            if self._zero(offset, _STRETCH_BYTES):
                files.sync(self._file.fileno())  # or a checkpoint would, with writers waiting
            is_long = self._locks.log_state().frames > _LONG_LOG_FRAMES
            if is_long and not keep_trying(self._checkpoint, reader_seconds):
                return False
        if not keep_trying(self._checkpoint, reader_seconds):
            return False
        self._locks.stop_reading()
        files.sync(self._file.fileno())
        return True

    def _checkpoint(self, *, zeroing: bool = True) -> bool:
        """The reader's lock is off only within the turn, when no other checkpoint can run."""
        connection, locks = self._connection, self._locks
        connection.take_turn(self._deadline())
        locks.require_intact()
        locks.stop_reading()
        if is_done := connection.checkpoint("FULL"):
            locks.before_reading(self._deadline())
            for page in self._logged_pages() if zeroing else ():
                self._zero((page - 1) * self._layout.page_bytes, self._layout.page_bytes)
            locks.stop_reading()
            is_done = connection.checkpoint("TRUNCATE")
            connection.raw.release_memory()  # its own cache, which its own checkpoint leaves
        locks.before_reading(self._deadline())
        locks.end_turn()
        return is_done

    def _logged_pages(self) -> set[int]:
        frame_bytes = _FRAME_HEADER_BYTES + self._layout.page_bytes
        starts = (_LOG_HEADER_BYTES + n * frame_bytes for n in range(self._locks.log_state().frames))
        with Path(f"{self._file.path}-wal").open("rb", buffering=0) as log:
            return {int.from_bytes(os.pread(log.fileno(), 4, start)) for start in starts}

    def _zero(self, offset: int, size: int) -> bool:
        """Say whether there was anything to zero."""
        data = self._file.read_at(offset, size)
        zeros = bytes(self._layout.page_bytes)
        used = [gap for gap in self._layout.gaps(data, offset) if not zeros.startswith(data[gap])]
        for gap in used:
            self._file.blank(gap.stop - gap.start, offset + gap.start)
        return bool(used)

    def _size_bytes(self) -> int:
        return os.fstat(self._file.fileno()).st_size
