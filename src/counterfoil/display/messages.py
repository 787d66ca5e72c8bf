"""Messages of any provider, worded for a reader. What is not known is shown as its JSON."""

import json
import re
from typing import Any, Literal, NamedTuple

from counterfoil.display.words import assignments, spelled
from counterfoil.formats.describe import Block, blocks, content_blocks
from counterfoil.formats.describe import speaker as speaker

_RASTER = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")
# What hosts say in the user's name. Other tags may be the user's own.
_HOSTS_TAGS = (
    r"(?:local-)?command-\w+|system-reminder|ide_\w+|(?:environment|session)_context|uploaded_files"
    r"|task-notification|bash-std\w+|user_instructions|turn_aborted"
)
_FROM_THE_HOST = re.compile(
    rf"(?:\s*<({_HOSTS_TAGS})>.*?</\1>|\s*Caveat: The messages below were generated[^\n]*"
    r"|(?:This session is being continued from a previous|# AGENTS\.md instructions for ).*)*+",
    re.DOTALL,
)
# What a sync puts where a log has nothing. No model saw it.
_STAND_IN = re.compile(r"\[Counterfoil\] The (host compacted the conversation here|log holds no result)")
STUB = re.compile(r"\[Stored as (cf_\w+)")


class Part(NamedTuple):
    kind: Literal["text", "thinking", "call", "media", "stored", "other"]
    text: str
    name: str = ""  # a call's tool, a block's type, or the handle of a stored text that this is the start of
    image: str = ""  # a data: URL, if it is of a kind that cannot hold a script


def own_words(text: str) -> str:
    """A user's message, less what the host put before it."""
    return _FROM_THE_HOST.sub("", text, count=1).strip()


def is_stand_in(text: str) -> bool:
    return bool(_STAND_IN.match(text))


def parts(message: dict[str, Any]) -> list[Part]:
    if message.get("type") == "agent_message":  # from one of Codex's agents to another
        return content_parts(message.get("content"))
    return list(map(_part, blocks(message)))


def content_parts(content: Any) -> list[Part]:
    return list(map(_part, content_blocks(content)))


def _part(block: Block) -> Part:
    kind, value, name, url = block
    if kind == "thinking":
        value = "\n".join(_part(inner).text for inner in value)
    elif kind == "call":
        value = _arguments(value)
    return Part(kind, spelled(value), name, url if _RASTER.fullmatch(url) else "")


def _arguments(written: Any) -> str:
    try:
        parsed = json.loads(written) if isinstance(written, str) else written
    except (ValueError, RecursionError):
        return spelled(written)
    return assignments(parsed) if isinstance(parsed, dict) else spelled(written)


def as_text(found: list[Part]) -> str:
    return "\n".join(map(_line, found))


def _line(part: Part) -> str:
    if part.kind == "call":
        return f"-> {part.name} {part.text}".rstrip()
    return part.text if part.kind == "text" else f"[{part.name or part.kind}] {part.text}".rstrip()
