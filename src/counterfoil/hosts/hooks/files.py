"""Fingerprints of the files that a host's tools read and edit, and who has changed them since."""

import os
import posixpath
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from counterfoil.calls import hosted
from counterfoil.calls.events import Backgrounded, PermissionAsked
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.hosts.base import Action
from counterfoil.hosts.hooks.sessions import Agent, HostCall, calls_at, clock_lead_ms
from counterfoil.hosts.known import HOSTS
from counterfoil.ledger import marks, records
from counterfoil.ledger.events import Outcome, StoredEvent
from counterfoil.upkeep.children import family
from counterfoil.values import digest
from counterfoil.workspace.attach import beside_any_mount
from counterfoil.workspace.events import SEEN, DriftAccepted, FileRead, FileWritten, TreeChanged
from counterfoil.workspace.mounts.paths import is_path
from counterfoil.workspace.mounts.storage import Fingerprint

_NEVER_STILL = ("/proc/", "/sys/")
_RACY_NS = 2 * 10**9  # a file that is younger may change again and keep its times
_TICK_MS = 10  # by which a file's times may lag the clock
_HOOK_MS = 1_000  # the most that is taken to lie between a command's end and its hook
_AT_ONCE = 64  # calls that may have begun while an earlier one ran
_MATCHES_NOTHING = Fingerprint("")


class Changed(NamedTuple):
    path: str
    position: int  # of the event with its fingerprint
    now: FileRead | None  # None if it is gone


def paths_of(agent: Agent, action: Action, directory: str | None = None) -> list[str]:
    given = (Path(directory or agent.directory, path) for path in action.files if is_path(path))
    return [path for path in map(os.path.realpath, given) if not path.startswith(_NEVER_STILL)]


def events_for(agent: Agent, action: Action, directory: str | None) -> list[StoredEvent]:
    """What a completed call tells of files. One that the agent has edited is as the agent knows it."""
    events: list[StoredEvent] = []
    for path in paths_of(agent, action, directory):
        if action.kind == "edit":
            events.append(FileWritten(path=path))
        if (found := _stat(path)) and found.st_size <= agent.ledger.limits.edit_file_bytes:
            events += filter(None, [_fingerprint(agent, path, found)])
    return events


def changed_by_others(agent: Agent) -> list[Changed]:
    """The files that are not as the agent last saw them. Those that it changed itself are brought up to date.

    A hash says whether a file changed. Its time says by whom: the agent, if one of its calls was running.
    So a command costs nothing for the files that were read, however many there are.
    """
    if not (changed := list(_changed(agent))):
        return []
    with agent.ledger.db.read() as tx:
        sessions = [journal.id for journal in family(agent.ledger, tx, agent.ledger.get(agent.conversation))]
        own = [each for each in changed if _is_own(agent, tx, sessions, each)]
    if own:
        with agent.journal.write(synced=False) as writer:
            for path, position, now in own:
                if marks.position(writer.tx, agent.journal.id, SEEN, path) == position:
                    for event in filter(None, (FileWritten(path=path), now)):
                        writer.append(event)
    return sorted(set(changed) - set(own), key=lambda each: each.path)


def _changed(agent: Agent) -> Iterator[Changed]:
    with agent.ledger.db.read() as tx:
        seen = marks.every(tx, agent.journal.id, SEEN)
    updated = {
        (position, digest(path)): FileRead(path=path, sha256=sha256)
        for position, event in {record.position: record.event for _, record in seen}.items()
        for path, sha256 in _new_hashes(event).items()
    }
    for name, (position, _, event) in seen:
        read = updated.get((position, name), event)
        if not isinstance(read, FileRead) or read.sha256 is None:
            continue
        found = _stat(read.path)
        if found and read.token == _token(found):
            continue
        now = _fingerprint(agent, read.path, found) if found else None
        if now is None or now.sha256 != read.sha256:
            yield Changed(read.path, position, now)


def _new_hashes(event: StoredEvent) -> dict[str, str | None]:
    if isinstance(event, TreeChanged):
        return {file.path: file.after for file in event.files}
    return event.sha256 if isinstance(event, DriftAccepted) else {}


def _stat(path: str) -> os.stat_result | None:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := os.lstat(path)).st_mode):
            return found
    return None


