"""What the owner of a gateway has chosen."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeVar

Effect = Literal["read", "idempotent", "write"]

_Value = TypeVar("_Value")
_LAUNCHERS = re.compile(r"npx|bunx?|node|deno|uvx?|pipx|python[\d.]*|run|-y|--yes|-m")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each mapping is keyed by a tool's name or a glob."""

    server: str
    session: str | None = None
    effects: Mapping[str, Effect] = field(default_factory=dict)
    identities: Mapping[str, Sequence[str]] = field(default_factory=dict)
    inline_chars: Mapping[str, int] = field(default_factory=dict)
    once: Mapping[str, bool] = field(default_factory=dict)
    approvals: Mapping[str, bool] = field(default_factory=dict)
    reads: Mapping[str, Sequence[str]] = field(default_factory=dict)
    writes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    watched: Mapping[str, str] = field(default_factory=dict)
    own_handles: bool = False
    offers_recall: bool = True  # and `resolve_call`
    is_remote: bool = False  # its clients come over a network
    is_traced: bool = False
    reach: str = field(default_factory=os.getcwd)  # holds cross between gateways for which this is the same


def chosen(by_pattern: Mapping[str, _Value], tool: str) -> _Value | None:
    """A tool's own name wins, and then the longest glob that fits."""
    if not by_pattern or tool in by_pattern:
        return by_pattern.get(tool)
    fitting = [pattern for pattern in by_pattern if fnmatchcase(tool, pattern)]
    return by_pattern[max(fitting, key=len)] if fitting else None


def misfits(settings: Settings, input_schemas: Mapping[str, Any]) -> Iterator[str]:
    """What the flags name and the server does not have. A typo would quietly take a protection away."""
    by_argument = {"--identity": settings.identities, "--reads": settings.reads, "--writes": settings.writes}
    by_tool: dict[str, Mapping[str, object]] = {
        "--effect": settings.effects,
        "--once": settings.once,
        "--approval": settings.approvals,
        "--watch": settings.watched,
    }
    for flag, by_pattern in (by_tool | by_argument).items():
        for pattern in by_pattern:
            schemas = [
                schema
                for tool, schema in input_schemas.items()
                if tool == pattern or fnmatchcase(tool, pattern)
            ]
            if not schemas:
                yield f"{flag} {pattern} fits none of the server's tools."
            declared = [schema.get("properties") for schema in schemas if isinstance(schema, dict)]
            known = {name for names in declared if isinstance(names, dict) for name in names}
            for name in by_argument.get(flag, {}).get(pattern, ()):
                if known and name not in known:
                    yield f"{flag} {pattern} names the argument {name!r}, which that tool does not take."


def command_name(command: Sequence[str]) -> str:
    """The program's name and a digest of the whole command.

    What a server calls itself would not do: two copies of it may serve different databases. Nor would the
    command itself, which may hold a password.
    """
    names = (word.rpartition("/")[2] for word in command)
    program = next((name for name in names if not _LAUNCHERS.fullmatch(name)), "")
    label = found[0] if (found := re.match(r"\w[\w-]{0,39}", program)) else "server"
    return _with_digest(label, "\0".join(command))


def url_name(url: str) -> str:
    host = re.split("[/?#]", url)[2].rpartition("@")[2]
    return _with_digest(re.sub(r"[^\w.]+", "-", host)[:60], url)


def _with_digest(label: str, whole: str) -> str:
    return f"{label}-{hashlib.sha256(os.fsencode(whole)).hexdigest()[:8]}"
