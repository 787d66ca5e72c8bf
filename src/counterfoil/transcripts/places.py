"""Where the hosts keep their logs."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits
from counterfoil.transcripts.readers import opencode_storage
from counterfoil.transcripts.readers.base import About
from counterfoil.transcripts.sources import LogFile, is_opencodes, opencode_sessions

Environ = Mapping[str, str]

# These hold no conversation, and can be very large.
_NEVER_ENTERED = {"tool-results", "tool-outputs", "tool-output", "memory", "snapshot", "node_modules", ".git"}
_NOT_CONVERSATIONS = {"history.jsonl", "session_index.jsonl", "journal.jsonl"}
_LOOKED_AT = 50


def _home(environ: Environ) -> Path:
    return Path(environ.get("HOME") or Path.home())


def _under(environ: Environ, variable: str, default: str) -> Path:
    return Path(environ.get(variable) or _home(environ) / default)


def opencode_database(environ: Environ = os.environ) -> Path:
    return (
        _under(environ, "XDG_DATA_HOME", ".local/share")
        / "opencode"
        / (environ.get("OPENCODE_DB") or "opencode.db")
    )


def usual(host: str, environ: Environ = os.environ) -> list[Path]:
    """The directories and databases that exist."""
    if host == "claude-code":
        homes = [
            _under(environ, "CLAUDE_CONFIG_DIR", ".claude"),
            _under(environ, "XDG_CONFIG_HOME", ".config") / "claude",  # where some releases of 2025 kept them
        ]
        places = [home / "projects" for home in homes]
    elif host == "codex":
        places = [
            _under(environ, "CODEX_HOME", ".codex") / name for name in ("sessions", "archived_sessions")
        ]
    elif host == "gemini":
        places = sorted(_under(environ, "GEMINI_CLI_HOME", "").glob(".gemini/tmp/*/chats"))
    else:
        data = _under(environ, "XDG_DATA_HOME", ".local/share") / "opencode"
        places = [opencode_database(environ), *sorted(data.glob("opencode*.db")), data / "storage"]
    return [place for place in dict.fromkeys(places) if os.path.lexists(place)]


def logs_in(place: Path, unreadable: list[OSError] | None = None) -> Iterator[Path]:
    """The files under a directory that are named like logs, or the file itself. Sub-agents' come last."""
    if not place.is_dir() or is_opencodes(place):
        yield place
        return
    try:
        with os.scandir(place) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        if unreadable is not None:
            unreadable.append(error)
        return
    yield from (Path(entry.path) for entry in entries if _is_named_like_a_log(entry.name) and entry.is_file())
    for entry in entries:
        if entry.is_dir() and entry.name not in _NEVER_ENTERED and not _leads_back(entry):
            yield from logs_in(Path(entry.path), unreadable)


def _leads_back(entry: os.DirEntry[str]) -> bool:
    """People link one project's directory to another's, so links are followed, but not in a circle."""
    if not entry.is_symlink():
        return False
    target = os.path.realpath(entry)
    return any(Path(os.path.realpath(each)).is_relative_to(target) for each in Path(entry).parents)


def _is_named_like_a_log(name: str) -> bool:
    if name.endswith((".jsonl", ".jsonl.zst")):
        return name not in _NOT_CONVERSATIONS and not name.startswith("._")
    return (name.startswith(("session-", "rollout-")) and name.endswith(".json")) or (
        name.startswith("opencode") and name.endswith(".db")
    )


def own_log(host: str, named: Path, conversation: str, agent: str | None = None) -> Path:
    """The log of a conversation or of its sub-agent, given the one that a hook has named."""
    if host == "gemini" and not named.exists():  # after a resume it names a file that it has removed
        pattern = f"session-*-{glob.escape(Path(conversation).name[:8])}.jsonl"
        named = max(named.parent.glob(pattern), key=_changed, default=named)
    if agent is None or host == "opencode" or agent in named.name:
        return named
    if host == "codex":
        return _rollout_near(named, agent) or named.with_name(f"{Path(agent).name}.jsonl")
    found = (log for log in logs_of_agents(host, named, conversation) if log.stem.endswith(agent))
    return next(found, named.with_name(f"{Path(agent).name}.jsonl"))


def _rollout_near(log: Path, thread: str) -> Path | None:
    pattern = f"rollout-*-{glob.escape(Path(thread).name)}*.jsonl"
    everywhere = (each for root in log.parents[3:4] for each in root.glob(f"*/*/*/{pattern}"))
    return next(log.parent.glob(pattern), None) or next(everywhere, None)


def logs_of_agents(host: str, log: Path, conversation: str, named: Iterable[str] = ()) -> list[Path]:
    """Codex's lie among all the others, so only those are found that the log has `named`."""
    if host == "codex":
        return [found for thread in sorted(named) if (found := _rollout_near(log, thread))]
    beside = {
        "claude-code": log.with_suffix("") / "subagents",
        "gemini": log.parent / Path(conversation).name,
    }
    return list(logs_in(beside[host])) if host in beside and beside[host].is_dir() else []


def parents_log(log: Path) -> Path | None:
    """For one of Claude Code's sub-agents, which can work in another directory than their parent."""
    parent = next((each.parent for each in log.parents[:3] if each.name == "subagents"), None)
    return parent.with_name(f"{parent.name}.jsonl") if parent and parent.name else None


def log_of(host: str, conversation: str, environ: Environ = os.environ) -> Path | None:
    if host == "opencode":
        return next(iter(usual(host, environ)), None)
    id = glob.escape(Path(conversation).name)
    pattern = {
        "claude-code": f"*/{id}.jsonl",
        "codex": f"**/rollout-*-{id}*.jsonl",
        "gemini": f"session-*-{glob.escape(Path(conversation).name[:8])}.json*",
    }[host]
    return max(
        (path for place in usual(host, environ) for path in place.glob(pattern)), key=_changed, default=None
    )


def newest_with_agents(
    host: str, directory: str | os.PathLike[str], environ: Environ = os.environ
) -> Iterator[tuple[str, str | None, Path]]:
    """The latest conversations and sub-agents that started in a directory. Logs are opened as it goes."""
    here = os.path.realpath(directory)
    logs = sorted(
        (log for place in usual(host, environ) for log in logs_in(place)), key=_changed, reverse=True
    )
    for log in logs[:_LOOKED_AT]:
        for conversation, agent, start, _ in _whose(log):
            if conversation and start and "\0" not in start and os.path.realpath(start) == here:
                yield conversation, agent, log


def _whose(log: Path) -> list[About]:
    try:
        if not is_opencodes(log):
            return [identity[1]] if (identity := LogFile(log, Limits()).identify()) else []
        with opencode_storage.opened(log) as storages:
            sessions = opencode_sessions(log, storages)
            return [each.about for each in sorted(sessions, key=lambda each: -each.updated_ms)]
    except (CounterfoilError, OSError):
        return []


def _changed(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
