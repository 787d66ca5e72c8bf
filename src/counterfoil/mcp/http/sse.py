"""Reading the messages in an HTTP response: one JSON body, or a stream of server-sent events."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO
from typing import IO

from counterfoil.limits import Limits
from counterfoil.mcp.protocol.lines import Lines


class Body:
    """What is over the limit comes as a file, as from `Lines`."""

    def __init__(self, limits: Limits) -> None:
        self._lines = Lines(limits)

    def feed(self, chunk: bytes) -> Iterator[bytes | IO[bytes]]:
        """An empty chunk is the end."""
        return (line for line in self._lines.feed(chunk.replace(b"\n", b" ") or b"\n") if line)


class Events:
    """`last_id` and `retry_seconds` say how to go on where the stream broke off."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.last_id: bytes | None = None
        self.retry_seconds = 1.0
        self.restart()

    def restart(self) -> None:
        """Drop an event that was cut short."""
        self._lines = Lines(self._limits)
        self._data = Body(self._limits)
        self._id, self._is_message = self.last_id, True
        self._is_first_line, self._follows_cr = True, False

    def feed(self, chunk: bytes) -> Iterator[bytes | IO[bytes]]:
        """A line ends with CR, LF or both, and the stream may start with a byte-order mark."""
        unended = chunk.removeprefix(b"\n") if self._follows_cr else chunk
        self._follows_cr = chunk.endswith(b"\r")
        for line in self._lines.feed(unended.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if line == b"":
                messages = self._data.feed(b"")
                yield from (each for each in messages if self._is_message and not _is_blank(each))
                self.last_id, self._is_message = self._id, True
            else:
                self._take_field(BytesIO(line) if isinstance(line, bytes) else line)
            self._is_first_line = False

    def _take_field(self, line: IO[bytes]) -> None:
        start = len(BOM_UTF8) if self._is_first_line and line.read(len(BOM_UTF8)) == BOM_UTF8 else 0
        line.seek(start)
        name, _, _ = line.read(len(b"retry:")).partition(b":")
        line.seek(start + len(name) + 1)
        if line.read(1) != b" ":
            line.seek(start + len(name) + 1)
        if name == b"data":
            while piece := line.read(1 << 20):
                list(self._data.feed(piece))  # which ends no line, and so yields nothing
            return
        value = line.read(4096)
        if name == b"id":
            self._id = value or None
        elif name == b"event":
            self._is_message = value in (b"", b"message")
        elif name == b"retry" and value.isdigit():
            self.retry_seconds = int(value[:9]) / 1000


def _is_blank(message: bytes | IO[bytes]) -> bool:
    return isinstance(message, bytes) and message.isspace()
