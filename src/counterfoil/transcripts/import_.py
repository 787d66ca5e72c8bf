"""`import`: a file becomes a session, whole or not at all."""

import os
from dataclasses import dataclass
from pathlib import Path

from counterfoil.calls.state import calls_in
from counterfoil.context import open_session
from counterfoil.context.events import Said
from counterfoil.context.history.messages import History
from counterfoil.context.history.step_index import IndexedTimeline
from counterfoil.context.policy import Policy
from counterfoil.errors import CounterfoilError
from counterfoil.formats import format_named
from counterfoil.ledger import records
from counterfoil.ledger.events import Intent
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger
from counterfoil.transcripts import read, whole_log
from counterfoil.transcripts.log import Log, Omission, Omissions
from counterfoil.transcripts.sources import LogFile
from counterfoil.transcripts.sync import join_log
from counterfoil.transcripts.sync.cursors import Cursors, Synced, of_conversation
from counterfoil.transcripts.sync.follow import Follower
from counterfoil.transcripts.turns import Feeder, in_turns
from counterfoil.upkeep.events import Imported
from counterfoil.upkeep.hidden_sessions import Batch, new_batch, require_free
from counterfoil.upkeep.progress import Gauge, Progress, stage
from counterfoil.upkeep.user_files import File

_LONGEST_NAME = 200
_READ_PERCENT = 25  # about the share of the time that parsing takes


@dataclass(frozen=True, kw_only=True)
class ImportReport:
    """`source` is a host's name, or messages. `unknown_calls` were cut off, or have no result in the file."""

    session: str
    source: str
    format: str
    messages: int
    unknown_calls: int
    omissions: list[Omission]


def name_for(file: File, name: str | None) -> str:
    if name is not None:
        return name
    if not isinstance(file, str | os.PathLike):
        raise CounterfoilError(
            "bad_name", "The input has no file name to call the session by. Give it a name."
        )
    return (
        "".join(char if char.isprintable() else "_" for char in Path(file).stem[:_LONGEST_NAME]) or "imported"
    )


def import_file(
    ledger: Ledger, file: File, name: str, format: str | None, policy: Policy, progress: Progress | None
) -> ImportReport:
    if joined := _joined(ledger, file, name, format):
        return joined
    require_free(ledger, name)
    omissions = Omissions()
    log = read.read(file, format, ledger.limits, omissions, stage(progress, 0, _READ_PERCENT), name)
    progress = stage(progress, _READ_PERCENT, 100)
    with new_batch(ledger) as batch:
        if isinstance(log, Log):
            source, format = "messages", log.format
            _write_messages(batch, name, log, policy, omissions, progress)
        else:
            source, format = log.own.host, log.own.format
            _write_log(batch, name, log, policy, progress)
        own = batch.drafts[0]
        if not (messages := _count_messages(own.journal, format)):
            raise read.no_messages(file, omissions)
        unknown_calls = _count_unknown(own.inside, own.journal)
        with batch.showing():
            pass
    return ImportReport(
        session=name,
        source=source,
        format=format,
        messages=messages,
        unknown_calls=unknown_calls,
        omissions=omissions.listed(),
    )


def _write_messages(
    batch: Batch, name: str, log: Log, policy: Policy, omissions: Omissions, progress: Progress | None
) -> None:
    draft = batch.draft(name, open_session.opened(log.format, policy))
    turns = in_turns(log.items, format_named(log.format), draft.inside.limits.json_depth, omissions)
    gauge = Gauge(progress, lambda: sum(len(turn.items) for turn in turns))
    feeder = Feeder(draft.inside, draft.journal, log.format, policy, omissions)
    for turn in turns:
        feeder.feed(turn)
        gauge.advance(len(turn.items))
    feeder.flush()
    with draft.journal.write(synced=False) as writer:
        writer.append(Imported())


def _write_log(
    batch: Batch, name: str, log: read.HostsLog, policy: Policy, progress: Progress | None
) -> None:
    children = {
        f"{name}/{agent}": reader
        for agent, reader in log.agents.items()
        if reader.entries and agent.isprintable() and len(f"{name}/{agent}") <= _LONGEST_NAME
    }
    readers = {name: log.own} | children
    gauge = Gauge(progress, lambda: sum(len(reader.entries) for reader in readers.values()))
    for each, reader in readers.items():
        draft = batch.draft(each, open_session.opened(reader.format, policy, None if each == name else name))
        whole_log.write(draft.inside, draft.journal, reader, policy, gauge)
    gauge.finish()


def _joined(ledger: Ledger, file: File, name: str, format: str | None) -> ImportReport | None:
    """A conversation that hooks or `wrap` have recorded stays one session, as it does in a sync."""
    path = read.path_of(file)
    if path is None or path.suffix != ".jsonl" or not os.path.isfile(path):  # noqa: PTH113 (it never raises)
        return None
    try:
        source = LogFile(path, ledger.limits)
        identity = source.identify() if source.size_bytes <= ledger.limits.session_bytes else None
    except CounterfoilError:
        return None
    if identity is None or format not in (None, identity[0].format) or identity[1].agent:
        return None
    reader, conversation = identity[0], identity[1].conversation
    is_named_by_default = name == name_for(file, None)
    for session in dict.fromkeys([name, conversation] if is_named_by_default else [name]):
        if (
            session
            and session.isprintable()
            and (journal := _recorded(ledger, session, session == conversation))
        ):
            gains = Follower(ledger).follow(source, session)
            join_log(ledger, reader.host, path, session)
            format = open_session.resume(journal, None, None)[0].format
            return ImportReport(
                session=session,
                source=reader.host,
                format=format,
                messages=_count_messages(journal, format),
                unknown_calls=_count_unknown(ledger, journal),
                omissions=gains.omissions.listed(),
            )
    return None


def _recorded(ledger: Ledger, name: str, is_its_own_id: bool) -> Journal | None:
    """The session, if it has calls and no messages but those that this conversation's log has given it."""
    with ledger.db.read() as tx:
        if (row := ledger.named(tx, name)) is None or name == SPENT_KEYS:
            return None
        if records.any_of_kind(tx, row.id, Said.kind):
            synced = Cursors(ledger.tenant).get(tx, of_conversation(name), Synced)
            is_joinable = is_its_own_id and synced is not None
        else:
            is_joinable = is_its_own_id or records.any_of_kind(tx, row.id, Intent.kind)
    return ledger.journal(row.id, name) if is_joinable else None


def _count_messages(journal: Journal, format: str) -> int:
    timeline = IndexedTimeline(journal, format_named(format))
    return len(History(timeline, timeline.position, None)) - len(timeline.summaries)


def _count_unknown(ledger: Ledger, journal: Journal) -> int:
    with ledger.db.read() as tx:
        return len(calls_in(ledger, tx, journal.id, unended=True))
