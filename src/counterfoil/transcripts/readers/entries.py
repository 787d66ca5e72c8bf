"""What a reader makes of a host's log, whichever host wrote it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Format, Message, ToolUse, blocks_of
from counterfoil.values import Content, parsed_arguments

Status = Literal["completed", "failed", "denied", "unknown"]


class Entry(msgspec.Struct, gc=False):
    line: int
    at_ms: int | None


class Prompt(Entry, gc=False):
    """Any message but the model's own and its results. `title` is set if a person asks for something."""

    message: Message
    title: str | None = None


class Reply(Entry, gc=False):
    """A reply of the model's, or a part of one. Anthropic's parts share an `id`, and become one message."""

    message: Message
    id: str | None = None
    model: str | None = None
    usage: dict[str, Any] | None = None
    tool: str | None = None  # for an item that is one call, if its host knows the tool by another name
    asked_ms: dict[str, int | None] = {}  # for the calls that later parts brought


class Usage(Entry, gc=False):
    """What the last request used, where the log says that after its reply."""

    usage: dict[str, Any]
    id: str | None
    model: str | None


class Started(Entry, gc=False):
    """A call that no message has asked for: a script's, or one whose message may never reach the log."""

    id: str
    tool: str
    arguments: dict[str, Any]


class Ending(Entry, gc=False):
    """How a call ended. It `is_told` if the model was given `content`. Else that is the host's own note."""

    id: str
    status: Status
    content: Content
    fields: dict[str, Any] | None = None  # the others of the provider's result
    is_told: bool = True
    saved: Path | None = None  # the host's file with the whole output
    exit_code: int | None = None
    is_background: bool = False  # the call has returned, and its command goes on
    is_interrupted: bool = False  # the person stopped it
    directory: str | None = None  # where a command ran, if the log says
    is_delivered: bool | None = None  # set by `recent_calls`: whether the model got it, if that is decided

    @property
    def text(self) -> str:
        return text_in(self.content)


class Compaction(Entry, gc=False):
    """The host replaced the context with `summary`, but for the last prompts and replies that it `keeps`."""

    summary: str = ""
    keeps: int = 0


def text_in(content: Any) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    texts = (block.get("text") for block in content if isinstance(block, dict))
    return "\n".join([text for text in texts if isinstance(text, str)])


def arguments_of(use: ToolUse, max_depth: int) -> dict[str, Any]:
    if isinstance(use.arguments, dict):
        return use.arguments
    try:
        return parsed_arguments(use.arguments, max_depth)
    except CounterfoilError:
        return {"invalid_arguments": use.arguments}


def calls_in(entry: Entry, format: Format, max_depth: int) -> list[tuple[str, str, dict[str, Any]]]:
    """Each one's id, tool and arguments."""
    if isinstance(entry, Started):
        return [(entry.id, entry.tool, entry.arguments)]
    try:
        uses = format.tool_uses(entry.message) if isinstance(entry, Reply) else []
    except CounterfoilError:
        return []
    tool = entry.tool if isinstance(entry, Reply) else None
    return [(use.id, tool or use.tool, arguments_of(use, max_depth)) for use in uses]


def combined(entries: Iterable[Entry]) -> list[Entry]:
    """The same history in fewer entries: each reply whole, and nothing that a later entry repeats."""
    kept: list[Entry | None] = []
    reply: Reply | None = None
    started: dict[str, int] = {}
    noted: dict[str, int] = {}
    for entry in entries:
        if isinstance(entry, Reply):
            for block in blocks_of(entry.message) if started else ():
                if isinstance(block, dict) and (at := started.pop(str(block.get("id")), None)) is not None:
                    kept[at] = None
            if reply and entry.id is not None and entry.id == reply.id:
                _absorb(reply, entry)
                continue
            reply = entry
        elif isinstance(entry, Ending):
            started.pop(entry.id, None)
            if not entry.is_told:
                noted[entry.id] = len(kept)
            elif (at := noted.pop(entry.id, None)) is not None:
                note, kept[at] = kept[at], None
                assert isinstance(note, Ending)
                entry.status = note.status
                entry.exit_code = entry.exit_code if note.exit_code is None else note.exit_code
        elif isinstance(entry, Usage) and reply and reply.usage is None:
            reply.usage, reply.id, reply.model = entry.usage, entry.id, entry.model
            continue
        elif isinstance(entry, Started):
            started[entry.id] = len(kept)
        elif isinstance(entry, Compaction):
            reply = None
        kept.append(entry)
    return [entry for entry in kept if entry is not None]


def _absorb(reply: Reply, part: Reply) -> None:
    blocks = reply.message["content"]
    for block in [block for block in part.message["content"] if block not in blocks]:
        blocks.append(block)
        if isinstance(block, dict) and isinstance(id := block.get("id"), str):
            reply.asked_ms[id] = part.at_ms
    reply.usage, reply.model = part.usage or reply.usage, reply.model or part.model
