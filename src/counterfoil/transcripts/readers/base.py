"""What the hosts' readers share. A reader is given a log's records in order, and may begin anywhere."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec

from counterfoil.doubt import tells_of_a_loss
from counterfoil.transcripts.log import REPEATED, Omissions
from counterfoil.transcripts.readers.entries import Entry, Status
from counterfoil.values import to_bytes

Record = dict[str, Any]

_RECENT, _NAME_CHARS = 100, 6  # messages that are remembered, by the ends of their random ids
_TITLE_CHARS = 160
# Hosts put what they add to a prompt in tags such as <system-reminder> and <environment_context>.
_HOSTS_TAG = re.compile(r"\s*<([a-z]+(?:[-_][a-z]+)+|INSTRUCTIONS|skills?|tools)(?: [^<>]*)?>")
_LONE_TAG = re.compile(r"\s*</?[a-z]+(?: [^<>\n]*)?>[ \t\r]*(?:\n|$)")  # such as Codex puts around an image
_HOSTS_WORDS = (
    "Caveat: The messages below",
    "[Request interrupted",
    "This session is being continued",
    "# AGENTS.md instructions",
    "This is the Gemini CLI.",
)


class About(NamedTuple):
    """Whose log it is. A sub-agent's has its `agent`, beside the conversation that it works for."""

    conversation: str | None
    agent: str | None = None
    directory: str | None = None
    directory_sha256: str | None = None  # where the log gives no more than that


class Seen:
    """The records of a conversation that have been read, in 8 bytes each that hold nothing of their text."""

    def __init__(self, packed: bytes = b"") -> None:
        self._all = {packed[at : at + 8] for at in range(0, len(packed), 8)}
        self.new: list[bytes] = []

    def __contains__(self, name: str) -> bool:
        return blake2b(to_bytes(name), digest_size=8).digest() in self._all

    def add(self, name: str | bytes) -> bool:
        """Return whether it is new."""
        key = blake2b(to_bytes(name) if isinstance(name, str) else name, digest_size=8).digest()
        if key in self._all:
            return False
        self._all.add(key)
        self.new.append(key)
        return True


class Reader(ABC):
    """A record that has been `seen` gives no entry, so to read a log again does no harm.

    `memory` is all else that a reader carries from one line to a later sync. It is stored, and a scrub does
    not reach it, so it holds names and numbers that the host made up, and nobody's words.
    """

    host: ClassVar[str]
    title: ClassVar[str]  # as people call it
    format: ClassVar[str] = "anthropic"
    scripts: ClassVar[frozenset[str]] = frozenset()  # the tools that only run other tools
    # The fields that it looks at, as a type. The others can be most of a log, and are then never built.
    fields: ClassVar[Any] = dict
    names_agents: ClassVar[bool] = True  # whether its hooks tell a sub-agent's calls from the parent's

    def __init__(
        self,
        about: About,
        path: Path | None,
        omissions: Omissions,
        seen: Seen | None = None,
        memory: Record | None = None,
    ) -> None:
        self.about, self.path, self.omissions = about, path, omissions
        self.seen, self.memory = seen or Seen(), dict(memory or {})
        self.entries: list[Entry] = []
        self.aside: dict[str, list[tuple[int, Record]]] = {}  # sub-agents' records, by agent
        self.agents: set[str] = set()  # those that it names, if their logs cannot be found otherwise
        self.branch: str | None = None
        self.saved_bytes = 0  # in the files that the entries name

    @staticmethod
    @abstractmethod
    def recognises(record: Record, path: Path | None) -> About | None:
        """For a record that only this host's logs have, and that says whose log it is."""

    @abstractmethod
    def _take(self, line: int, record: Record) -> None: ...

    def take(self, line: int, record: Record) -> None:
        try:
            self._take(line, record)
        except (TypeError, AttributeError, LookupError, RecursionError):
            # These formats are not published, and change weekly. One odd record must not stop a log for good.
            self.omissions.note(line, "a record whose fields are not of the usual types")

    @property
    def is_waiting(self) -> bool:
        """Whether it holds back a record, which a later sync must then read again."""
        return False

    def finish(self) -> None:  # noqa: B027 (most hold nothing back)
        """The log will not grow, so give up waiting."""

    def _is_new(self, line: int, name: str | bytes) -> bool:
        if not (is_new := self.seen.add(name)):
            self.omissions.note(line, REPEATED, routine=True)
        return is_new

    def _note_message(self, name: Any, reply: Any = None) -> None:
        """For a host that names what a compaction keeps. Of a `reply` in parts only the first counts."""
        if reply is None or reply != self.memory.get("last_reply"):
            recent = self.memory.get("recent", "")[-_NAME_CHARS * _RECENT :]
            self.memory["recent"] = recent + _short(name)
        self.memory["last_reply"] = reply or self.memory.get("last_reply")

    def _count_from(self, names: Iterable[Any]) -> int:
        """How many prompts and replies there are, from the earliest of these on."""
        recent, wanted = self.memory.get("recent", ""), set(map(_short, names))
        starts = (at for at in range(0, len(recent), _NAME_CHARS) if recent[at : at + _NAME_CHARS] in wanted)
        return (len(recent) - next(starts, len(recent))) // _NAME_CHARS

    def _saved(self, line: int, *places: Path) -> Path | None:
        """Give places in the host's own directories only: a result's text can name any file at all."""
        for place in places:
            try:
                if place.is_file() and not place.is_symlink():
                    self.saved_bytes += place.stat().st_size
                    return place
            except OSError:
                continue
        self.omissions.note(
            line, "an output whose file the host has removed; its start is kept", routine=True
        )
        return None


