"""The container: a version line, then compressed frames, and last a SHA-256 of all that came before."""

import hashlib
import re
import struct
from collections.abc import Iterable, Iterator
from typing import IO, Annotated, Any, NamedTuple

import msgspec
import zstandard

from counterfoil.artifacts.bodies.chunks import compress, decompress
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB, Limits
from counterfoil.upkeep.progress import EVENT_BYTES

VERSION = 2  # as 1, but with kinds of event that a reader of 1 does not know
HEADER, EVENT, BODY, DATA, GONE, END = b"H", b"E", b"B", b"D", b"G", b"Z"

_FIRST_LINE = re.compile(rb"counterfoil snapshot ([1-9][0-9]{0,8})\n")
_PREFIX = struct.Struct(">cII")  # the type, the stored size, and the size when expanded

# Frames that compress better are padded, so a small file can never stand for a vast amount of work.
_MOST_EXPANSION = 50

Handle = Annotated[str, msgspec.Meta(pattern=r"\Acf_[a-z0-9]{13,200}\Z")]
Moment = Annotated[int, msgspec.Meta(ge=0)]


class Header(msgspec.Struct, kw_only=True):
    name: str
    taken_ms: Moment
    workspace: dict[str, Any]  # for people to read; a restore uses none of it


class Entry(msgspec.Struct, kw_only=True):
    kind: str
    at_ms: Moment
    data: Any


class Label(msgspec.Struct, kw_only=True):
    handle: Handle
    created_ms: Moment
    details: dict[str, str]


class Contents(msgspec.Struct, kw_only=True):
    """A body, whose bytes fill the `DATA` frames that follow, and each artifact that has it."""

    sha256: bytes
    size: Annotated[int, msgspec.Meta(ge=0)]
    artifacts: Annotated[list[Label], msgspec.Meta(min_length=1)]


class Frame(NamedTuple):
    type: bytes
    stored: bytes
    size: int

    def expanded(self) -> bytes:
        if zstandard.frame_content_size(self.stored) != self.size:
            raise unsound("a frame is not of the size that it declares")
        return decompress(self.stored)


def work(type: bytes, size: int) -> int:
    """What a frame counts for in the progress of a snapshot or a restore."""
    return {EVENT: EVENT_BYTES, DATA: size}.get(type, 0)


def written(frames: Iterable[tuple[bytes, bytes]]) -> Iterator[bytes]:
    """The file, from each frame's type and content."""
    piece = b"counterfoil snapshot %d\n" % VERSION
    hashed = hashlib.sha256(piece)
    yield piece
    for type, content in frames:
        stored = compress(content).ljust(-(-len(content) // _MOST_EXPANSION), b"\0")
        piece = _PREFIX.pack(type, len(stored), len(content)) + stored
        hashed.update(piece)
        yield piece
    yield _PREFIX.pack(END, hashed.digest_size, 0) + hashed.digest()


def read(stream: IO[bytes], limits: Limits) -> Iterator[Frame]:
    """It expands nothing, and ends only once the whole file has been found intact."""
    hashed = hashlib.sha256(_first_line(stream))
    total = of_events = 0
    while True:
        prefix = _exactly(stream, _PREFIX.size)
        type, stored_size, size = _PREFIX.unpack(prefix)
        if type == END:
            if (stored_size, size) != (hashed.digest_size, 0) or _exactly(
                stream, stored_size
            ) != hashed.digest():
                raise unsound("it fails its checksum, so it was altered or damaged")
            if stream.read(1):
                raise unsound("it goes on after its end")
            return
        if size > stored_size * _MOST_EXPANSION or stored_size > size + size // 64 + 64:
            raise unsound("a frame's sizes cannot be right, so it was altered or damaged")
        total, of_events = total + size, of_events + (0 if type == DATA else size)
        for amount, limit in (
            (size, "message_bytes"),
            (of_events, "session_bytes"),
            (total, "snapshot_bytes"),
        ):
            require_within(amount, limits, limit)
        stored = _exactly(stream, stored_size)
        hashed.update(prefix)
        hashed.update(stored)
        yield Frame(type, stored, size)


def _first_line(stream: IO[bytes]) -> bytes:
    line = stream.readline(40)
    if not isinstance(line, bytes) or not (found := _FIRST_LINE.fullmatch(line)):
        raise CounterfoilError(
            "bad_snapshot",
            "The file is not a Counterfoil snapshot, or was changed as if it were text. "
            "Nothing was restored. Messages and logs are read by `counterfoil import`.",
        )
    if int(found[1]) > VERSION:
        raise newer(f"has format {int(found[1])}, and this Counterfoil knows up to {VERSION}")
    return line


def _exactly(stream: IO[bytes], size: int) -> bytes:
    pieces = []
    while size:  # in steps, since the size is only the file's word
        if not (piece := stream.read(min(size, MIB))):
            raise unsound("it ends too soon, so it was cut short or damaged")
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def require_within(amount: int, limits: Limits, limit: str) -> None:
    if amount > getattr(limits, limit):
        raise CounterfoilError(
            "too_large",
            f"The snapshot is over the limit of {getattr(limits, limit):,} bytes that Limits.{limit} sets. "
            "Nothing was restored. Raise that limit if you trust the file.",
        )


def unsound(problem: str) -> CounterfoilError:
    return CounterfoilError(
        "bad_snapshot", f"The snapshot cannot be used: {problem}. Nothing was restored. Get a new copy of it."
    )


def newer(how: str) -> CounterfoilError:
    return CounterfoilError("newer_format", f"The snapshot {how}. Nothing was restored. Upgrade Counterfoil.")