def _token(found: os.stat_result) -> str:
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _fingerprint(agent: Agent, path: str, found: os.stat_result) -> FileRead | None:
    """Through a mount, which never opens one of the store's own files."""
    token = _token(found) if time.time_ns() - found.st_ctime_ns > _RACY_NS else None
    with suppress(OSError, CounterfoilError):
        if table := beside_any_mount(agent.ledger, posixpath.dirname(path)):
            place = table.place(path)
            for _, now in table.mounts[place.prefix].differences({place.inside: _MATCHES_NOTHING}):
                return now and FileRead(path=path, sha256=now.sha256, token=token)
    return None


def _is_own(agent: Agent, tx: Transaction, sessions: list[int], change: Changed) -> bool:
    changed_ms = _changed_ms(change.path)
    at_ms = changed_ms + clock_lead_ms(tx)
    sql = """
        SELECT ref, session FROM (
            SELECT * FROM calls WHERE session = ? AND ref < ? ORDER BY ref DESC LIMIT ?) latest
        WHERE effect = 'write'
            AND (state = 'running' OR state IN ('completed', 'failed') AND updated_ms >= ?)"""
    limit = hosted.ref_after(changed_ms + _TICK_MS)
    places = [row for id in sessions for row in tx.all(sql, id, limit, _AT_ONCE, at_ms)]
    calls = calls_at(agent.ledger, tx, places)
    makers = {call.ref for call in calls if _could_have_made(agent, tx, call, change, at_ms)}
    return bool(makers) and not _is_anothers_edit(agent, tx, change, at_ms, limit, makers)


def _is_anothers_edit(
    agent: Agent, tx: Transaction, change: Changed, at_ms: int, limit: str, own: set[str]
) -> bool:
    """An agent in another conversation may edit a file while this one's tests run."""
    sql = """SELECT ref, session FROM (SELECT * FROM calls WHERE ref < ? ORDER BY ref DESC LIMIT ?) latest
        WHERE effect = 'write' AND state = 'completed' AND updated_ms >= ?"""
    places = [row for row in tx.all(sql, limit, _AT_ONCE, at_ms) if row[0] not in own]
    return any(
        action.kind == "edit" and _edits(action, change.path) and not agent.is_in_conversation(call)
        for call in calls_at(agent.ledger, tx, places)
        for action in (host.action(call.intent.tool, call.intent.arguments) for host in HOSTS.values())
    )


def _changed_ms(path: str) -> int:
    """For a file that is gone, the last change of the nearest directory that is not."""
    for each in (Path(path), *Path(path).parents):
        with suppress(OSError):
            return each.lstat().st_ctime_ns // 1_000_000
    return 0


def _could_have_made(agent: Agent, tx: Transaction, call: HostCall, change: Changed, at_ms: int) -> bool:
    action, began_ms = agent.action(call), call.began_ms
    if call.row.settled_by or (action.kind == "edit" and change.now and not _edits(action, change.path)):
        return False
    if marks.position(tx, call.journal.id, Backgrounded.kind, call.ref):
        # It may run for hours, and the person works on meanwhile.
        return at_ms >= began_ms - _TICK_MS and _names(action, change.path)
    if call.row.outcome is None:
        return hosted.is_alive(call.intent.process) and at_ms >= began_ms - _TICK_MS
    outcome = records.at(tx, call.journal.id, call.row.outcome).event
    ran_ms = outcome.ran_ms if isinstance(outcome, Outcome) else None
    has_waited = marks.position(tx, call.journal.id, PermissionAsked.kind, call.ref)
    if ran_ms is None and has_waited and not _names(action, change.path):
        ran_ms = 0  # nothing says when the wait ended, and a needless notice costs less than a missing one
    if ran_ms is not None:  # the person may edit at a prompt
        began_ms = max(began_ms, call.row.updated_ms - ran_ms - _HOOK_MS)
    return at_ms >= began_ms - _TICK_MS


def _names(action: Action, path: str) -> bool:
    return _edits(action, path) or Path(path).name in str(action.identity)


def _edits(action: Action, path: str) -> bool:
    return any(Path(file).name == Path(path).name for file in action.files)
