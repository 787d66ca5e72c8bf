"""One conversation's log, as records that can be read on from where an earlier sync stopped."""

import codecs
import os
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec
import zstandard

from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB, Limits
from counterfoil.transcripts.json_records import records_in, text_of
from counterfoil.transcripts.log import Omissions, moment_of
from counterfoil.transcripts.readers import opencode_storage
from counterfoil.transcripts.readers.base import About, Reader, Record, count_in
from counterfoil.transcripts.readers.known import LOGS, recognised
from counterfoil.transcripts.readers.opencode import Opencode, with_ends_marked
from counterfoil.upkeep import user_files
from counterfoil.values import digest

Numbered = tuple[int, Record]

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_CHECKED_BYTES = 256
_MOST_BEFORE_A_MESSAGE = 2_000  # records of bookkeeping
_MESSAGE_BYTES = 16 * 1024  # a guess, where no file has a size
_TAIL_BYTES = 64 * 1024
_TIMESTAMP = re.compile(rb'"(?:timestamp|lastUpdated)":\s*"([^"]{19,40})"')
_BOOKKEEPING = {"sessionId", "leafUuid", "messageId", "agentId"}  # Claude Code's, in a log with no message


class Mark(msgspec.Struct, array_like=True):
    """How far a log has been read. `check` tells whether it is still the same log up to there."""

    offset: int = 0
    line: int = 0
    check: int = 0


class Source(ABC):
    path: Path
    key: bytes  # names it in the store, which then holds no path
    stamp: bytes  # differs once it has changed
    size_bytes = updated_ms = 0
    read_bytes = 0  # a measure of the work so far

    @abstractmethod
    def identify(self) -> tuple[type[Reader], About] | None:
        """None for a log that holds no message yet. Refuses a file of another kind."""

    def is_older_than(self, at_ms: int) -> bool:
        return False

    def holds(self, mark: Mark) -> bool:
        return True

    @abstractmethod
    def records(self, mark: Mark, omissions: Omissions) -> Iterator[Numbered]: ...

    def mark(self) -> Mark:
        """Just past the records given so far, or earlier."""
        return Mark()


