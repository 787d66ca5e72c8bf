"""`import`: a file becomes a session, whole or not at all."""

import os
from dataclasses import dataclass
from pathlib import Path

from counterfoil.context import opening
from counterfoil.context.formats import format_named
from counterfoil.context.policy import Policy
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep.building import building, require_free
from counterfoil.upkeep.progress import Gauge, Progress, stage
from counterfoil.upkeep.transcripts import reading
from counterfoil.upkeep.transcripts.feeding import Feeder
from counterfoil.upkeep.transcripts.omissions import Omission, Omissions
from counterfoil.upkeep.transcripts.pairing import in_turns
from counterfoil.upkeep.user_files import File

_READ_PERCENT = 25  # about the share of the time that parsing takes


@dataclass(frozen=True, kw_only=True)
class ImportReport:
    """`source` is claude-code, codex or messages. `unknown_calls` have no result in the file."""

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
    return "".join(char if char.isprintable() else "_" for char in Path(file).stem[:200]) or "imported"


def import_file(
    ledger: Ledger, file: File, name: str, format: str | None, policy: Policy, progress: Progress | None
) -> ImportReport:
    require_free(ledger, name)
    omissions = Omissions()
    log = reading.read(file, format, ledger.limits, omissions, stage(progress, 0, _READ_PERCENT))
    turns = in_turns(log.items, format_named(log.format), ledger.limits.json_depth, omissions)
    if not any(turn.items for turn in turns):
        raise reading.no_messages(file, omissions)
    gauge = Gauge(stage(progress, _READ_PERCENT, 100), lambda: sum(len(turn.items) for turn in turns))
    with building(ledger) as yard:
        site = yard.site(name, opening.opened(log.format, policy))
        feeder = Feeder(site.inside, site.journal, log.format, policy, omissions)
        for turn in turns:
            feeder.feed(turn)
            gauge.advance(len(turn.items))
        feeder.flush()
        messages = len(feeder.transcript.history(None, whole=False))
        with yard.showing():
            pass
    return ImportReport(
        session=name,
        source=log.source,
        format=log.format,
        messages=messages,
        unknown_calls=feeder.unknown_calls,
        omissions=omissions.listed(),
    )
