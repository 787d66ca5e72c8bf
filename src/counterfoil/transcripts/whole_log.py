"""A host's log that will not grow, as the whole of a new session."""

from collections import Counter
from contextlib import ExitStack

from counterfoil.context.history import step_index
from counterfoil.context.policy import Policy
from counterfoil.context.run_calls import SessionCalls
from counterfoil.formats import FORMATS
from counterfoil.formats.base import Format
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.transcripts.log import HALF_A_CALL, Omissions
from counterfoil.transcripts.readers.base import Reader
from counterfoil.transcripts.readers.entries import (
    Compaction,
    Ending,
    Entry,
    Prompt,
    Reply,
    calls_in,
    combined,
)
from counterfoil.transcripts.sync.append import Appender
from counterfoil.transcripts.sync.labels import label
from counterfoil.transcripts.sync.outputs import LONGEST_INLINE_CHARS, LoggedOutputs, tools_by_id
from counterfoil.transcripts.sync.recorded import Recorded, Unmatched
from counterfoil.upkeep.progress import Gauge

_BATCH = 200


def write(ledger: Ledger, journal: Journal, reader: Reader, policy: Policy, gauge: Gauge) -> None:
    """Results are shown as the host showed them, unless the policy has a limit of its own."""
    format, make = FORMATS[reader.format], SessionCalls(ledger, journal, policy).request
    inline_chars = LONGEST_INLINE_CHARS if policy.inline_chars == Policy.inline_chars else policy.inline_chars
    entries = _in_order(combined(_paired(reader.entries, format, reader.omissions)), format)
    unmatched: Unmatched | None = None
    for start in range(0, len(entries), _BATCH):
        batch = entries[start : start + _BATCH]
        with ExitStack() as drafts:
            outputs = LoggedOutputs(ledger.catalog, journal.name, inline_chars, reader.omissions, drafts)
            outputs.take_in(batch, tools_by_id(batch, reader.format))
            with journal.write(synced=False) as writer:
                recorded = Recorded(writer.tx, journal.id, writer.head, unmatched)
                appender = Appender(
                    ledger, writer, reader.format, type(reader), outputs, [recorded], reader.omissions, make
                )
                appender.append(batch)
                if start + _BATCH >= len(entries):
                    appender.close()
                    label(writer, reader, entries)
                unmatched = recorded.stored(writer.head, 0)
        gauge.advance(len(batch))
    with journal.write(synced=False) as writer:
        step_index.rebuild(writer.tx, journal.id, writer.head)


def _paired(entries: list[Entry], format: Format, omissions: Omissions) -> list[Entry]:
    """A provider refuses a call to one of its own tools without the output, and the reverse."""
    calls = [
        format.provider_call(each.message) if isinstance(each, Prompt | Reply) else None for each in entries
    ]
    present, kept = set(calls), []
    for entry, call in zip(entries, calls, strict=True):
        if call and call.other not in present:
            omissions.note(entry.line, HALF_A_CALL)
        else:
            kept.append(entry)
    return kept


def _in_order(entries: list[Entry], format: Format) -> list[Entry]:
    """A result that comes after a later reply goes back behind its call."""
    turns: list[list[Entry]] = [[]]
    asked_in: dict[str, list[Entry]] = {}
    owed: Counter[str] = Counter()
    for entry in entries:
        has_answers = bool(turns[-1]) and not isinstance(turns[-1][-1], Reply)
        if isinstance(entry, Compaction) or (
            isinstance(entry, Reply) and (format.groups_results or has_answers)
        ):
            turns.append([])
        for id, _, _ in calls_in(entry, format, 0) if isinstance(entry, Reply) else ():
            asked_in[id] = turns[-1]
            owed[id] += 1
        if isinstance(entry, Ending) and entry.is_told and owed[entry.id]:
            owed[entry.id] -= 1
            asked_in[entry.id].append(entry)
        else:
            turns[-1].append(entry)
    return [entry for turn in turns for entry in turn]