def _short(name: Any) -> str:
    return str(name)[-_NAME_CHARS:].rjust(_NAME_CHARS)


def text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def number_in(fields: Any, name: str) -> int | None:
    """A whole number, also where a tool that the log went through has made it 3.0 or "3"."""
    value = fields.get(name) if isinstance(fields, dict) else None
    if type(value) is int or value is None:
        return value
    try:
        return msgspec.convert(value, int, strict=False)
    except msgspec.ValidationError:
        return None


def count_in(fields: Any, name: str) -> int:
    return max(number_in(fields, name) or 0, 0)


def failure_of(text: str) -> Status:
    """For a tool that stands for a service. It may have lost the answer to a request that was carried out."""
    return "unknown" if tells_of_a_loss(text, None) else "failed"


def title_in(content: Any) -> str | None:
    """The first line that a person wrote. It is cut between words, so that a scrub finds a secret whole."""
    for block in content if isinstance(content, list) else [content]:
        text = block.get("text") if isinstance(block, dict) else block
        if isinstance(text, str) and (request := _less_tags(text)) and not request.startswith(_HOSTS_WORDS):
            first = request[: _TITLE_CHARS + 1].splitlines()[0].rstrip()
            is_whole = len(first) <= _TITLE_CHARS
            return first if is_whole else f"{first[:_TITLE_CHARS].rsplit(maxsplit=1)[0]} …"
    return None


def _less_tags(text: str) -> str:
    at = 0
    while found := _HOSTS_TAG.match(text, at):
        closing = f"</{found[1]}>"
        if (end := text.find(closing, found.end())) < 0:
            break
        at = end + len(closing)
    while found := _LONE_TAG.match(text, at):
        at = found.end()
    return text[at:].lstrip()


def tool_use(id: str, tool: Any, arguments: Any) -> Record:
    return {"type": "tool_use", "id": id, "name": tool, "input": {} if arguments is None else arguments}


def text_block(text: str) -> Record:
    return {"type": "text", "text": text}


def thinking_block(text: str) -> Record:
    """With no signature, since another provider made it."""
    return {"type": "thinking", "thinking": text}


def media_block(media_type: Any, data: Any) -> Record:
    kind = "image" if str(media_type).startswith("image/") else "document"
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}
