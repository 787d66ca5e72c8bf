"""What of an event is searched, and which files it names. The index holds neither, so hits ask again."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast

from counterfoil.artifacts.bodies.decode import as_text
from counterfoil.artifacts.bodies.read import Body
from counterfoil.context.events import Said, Transition
from counterfoil.context.search import sources
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Format
from counterfoil.formats.describe import Block, blocks, words
from counterfoil.ledger import records
from counterfoil.ledger.events import Answered, Intent, Notice, Outcome, Settled
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import is_recall
from counterfoil.workspace.events import EditIntent, FileRead, FileWritten, TreeChanged

Kind = Literal["prompt", "reply", "call", "result", "summary", "notice", "read", "change"]

KINDS = frozenset(
    event.kind
    for event in (
        *(Said, Transition, Notice, Intent, Outcome, Settled, Answered),
        *(FileRead, FileWritten, EditIntent, TreeChanged),
    )
)

_NOT_TEXT = (
    "image/",
    "audio/",
    "video/",
    "font/",
    "application/octet-stream",
    "application/pdf",
    "application/zip",
)
_PATH_ARGUMENT = re.compile(r"(?i).*(path|file|file_?name)s?|source|destination")
_COMMAND_ARGUMENT = ("command", "cmd")
_PATCHED_FILE = re.compile(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): ([^\n\\]+)")
_COMMAND_WORD = re.compile(r"[\w@+~./-]+")
_COMMAND_CHARS = 2_000  # beyond that it is a script or a file's content


class Text(NamedTuple):
    kind: Kind
    tool: str | None
    text: str = ""
    handle: str | None = None  # holds the text, if the event does not


class Mention(NamedTuple):
    kind: Kind
    tool: str | None
    path: str
    within: str = ""  # the command that names it


class Texts:
    """Of one session."""

    def __init__(self, ledger: Ledger, session_id: int, format: Format) -> None:
        self._ledger, self._session_id, self._format = ledger, session_id, format
        self._tools: dict[str, str] = {}

    def of(self, record: Record) -> list[Text]:
        """The index names each by its place in this list. `recall` only repeats what is elsewhere."""
        found = self._all(record)
        return [text for text in found if (text.text or text.handle) and not is_recall(text.tool or "")]

    def _all(self, record: Record) -> Iterator[Text]:
        match event := record.event:
            case Said():
                said = list(blocks(event.message))
                is_told = event.message.get("role") in ("system", "developer")  # the same in every session
                kind: Kind = "reply" if event.by_model else "notice" if is_told else "prompt"
                yield Text(kind, None, "\n".join(self._spoken(said)))
                yield from (_call(block.name, block.value) for block in said if block.kind == "call")
            case Intent():
                self._tools[event.ref] = event.tool
                if event.ask is None:
                    yield _call(event.tool, event.arguments)
            case Outcome() | Settled() | Answered():
                tool = self._tool_of(event.ref)
                for text, handle in sources(record, self._format):
                    yield Text("result", tool, text or "", handle)
            case Notice(text=text):
                yield Text("notice", None, text)
            case Transition(part="history", value=str(text)):
                yield Text("summary", None, text)

    def _spoken(self, said: list[Block]) -> Iterator[str]:
        for block in said:
            if block.kind == "text":
                yield block.value
            elif block.kind == "thinking":
                yield from self._spoken(block.value)
            elif block.kind == "other":
                yield from words(block.value, self._format, [])

    def _tool_of(self, ref: str) -> str | None:
        if ref not in self._tools:
            with suppress(CounterfoilError), self._ledger.db.read() as tx:
                sql = "SELECT intent FROM calls WHERE session = ? AND ref = ?"
                if row := tx.one(sql, self._session_id, ref):
                    self._tools[ref] = cast(Intent, records.at(tx, self._session_id, row[0]).event).tool
        return self._tools.get(ref)

    def body(self, handle: str) -> Body | None:
        try:
            artifact, body = self._ledger.catalog.open(handle)
        except CounterfoilError as error:
            if error.code in ("deleted", "not_found"):
                return None
            raise
        if artifact.kind == "value" or artifact.content_type.startswith(_NOT_TEXT):
            return None
        return as_text(artifact.content_type, body)


def _call(tool: str, arguments: Any) -> Text:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return Text("call", tool, "\n".join([tool, *_leaves(arguments)]))


def _leaves(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match item := waiting.pop():
            case str():
                yield item
            case dict():
                waiting += reversed(item.values())
            case list():
                waiting += reversed(item)
            case int() | float() if not isinstance(item, bool):
                yield str(item)


def with_slashes(path: str) -> str:
    """A log may have been written on Windows."""
    return path.replace("\\", "/")


def files_in(record: Record) -> Iterator[Mention]:
    match event := record.event:
        case Intent():
            yield from _files_of_call(event)
        case FileRead(sha256=str()):
            yield Mention("read", None, event.path)
        case FileWritten():
            yield Mention("change", None, event.path)
        case EditIntent():
            for file in event.files:
                yield from (Mention("change", event.tool, path) for path in (file.path, file.location))
        case TreeChanged():
            yield from (
                Mention("change", None, posixpath.join(event.root, file.path)) for file in event.files
            )


@lru_cache(256)
def _is_of_a_path(argument: str) -> bool:
    return bool(_PATH_ARGUMENT.fullmatch(argument))


def _files_of_call(call: Intent) -> Iterator[Mention]:
    for name, value in call.arguments.items():
        if _is_of_a_path(name):
            yield from (Mention("call", call.tool, path) for path in _leaves(value) if "\n" not in path)
            continue
        text = value if isinstance(value, str) else " ".join(_leaves(value))
        if "*** Begin Patch" in text:
            yield from (Mention("call", call.tool, path.strip()) for path in _PATCHED_FILE.findall(text))
        elif name in _COMMAND_ARGUMENT:
            for word in _COMMAND_WORD.findall(text, 0, _COMMAND_CHARS):
                if "." in word or "/" in word or word.endswith("file"):
                    yield Mention("call", call.tool, word, text)