class LogFile(Source):
    """JSON Lines are streamed. A file in any other form is read whole, each time that it has changed."""

    def __init__(self, path: Path, limits: Limits) -> None:
        status = path.stat()
        self.path, self._limits, self.updated_ms = path, limits, status.st_mtime_ns // 1_000_000
        self.key, self.size_bytes = digest("file", os.fsencode(path.absolute())), status.st_size
        self.stamp = b"%x %x %x" % (status.st_size, status.st_mtime_ns, status.st_ino)
        self._offset = self._line = 0
        self._start = Mark()
        self._fields: Any = dict

    def identify(self) -> tuple[type[Reader], About] | None:
        omissions, is_bookkeeping, self._fields = Omissions(), True, dict
        with closing(self.records(Mark(), omissions)) as records:  # type: ignore[type-var]
            for _, record in islice(records, _MOST_BEFORE_A_MESSAGE):
                if found := recognised(record, self.path):
                    self._fields = found[0].fields
                    return found
                is_own = "type" in record and not _BOOKKEEPING.isdisjoint(record)
                is_bookkeeping = is_bookkeeping and is_own and not _holds_a_message(record)
        if is_bookkeeping and not omissions.listed():
            return None
        met = f" ({omissions.first_few()})" if omissions.listed() else ""
        raise CounterfoilError("bad_transcript", f"{self.path} is not {LOGS}{met}.")

    def is_older_than(self, at_ms: int) -> bool:
        """By its own times too, since a copy of an old log is a new file."""
        if self.updated_ms < at_ms:
            return True
        with user_files.reading(self.path) as file:
            file.seek(max(self.size_bytes - _TAIL_BYTES, 0))
            return max(moments_in(file.read(_TAIL_BYTES)), default=at_ms) < at_ms

    def holds(self, mark: Mark) -> bool:
        with user_files.reading(self.path) as file:
            file.seek(max(mark.offset - _CHECKED_BYTES, 0))
            before = file.read(min(mark.offset, _CHECKED_BYTES))
        return mark.offset <= self.size_bytes and zlib.crc32(before) == mark.check

    def mark(self) -> Mark:
        if self._offset == self._start.offset:
            return self._start
        with user_files.reading(self.path) as file:
            file.seek(max(self._offset - _CHECKED_BYTES, 0))
            return Mark(self._offset, self._line, zlib.crc32(file.read(min(self._offset, _CHECKED_BYTES))))

    def records(self, mark: Mark, omissions: Omissions) -> Iterator[Numbered]:
        self._start, self._offset, self._line, self.read_bytes = mark, mark.offset, mark.line, mark.offset
        with user_files.reading(self.path) as file:
            if mark.offset or _is_json_lines(file, self._limits):
                file.seek(mark.offset)
                yield from self._lines(file, omissions)
                return
            file.seek(0)
            data = whole(file, self.path, self._limits)
        yield from records_in(text_of(data, omissions), omissions)

    def _lines(self, file: IO[bytes], omissions: Omissions) -> Iterator[Numbered]:
        longest, decode = self._limits.message_bytes, msgspec.json.Decoder(self._fields).decode
        while data := file.readline(longest):
            is_whole = data.endswith(b"\n")
            if not is_whole and len(data) == longest:
                raise CounterfoilError(
                    "too_large",
                    f"Line {self._line + 1:,} of {self.path} is over the limit of {longest:,} bytes. "
                    "Raise Limits.message_bytes.",
                )
            line = self._line + 1
            try:
                found = [decode(data)]
            except (ValueError, RecursionError):  # the last may be torn only because it is being written
                found = parsed_slowly(data, line, omissions if is_whole else Omissions())
            for record in found[:-1]:
                yield line, record
            if is_whole:
                self._offset = self.read_bytes = self._offset + len(data)
                self._line = line
            if found:
                yield line, found[-1]


def moments_in(data: bytes) -> Iterator[int]:
    return filter(
        None, (moment_of({"timestamp": each.decode("latin-1")}) for each in _TIMESTAMP.findall(data))
    )


def _holds_a_message(record: Record) -> bool:
    return isinstance(record.get("message"), dict) and not str(record["type"]).startswith("api-")


def _is_json_lines(file: IO[bytes], limits: Limits) -> bool:
    start = file.read(64).removeprefix(codecs.BOM_UTF8).lstrip()
    if start != b"{" and not start.startswith(b'{"'):
        return False
    file.seek(0)
    first = file.readline(limits.message_bytes).strip()
    return b"\r" not in first and (first.endswith(b"}") or not file.read(1))


def parsed_slowly(data: bytes, line: int, omissions: Omissions) -> list[Record]:
    """A line that is damaged, or that has what only a lenient parser takes, such as half an emoji."""
    met = Omissions()
    found = [record for _, record in records_in(text_of(b"  " + data.lstrip(b"\0"), met), met)]
    for omission in met.listed():
        omissions.note(line, omission.reason, routine=omission.routine)
    return found


def whole(stream: Any, file: user_files.File, limits: Limits) -> bytes:
    """All of a file, expanded if Codex has compressed it."""
    refusal = CounterfoilError(
        "too_large",
        f"{user_files.called(file)} is over the limit of {limits.session_bytes:,} bytes for one "
        "transcript. Nothing was imported. Split it, or raise Limits.session_bytes.",
    )
    if isinstance(file, str | os.PathLike):
        if os.fstat(stream.fileno()).st_size > limits.session_bytes:
            raise refusal
        if stream.peek(4).startswith(_ZSTD_MAGIC):
            stream = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
    elif _bytes_left(stream) > limits.session_bytes:
        raise refusal
    pieces, size = [], 0
    try:
        while piece := stream.read(MIB):
            pieces.append(piece.encode("utf-8", "surrogatepass") if isinstance(piece, str) else piece)
            if (size := size + len(piece)) > limits.session_bytes:
                raise refusal
    except zstandard.ZstdError as error:
        raise CounterfoilError("bad_transcript", f"{user_files.called(file)} is damaged: {error}.") from error
    return b"".join(pieces)


