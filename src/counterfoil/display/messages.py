"""Messages of any provider, taken apart for reading. What is not known is shown as its JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from counterfoil.display.words import as_json, assignments, spelled

_RASTER = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")
# What hosts such as Claude Code and Codex say in the user's name. Other tags may be the user's own.
_HOSTS_TAGS = r"(?:local-)?command-\w+|system-reminder|ide_\w+|environment_context|uploaded_files"
_FROM_THE_HOST = re.compile(
    rf"(?:\s*<({_HOSTS_TAGS})>.*?</\1>|\s*Caveat: The messages below were generated[^\n]*)*+", re.DOTALL
)


class Part(NamedTuple):
    kind: Literal["text", "thinking", "call", "media", "stored", "other"]
    text: str
    name: str = ""  # a call's tool, a block's type, or the handle of a stored text that this is the start of
    image: str = ""  # a data: URL, if it is of a kind that cannot hold a script


def speaker(message: dict[str, Any]) -> str:
    content, kind = message.get("content"), str(message.get("type"))
    if kind.endswith("_output") or (isinstance(content, list) and content and all(map(_is_result, content))):
        return "tool"
    return str(message.get("role") or "assistant")


def own_words(text: str) -> str:
    """A user's message, less what the host put before it."""
    return _FROM_THE_HOST.sub("", text, count=1).strip()


def _is_result(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "tool_result"


def parts(message: dict[str, Any]) -> list[Part]:
    if "role" not in message:
        return list(_parts(message))
    said = (message.get(field) for field in ("content", "refusal", "tool_calls"))
    return [part for content in said for part in _parts(content)]


def _parts(content: Any) -> Iterator[Part]:
    match content:
        case None | "":
            pass
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            yield Part("text", text)
        case list():
            for block in content:
                yield from _parts(block)
        case (
            {"function": {"name": str(tool), "arguments": given}}
            | {"custom": {"name": str(tool), "input": given}}
            | {"name": str(tool), "arguments": given}
            | {"name": str(tool), "input": given}
        ):
            yield Part("call", _arguments(given), tool)
        case {"type": "tool_result", "content": inner} | {"call_id": _, "output": inner}:
            yield from _parts(inner)
        case {"thinking": inner} | {"type": "reasoning", "summary": inner}:
            yield Part("thinking", "\n".join(part.text for part in _parts(inner)))
        case {"type": "redacted_thinking"}:
            yield Part("thinking", "")
        case {"type": str(kind)} if any(word in kind for word in ("image", "audio", "file", "document")):
            yield Part("media", "", kind, _image(content))
        case {"type": str(kind)}:
            yield Part("other", as_json(content), kind)
        case _:
            yield Part("other", as_json(content), "data")


def _image(block: Any) -> str:
    match block:
        case {"source": {"media_type": str(kind), "data": str(data)}} | {
            "mimeType": str(kind),
            "data": str(data),
        }:
            url = f"data:{kind};base64,{data}"
        case {"image_url": str(url) | {"url": str(url)}}:
            pass
        case _:
            return ""
    return url if _RASTER.fullmatch(url) else ""


def _arguments(given: Any) -> str:
    try:
        parsed = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return spelled(given)
    return assignments(parsed) if isinstance(parsed, dict) else spelled(given)


def as_text(found: list[Part]) -> str:
    return "\n".join(map(_line, found))


def _line(part: Part) -> str:
    if part.kind == "call":
        return f"-> {part.name} {part.text}".rstrip()
    return part.text if part.kind == "text" else f"[{part.name or part.kind}] {part.text}".rstrip()
