"""Which MCP servers a host starts, and which of their tools its owner lets the model call.

Each host's file reads its own settings with these. What cannot be read, or is not as expected, says nothing.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

Settings = dict[str, Any]


@dataclass(frozen=True)
class ToolRules:
    servers: dict[str, list[str]] = field(default_factory=dict)  # each one's command
    allows: Callable[[str, str], bool | None] = lambda server, tool: None  # None if no rule fits
    asks: bool = True  # or else it refuses what no rule allows

    def may_call(self, server: str, tool: str, *, beside: tuple[str, str]) -> bool:
        """`beside` was allowed. If no rule here did that, then something unseen may allow this too."""
        verdict = self.allows(server, tool)
        return (self.asks or self.allows(*beside) is not True) if verdict is None else verdict


def read(here: Path, *sources: Path | str) -> list[Settings]:
    """Each is a file, or JSON on a command line."""
    import tomllib

    from counterfoil.hosts.setup.json_text import JsonText

    layers: list[Settings] = []
    for source in map(str, sources):
        value = None
        with suppress(OSError, ValueError, RecursionError):
            text = source if source.startswith("{") else (here / source).read_text("utf-8-sig")
            value = tomllib.loads(text) if source.endswith(".toml") else JsonText(text).value
        layers.append(value if isinstance(value, dict) else {})
    return layers


def merged(layers: Iterable[Settings], name: str) -> dict[str, Settings]:
    """The servers' entries under `name`. A later layer's settings win."""
    servers: dict[str, Settings] = {}
    for entries in (layer.get(name) for layer in layers):
        for server, entry in entries.items() if isinstance(entries, dict) else ():
            servers[server] = servers.get(server, {}) | (entry if isinstance(entry, dict) else {})
    return servers


def entry_of(servers: dict[str, Settings], server: str) -> Settings:
    """A tool's name has its server's with the signs respelled."""
    plain = {re.sub(r"\W", "_", name): entry for name, entry in servers.items()}
    return plain.get(re.sub(r"\W", "_", server), {})


def commands(servers: dict[str, Settings]) -> dict[str, list[str]]:
    return {
        name: texts(entry.get("command")) + texts(entry.get("args"))
        for name, entry in servers.items()
        if entry.get("enabled") is not False
    }


def listed(entry: Settings, tool: str, only: str, never: str) -> bool | None:
    is_left_out = tool in texts(entry.get(never)) or (only in entry and tool not in texts(entry[only]))
    return False if is_left_out else None


def texts(value: object) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def fits(names: Iterable[str], patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
