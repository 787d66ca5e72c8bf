"""Reading opencode's sessions, from either of its SQLite schemas or from the tree of files before them."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from counterfoil.errors import CounterfoilError
from counterfoil.transcripts.readers.base import Record, count_in, text_or_none

SQLITE_MAGIC = b"SQLite format 3\0"

_BUSY_MS = 5_000


class StoredSession(NamedTuple):
    id: str
    parent: str | None
    directory: str | None
    created_ms: int
    updated_ms: int


class Storage(ABC):
    """Messages come as `opencode export` shapes them. One that is not JSON has no role."""

    @abstractmethod
    def sessions(self) -> list[StoredSession]: ...

    @abstractmethod
    def infos(self, session: str, since_ms: int) -> list[Record]:
        """Of the messages made at that time or later, in order."""

    def latest(self, session: str, most: int) -> list[Record]:
        """Of the last messages, the newest first."""
        return self.infos(session, self._time_of_last(session, most))[::-1]

    def _time_of_last(self, session: str, most: int) -> int:
        return 0

    @abstractmethod
    def parts(self, info: Record) -> list[Record]: ...

    @abstractmethod
    def stamp(self, session: str) -> Any:
        """It changes whenever the session gains something, and costs little."""


@contextmanager
def opened(path: Path) -> Iterator[list[Storage]]:
    """A database that has been upgraded holds both schemas, and a session may be in each."""
    if path.is_dir():
        yield [_Files(path)]
        return
    # Where no write-ahead log exists, nobody has it open, and an ordinary reader would leave one behind.
    mode = "mode=ro" if os.path.lexists(f"{path}-wal") else "immutable=1"
    try:
        db = apsw.Connection(
            f"{path.absolute().as_uri()}?{mode}", apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        )
        try:
            db.set_busy_timeout(_BUSY_MS)
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_schema")}
            found: list[Storage] = [_Tables(db)] if {"session", "message", "part"} <= tables else []
            if {"session_v2", "session_message"} <= tables:
                found.insert(0, _NewerTables(db, has_parts="session_part" in tables))
            if not found:
                raise CounterfoilError("bad_transcript", f"{path} is a database, but not opencode's.")
            yield found
        finally:
            db.close()
    except apsw.Error as error:
        raise _unreadable(path, error) from error


def _unreadable(path: object, error: apsw.Error) -> CounterfoilError:
    return CounterfoilError("bad_transcript", f"The database {path} cannot be read: {error}.")


def _parsed(data: Any) -> Record:
    try:
        value = json.loads(data)
    except (TypeError, ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


class _Tables(Storage):
    _sessions, _messages = "session", "message"

    def __init__(self, db: apsw.Connection) -> None:
        self._db = db

    def _all(self, sql: str, *parameters: Any) -> list[Any]:
        try:
            return self._db.execute(sql, parameters).fetchall()
        except apsw.Error as error:
            raise _unreadable(self._db.filename, error) from error

    def sessions(self) -> list[StoredSession]:
        sql = f"SELECT id, parent_id, directory, time_created, time_updated FROM {self._sessions}"
        return [StoredSession(*row) for row in self._all(f"{sql} ORDER BY time_created, id")]

    def _time_of_last(self, session: str, most: int) -> int:
        sql = f"SELECT time_created FROM {self._messages} WHERE session_id = ? ORDER BY time_created DESC"
        return next((int(at_ms) for (at_ms,) in self._all(f"{sql} LIMIT 1 OFFSET ?", session, most)), 0)

    def infos(self, session: str, since_ms: int) -> list[Record]:
        sql = "SELECT id, data FROM message WHERE session_id = ? AND time_created >= ?"
        rows = self._all(f"{sql} ORDER BY time_created, id", session, since_ms)
        return [_parsed(data) | {"id": id} for id, data in rows]

    def parts(self, info: Record) -> list[Record]:
        rows = self._all("SELECT id, data FROM part WHERE message_id = ? ORDER BY id", info["id"])
        return [_parsed(data) | {"id": id} for id, data in rows]

    def stamp(self, session: str) -> Any:
        return self._all(
            "SELECT id, time_updated, (SELECT count(*) || ' ' || total(time_updated) FROM part"
            " WHERE message_id = m.id) FROM message m WHERE session_id = ?"
            " ORDER BY time_created DESC LIMIT 4",
            session,
        )


class _NewerTables(_Tables):
    """Those of opencode 2, in which a message holds its own parts, or once did."""

    _sessions, _messages = "session_v2", "session_message"

    def __init__(self, db: apsw.Connection, *, has_parts: bool) -> None:
        super().__init__(db)
        self._has_parts = has_parts

    def infos(self, session: str, since_ms: int) -> list[Record]:
        sql = "SELECT id, type, data FROM session_message WHERE session_id = ? AND time_created >= ?"
        rows = self._all(f"{sql} ORDER BY seq", session, since_ms)
        return [_as_info(id, kind, _parsed(data)) for id, kind, data in rows]

    def parts(self, info: Record) -> list[Record]:
        content = info.get("content")
        if not content and self._has_parts:
            rows = self._all(
                "SELECT type, data FROM session_part WHERE message_id = ? ORDER BY ordinal", info["id"]
            )
            content = [_parsed(data) | {"type": kind} for kind, data in rows]
        return [_as_part(each) for each in content or () if isinstance(each, dict)]

    def stamp(self, session: str) -> Any:
        sql = "SELECT id, time_updated, length(data) FROM session_message WHERE session_id = ?"
        last = self._all(f"{sql} ORDER BY seq DESC LIMIT 4", session)
        parts = "SELECT count(*), total(time_updated) FROM session_part WHERE message_id = ?"
        return [last, [self._all(parts, id) for id, *_ in last] if self._has_parts else []]


def _as_info(id: str, kind: str, data: Record) -> Record:
    model = data.get("model")
    info = data | {"id": id, "role": kind, "modelID": model.get("id") if isinstance(model, dict) else None}
    if kind in ("user", "synthetic", "skill"):
        text = {"type": "text", "text": data.get("text"), "synthetic": kind != "user"}
        return info | {"role": "user", "content": [text]}
    if kind == "compaction":
        created = count_in(data.get("time"), "created")
        time = {"created": created, "completed": created if data.get("status") != "running" else 0}
        summary = {"type": "text", "text": data.get("summary")}
        return info | {"role": "assistant", "summary": True, "time": time, "content": [summary]}
    return info


def _as_part(part: Record) -> Record:
    time = {"start": count_in(part.get("time"), "created"), "end": count_in(part.get("time"), "completed")}
    if not isinstance(state := part.get("state"), dict):
        return {
            "type": part.get("type"),
            "text": part.get("text"),
            "synthetic": part.get("synthetic"),
            "time": time,
        }
    error = state["error"].get("message") if isinstance(state.get("error"), dict) else state.get("error")
    state = state | {"output": state.get("content"), "error": error, "time": time}
    return {"type": "tool", "callID": part.get("id"), "tool": part.get("name"), "state": state}


class _Files(Storage):
    def __init__(self, root: Path) -> None:
        self._root = root

    def _in(self, *folders: str) -> list[Path]:
        return sorted(self._root.joinpath(*(Path(each).name for each in folders)).glob("*.json"))

    def sessions(self) -> list[StoredSession]:
        return [
            StoredSession(
                path.stem,
                text_or_none(session.get("parentID")),
                text_or_none(session.get("directory")),
                count_in(session.get("time"), "created"),
                count_in(session.get("time"), "updated"),
            )
            for path in sorted(self._root.glob("session/*/*.json"))
            for session in [_parsed(path.read_bytes())]
        ]

    def infos(self, session: str, since_ms: int) -> list[Record]:
        infos = [{"id": path.stem} | _parsed(path.read_bytes()) for path in self._in("message", session)]
        later = [info for info in infos if count_in(info.get("time"), "created") >= since_ms]
        return sorted(later, key=lambda info: count_in(info.get("time"), "created"))

    def parts(self, info: Record) -> list[Record]:
        return [{"id": path.stem} | _parsed(path.read_bytes()) for path in self._in("part", str(info["id"]))]

    def stamp(self, session: str) -> Any:
        messages = self._in("message", session)[-2:]
        last = [*messages, *(path for message in messages for path in self._in("part", message.stem))]
        return [(path.name, path.stat().st_mtime_ns) for path in last]
