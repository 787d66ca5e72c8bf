"""One row of a timeline, and how the events that are no call's are worded."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from counterfoil import Event
from counterfoil.display import messages
from counterfoil.display.words import HANDLE, assignments, counted, spelled

_SUBJECTS = ("command", "pattern", "query", "url", "file_path", "filePath", "path", "description", "input")
_PREAMBLE = re.compile(r"\A(\*\*\* Begin Patch\n\*\*\* |// @exec:.*\n)")  # of Codex's patches and scripts
_OWN_COMMAND = re.compile(r"\A<bash-input>(.*)</bash-input>\s*\Z", re.DOTALL)


@dataclass(kw_only=True)
class Entry:
    """`kind` is call, script, replay, result, edit, check, instructions, item, compaction, child or fork, or
    else the kind of its event. Rows are in the order of their `place`, a position that several may share."""

    position: int
    place: int
    at: datetime
    kind: str
    title: str
    status: str | None = None
    remarks: list[str] = field(default_factory=list)
    parts: list[messages.Part] = field(default_factory=list)  # what was said, or the result
    told: list[messages.Part] = field(default_factory=list)  # what the model got, if that is not the result
    fields: dict[str, Any] = field(default_factory=dict)  # a call's arguments, or an event's own fields
    handles: list[str] = field(default_factory=list)
    covers: set[int] = field(default_factory=set)  # the positions of all that it tells of
    key: str | None = None
    asked: int | None = None  # the position of the message that asked for the call
    ended: int | None = None  # that of its result
    seconds: float | None = None
    chars: int | None = None
    exit_code: int | None = None
    files: list[str] = field(default_factory=list)  # that it changed
    receipt: int | None = None  # the position of the receipt for them
    session: str | None = None  # a child's or a fork's name
    there: int | None = None  # the position in that session

    @classmethod
    def of(cls, event: Event, kind: str, title: str, **more: Any) -> "Entry":
        at = event.position
        return cls(position=at, place=at, covers={at}, at=event.at, kind=kind, title=title, **more)

    @property
    def text(self) -> str:
        return messages.as_text(self.parts)

    @property
    def command(self) -> str | None:
        line = self.fields.get("command", self.fields.get("cmd")) if self.key else None
        if isinstance(line, list) and all(isinstance(word, str) for word in line):
            return shlex.join(line)
        return line if isinstance(line, str) and not line.startswith("*** Begin Patch") else None

    @property
    def subject(self) -> str | None:
        """The one argument that says most of a coding agent's call."""
        named = (self.fields.get(name) for name in _SUBJECTS)
        first = next((value for value in named if isinstance(value, str)), None)
        return self.command or (first and _PREAMBLE.sub("", first))

    @property
    def summary(self) -> str:
        return assignments(self.fields)

    @property
    def searchable(self) -> str:
        """The arguments are there as they were meant, and as JSON spells them."""
        texts = (self.title, self.command, " ".join(_texts(self.fields)), self.summary, self.text)
        more = (messages.as_text(self.told), *self.remarks, *self.files, self.key, *self.handles)
        return "\n".join(filter(None, (*texts, *more)))

    @property
    def is_from_host(self) -> bool:
        """Whether it is a user's message that the host wrote."""
        is_text = self.title == "user" and all(part.kind == "text" for part in self.parts)
        return self.kind == "message" and is_text and bool(self.text) and not messages.own_words(self.text)


def worded(event: Event) -> Entry:
    data = event.data
    match event.kind:
        case "message":
            return _message(event)
        case "notice":
            return Entry.of(event, "notice", "notice", parts=[messages.Part("text", data["text"])])
        case "referred":
            status = "held_back" if data["status"] == "unknown" else "replayed"
            entry = Entry.of(event, "replay", data["tool"], key=data["ref"], status=status)
            entry.remarks, entry.handles = ["not run again"], data.get("given", [])
        case "transition":
            entry = _transition(event)
        case "tree_changed":
            entry = Entry.of(event, "edit", "changed" if data.get("call") else "undid")
            entry.files, entry.receipt = changed_paths(event), event.position
        case "checked":
            entry = Entry.of(event, "check", "checked", status=data["status"], remarks=[data["check"]])
            entry.parts, entry.handles = [messages.Part("text", data["ending"])], [data["handle"]]
            entry.exit_code = data["exit_code"]
        case "agent":
            entry = Entry.of(event, "agent", "agent", remarks=_agent(data))
        case "forked":
            entry = Entry.of(event, "fork", "forked from", remarks=[data["parent"]])
        case _:
            fields = readable(data)
            word = fields.pop("status") if isinstance(fields.get("status"), str) else None
            entry = Entry.of(event, event.kind, event.kind.replace("_", " "), fields=fields, status=word)
            entry.handles = list(dict.fromkeys(filter(HANDLE.fullmatch, _texts(data))))
    return entry


def _message(event: Event) -> Entry:
    message = event.data["message"]
    speaker, parts = messages.speaker(message), messages.parts(message)
    if speaker in ("system", "developer"):
        return Entry.of(event, "instructions", f"{speaker} instructions", parts=parts)
    if "role" not in message and [part.kind for part in parts] == ["other"]:  # of a provider's own tool
        return Entry.of(event, "item", parts[0].name.replace("_", " "), fields=message)
    if message.get("type") == "agent_message":
        speaker = f"agent {spelled(message.get('author'))}"
    if speaker == "user":
        parts = [part._replace(text=_OWN_COMMAND.sub(r"! \1", part.text)) for part in parts]
    return Entry.of(event, "message", speaker, parts=parts)


def _transition(event: Event) -> Entry:
    data = event.data
    parts = [
        part for part in messages.content_parts(data.get("value")) if not messages.is_stand_in(part.text)
    ]
    if data["part"] == "history":
        title = "history summarised" if data["digest"] else "compacted by the host"
        return Entry.of(event, "compaction", title, parts=parts, handles=data.get("stored", []))
    fields = {name: data[name] for name in ("part", "target", "reason")}
    entry = Entry.of(event, "transition", "context", status="pruned", fields=fields, parts=parts)
    entry.handles = data.get("stored", [])
    return entry


def _agent(data: dict[str, Any]) -> list[str]:
    tools = counted(len(data["tools"]), "tool") if "tools" in data else None
    return [fact for fact in (data.get("name"), data.get("model"), tools) if fact]


def changed_paths(event: Event) -> list[str]:
    """Those of a watched call are from its directory."""
    paths = [*(file["path"] for file in event.data["files"]), *event.data.get("uncovered", ())]
    return [path.removeprefix(f"{event.data['root']}/") if "root" in event.data else path for path in paths]


def readable(value: Any) -> Any:
    """Without the digests, which say nothing to a reader."""
    if isinstance(value, dict):
        kept = {name: item for name, item in value.items() if not isinstance(item, bytes)}
        return {name: readable(item) for name, item in kept.items() if name != "sha256"}
    return [readable(item) for item in value] if isinstance(value, list | tuple) else value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