def _bytes_left(stream: Any) -> int:
    """0 for a pipe, and for whatever else cannot tell."""
    try:
        return int(os.fstat(stream.fileno()).st_size - stream.tell())
    except (OSError, AttributeError, ValueError):
        return 0


class SideChain(Source):
    """A sub-agent's records among its parent's. The parent's mark stands for them."""

    def __init__(self, path: Path, reader: type[Reader], about: About, records: list[Numbered]) -> None:
        self.path, self._identity, self._records = path, (reader, about), records
        self.key = self.stamp = b""

    def identify(self) -> tuple[type[Reader], About]:
        return self._identity

    def records(self, mark: Mark, omissions: Omissions) -> Iterator[Numbered]:
        return iter(self._records)


class OpencodeSession(Source):
    """Its mark is the time of the first message that may still change."""

    def __init__(
        self,
        path: Path,
        storage: opencode_storage.Storage,
        session: opencode_storage.StoredSession,
        root: str,
    ) -> None:
        self.path, self._storage, self._session = path, storage, session
        self.key = digest("opencode", os.fsencode(path.absolute()), session.id)
        self.updated_ms = session.updated_ms
        self.size_bytes = 64 * _MESSAGE_BYTES
        self.about = About(root, None if root == session.id else session.id, session.directory)
        self._mark = Mark()

    @cached_property
    def stamp(self) -> bytes:  # type: ignore[override]
        return digest(self._storage.stamp(self._session.id))

    def identify(self) -> tuple[type[Reader], About]:
        return Opencode, self.about

    def is_older_than(self, at_ms: int) -> bool:
        return self.updated_ms < at_ms

    def mark(self) -> Mark:
        return self._mark

    def records(self, mark: Mark, omissions: Omissions) -> Iterator[Numbered]:
        self._mark, is_settled = mark, True
        yield 0, {"info": {"time": {"created": self._session.created_ms}}, "messages": []}
        infos = self._storage.infos(self._session.id, mark.offset)
        for line, message in enumerate(with_ends_marked([{"info": info} for info in infos]), mark.line + 1):
            if not message["info"].get("role"):
                omissions.note(line, "a message that is not a whole JSON record")
                continue
            if is_settled:
                self._mark = Mark(count_in(message["info"].get("time"), "created"), line - 1)
            is_settled = is_settled and message["is_over"]
            self.read_bytes += _MESSAGE_BYTES
            yield line, message | {"parts": self._storage.parts(message["info"])}


def opencode_sessions(
    path: Path, storages: list[opencode_storage.Storage], conversation: str | None = None
) -> list[OpencodeSession]:
    """All, or those of one conversation and its sub-agents. The first storage that has a session wins."""
    stored = {session.id: (storage, session) for storage in storages[::-1] for session in storage.sessions()}

    def root_of(id: str) -> str:
        for _ in stored:  # even if parents form a circle
            if id not in stored or not (parent := stored[id][1].parent):
                break
            id = parent
        return id

    wanted = conversation and root_of(conversation)
    return [
        OpencodeSession(path, storage, session, root)
        for id, (storage, session) in stored.items()
        if wanted in (None, root := root_of(id))
    ]


def is_opencodes(path: Path) -> bool:
    if path.suffix in (".jsonl", ".json", ".zst"):
        return False
    if path.is_dir():
        return (path / "session").is_dir() and (path / "message").is_dir()
    if not path.is_file():
        return False
    if path.name.startswith("opencode") and path.suffix == ".db":
        return True  # unopened, since to close it would drop the locks of this process's other readers
    with user_files.reading(path) as file:
        return file.read(16) == opencode_storage.SQLITE_MAGIC
