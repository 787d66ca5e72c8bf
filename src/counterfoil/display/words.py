"""Values as short, harmless text."""

import re
from typing import Any
from unicodedata import category

# Control characters but tab and line feed, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
HANDLE = re.compile(r"\bcf_[a-z0-9]{13,}\b")
CACHE_MISSES = {  # by cause
    "pause": "after a pause",
    "compaction": "after a compaction",
    "model": "on a change of model",
    "pruning": "after pruning",
    "other": "of no known cause",
}


def harmless(text: str) -> str:
    """The text with each character that could drive a terminal or fool a reader spelled out, as `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def visible(text: str) -> str:
    """As `harmless`, with the characters that show as nothing too, for someone who answers for each."""
    return "".join(ascii(each)[1:-1] if category(each) == "Cf" else each for each in harmless(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def gist(text: str, max_chars: int) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: 4 * max_chars].split())
    return line if len(line) <= max_chars and len(text) <= 4 * max_chars else f"{line[: max_chars - 1]}…"


def as_json(value: Any, indent: int | None = None) -> str:
    import json  # not above, since every command loads this module before it starts

    from counterfoil.values import strict

    try:
        return json.dumps(strict(value), ensure_ascii=False, indent=indent)
    except (ValueError, RecursionError):  # too long a number, or too deep a list
        return "[too large to show]"


def spelled(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def assignments(fields: dict[str, Any]) -> str:
    return "  ".join(f"{name}={as_json(value)}" for name, value in fields.items())


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s"
