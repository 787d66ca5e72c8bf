"""What the end of a host's log says of its latest calls. It costs no more for a long log than for a short."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.formats import FORMATS
from counterfoil.limits import MIB, Limits
from counterfoil.transcripts.log import Omissions
from counterfoil.transcripts.places import own_log
from counterfoil.transcripts.readers import opencode_storage
from counterfoil.transcripts.readers.base import About, Reader, Record
from counterfoil.transcripts.readers.entries import Ending as Ending
from counterfoil.transcripts.readers.entries import Entry, Prompt, Reply, Started, calls_in
from counterfoil.transcripts.readers.known import READERS
from counterfoil.transcripts.readers.opencode import with_ends_marked
from counterfoil.transcripts.sources import moments_in, parsed_slowly

_WINDOWS = (MIB // 4, MIB, 4 * MIB, 32 * MIB)
_MARGIN_BYTES = 64 * 1024  # before a call's id, for the script that made it
_MESSAGES = 40


@dataclass
class LoggedCall:
    """`is_delivered` says whether the model got its result, and is None while that is still open."""

    id: str
    tool: str
    arguments: dict[str, Any]
    at_ms: int | None
    ending: Ending | None = None
    is_delivered: bool | None = None


def script_ending(log: Path, at_ms: int, *, agent: str | None = None) -> Ending | None:
    """How the Codex script ended that was running then. Its calls that were denied leave no other trace."""
    calls = recent_calls("codex", log, "", agent=agent, since_ms=at_ms)
    scripts = [call for call in calls if call.tool in READERS["codex"].scripts]
    begun = [call for call in scripts if (call.at_ms or 0) <= at_ms]
    ended = [call.ending for call in begun if not call.ending or (call.ending.at_ms or at_ms) >= at_ms]
    if not ended or any(ending and ending.is_background for ending in ended):  # it was left running
        later = [call.ending for call in scripts[len(begun) :] if call.tool.endswith("wait")]
        ended = [ending for ending in later if not (ending and ending.is_background)][:1] if begun else []
    if not ended or None in ended:
        return None
    return max(
        filter(None, ended), key=lambda ending: (ending.status == "unknown", ending.status != "completed")
    )


def recent_calls(
    host: str,
    log: Path,
    conversation: str,
    ids: Collection[str] = (),
    *,
    agent: str | None = None,
    since_ms: int = 0,
    margin_bytes: int = _MARGIN_BYTES,
) -> list[LoggedCall]:
    """Oldest first, from as far back as `ids` or `since_ms`, whichever is later. A missing log has none.

    With no margin it is quicker, and cannot tell whether a script's results were delivered.
    """
    try:
        log = own_log(host, log, conversation, agent)
        reader = READERS[host](About(conversation, agent=""), log, Omissions())
        for record in (
            _last_messages(log, agent or conversation, ids)
            if host == "opencode"
            else _last_lines(log, ids, since_ms, margin_bytes)
        ):
            reader.take(0, record)
    except (OSError, CounterfoilError):
        return []
    reader.finish()
    return _calls(reader.entries, reader)


def _last_lines(log: Path, ids: Collection[str], since_ms: int, margin_bytes: int) -> Iterator[Record]:
    wanted = [id.encode("utf-8", "replace") for id in ids]
    with log.open("rb") as file:
        size_bytes = os.fstat(file.fileno()).st_size
        for window in _WINDOWS:
            start = file.seek(max(size_bytes - window, 0))
            data = file.read(window)
            data = data.partition(b"\n")[2] if start else data
            places = [data.find(id) for id in wanted]
            has_all = min(places) >= margin_bytes if wanted else len(data) > window // 2 and not since_ms
            if not start or has_all or min(moments_in(data[:_MARGIN_BYTES]), default=since_ms) < since_ms:
                break
    if wanted:
        line = data.rfind(b"\n", 0, min((at for at in places if at >= 0), default=len(data)))
        data = data[data.rfind(b"\n", 0, max(line + 1 - margin_bytes, 0)) + 1 :]
    for each in filter(None, data.split(b"\n")):
        try:
            yield msgspec.json.decode(each, type=dict)
        except (ValueError, RecursionError):
            yield from parsed_slowly(each, 0, Omissions())


def _last_messages(log: Path, conversation: str, ids: Collection[str]) -> list[Record]:
    messages: list[Record] = []
    missing = set(ids)
    with opencode_storage.opened(log) as storages:
        for storage in storages:
            for info in storage.latest(conversation, _MESSAGES * (10 if ids else 1)):
                messages.append({"info": info, "parts": storage.parts(info)})
                missing -= {str(part.get("callID")) for part in messages[-1]["parts"]}
                if ids and not missing:
                    break
            if messages:
                break
    return with_ends_marked(messages[::-1])


def _calls(entries: Iterable[Entry], reader: Reader) -> list[LoggedCall]:
    calls: dict[str, LoggedCall] = {}
    scripts: set[str] = set()  # those that are running
    inner: list[LoggedCall] = []  # their calls, whose results reach the model only if they end well
    for entry in entries:
        for id, tool, arguments in calls_in(entry, FORMATS[reader.format], Limits.json_depth):
            calls.setdefault(id, LoggedCall(id, tool, arguments, entry.at_ms))
            if isinstance(entry, Reply) and tool in reader.scripts:
                scripts.add(id)
            elif isinstance(entry, Started) and reader.scripts:
                inner.append(calls[id])
        if isinstance(entry, Prompt) and entry.title and (scripts or inner):  # their turn was cut off
            scripts.clear()
            _decide(inner, is_delivered=False)
        if not isinstance(entry, Ending):
            continue
        call = calls.setdefault(entry.id, LoggedCall(entry.id, "", {}, entry.at_ms))
        _end(call, entry)
        if entry.id in scripts and entry.is_told:
            scripts.discard(entry.id)
            if not entry.is_background and (entry.status != "completed" or not scripts):
                _decide(inner, is_delivered=entry.status == "completed")
    for call in calls.values():
        if call.ending:
            call.ending.is_delivered = call.is_delivered
    return list(calls.values())


def _end(call: LoggedCall, ending: Ending) -> None:
    """The host's own note of how a call ended outweighs the words that the model was given."""
    note = call.ending if call.ending and not call.ending.is_told else None
    if ending.is_told:
        call.is_delivered = ending.status != "unknown" and not ending.is_background
    elif call.ending and not call.ending.is_background:
        return
    elif call.ending:
        call.is_delivered = True
    if note and ending.is_told and (ending.is_background or ending.status == "unknown"):
        return
    if note:
        ending.status, ending.exit_code = note.status, note.exit_code
    call.ending = ending


def _decide(inner: list[LoggedCall], *, is_delivered: bool) -> None:
    while inner:
        inner.pop().is_delivered = is_delivered
