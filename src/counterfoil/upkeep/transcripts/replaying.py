"""`replay`: what a transcript would have cost under each policy. Real sessions do it, in a scratch store."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from counterfoil.artifacts.vault import Vault
from counterfoil.context import opening
from counterfoil.context.formats import format_named
from counterfoil.context.formats.base import as_dict
from counterfoil.context.policy import Policy
from counterfoil.context.steps import Step
from counterfoil.db import Transaction
from counterfoil.db.sqlite import SQLite
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import Ledger
from counterfoil.limits import Limits
from counterfoil.upkeep import user_files
from counterfoil.upkeep.transcripts import messages, reading
from counterfoil.upkeep.transcripts.feeding import Feeder
from counterfoil.upkeep.transcripts.log import Item, Log
from counterfoil.upkeep.transcripts.omissions import Omission, Omissions
from counterfoil.upkeep.transcripts.pairing import Turn, in_turns
from counterfoil.upkeep.user_files import File

_EVERYTHING = 2**62


@dataclass(frozen=True, kw_only=True)
class Replay:
    """One policy's bill, with a token of plain input as 1. `steps` are the requests, in order.

    `ratio` compares `cost` with sending everything whole at the same prices. It says nothing of task success.
    """

    policy: str
    cost: float
    ratio: float
    steps: list[Step]
    omissions: list[Omission]  # as an import would report them


def replay(
    transcript: File | Sequence[Any], policies: Mapping[str, Policy], *, format: str | None = None
) -> list[Replay]:
    """Price a file that `import` reads, or a list of messages, under each of the named policies."""
    if not isinstance(policies, Mapping) or not all(isinstance(each, Policy) for each in policies.values()):
        raise CounterfoilError("bad_policy", 'Give policies by name, such as {"default": Policy()}.')
    limits, omissions = Limits(), Omissions()
    if isinstance(transcript, list | tuple):
        records = enumerate((as_dict(message, limits.json_depth) for message in transcript), 1)
        log = messages.read(records, omissions, format)
    else:
        log = reading.read(transcript, format, limits, omissions)  # type: ignore[arg-type]
    runs = [
        in_turns(items, format_named(log.format), limits.json_depth, omissions) for items in _contexts(log)
    ]
    if not any(turn.reply for turns in runs for turn in turns):
        raise CounterfoilError(
            "bad_transcript",
            f"{user_files.called(transcript)} holds no reply of a model's ({omissions.first_few()}), "
            f"so there is no request to price. {reading.WHAT_TO_GIVE}",
        )
    played: list[tuple[Policy, list[Step]]] = []

    def steps_under(policy: Policy) -> list[Step]:
        if not any(policy == known for known, _ in played):
            played.append((policy, _played(runs, log.format, policy, limits)))
        return next(steps for known, steps in played if known == policy)

    replays = []
    for name, policy in policies.items():
        whole = Policy(prune=False, inline_chars=_EVERYTHING)
        whole = replace(whole, cache_read=policy.cache_read, cache_write=policy.cache_write)
        steps = list(_beside(steps_under(policy), steps_under(whole)))
        cost, unpruned = steps[-1].total_cost, steps[-1].total_unpruned_cost
        ratio = cost / unpruned if unpruned else 1.0
        replays.append(Replay(policy=name, cost=cost, ratio=ratio, steps=steps, omissions=omissions.listed()))
    return replays


def _beside(steps: list[Step], whole: list[Step]) -> Iterator[Step]:
    """The steps, set against those in which even the largest results are sent whole."""
    total = total_whole = 0.0
    for step, base in zip(steps, whole, strict=True):
        total, total_whole = total + step.cost, total_whole + base.cost
        yield step._replace(
            unpruned_tokens=base.tokens,
            unpruned_cost=base.cost,
            total_cost=total,
            total_unpruned_cost=total_whole,
        )


def _contexts(log: Log) -> Iterator[list[Item]]:
    """The agent's context starts anew at each compaction. Times and usage belong to another policy."""
    for start, end in pairwise(sorted({0, *log.restarts, len(log.items)})):
        items = log.restarts.get(start, []) + log.items[start:end]
        yield [Item(line, {k: v for k, v in message.items() if k != "usage"}) for line, message, _ in items]


class _Scratch(SQLite):
    """Nothing in it is worth a sync."""

    def write(self, *, synced: bool = True) -> AbstractContextManager[Transaction]:  # type: ignore[override]
        return super().write(synced=False)


def _played(runs: list[list[Turn]], format: str, policy: Policy, limits: Limits) -> list[Step]:
    steps: list[Step] = []
    with (
        tempfile.TemporaryDirectory(prefix="counterfoil-") as scratch,
        closing(_Scratch(Path(scratch), limits)) as db,
    ):
        ledger = Ledger(Vault(db), "replay", limits)
        for number, turns in enumerate(runs):
            journal = opening.find_or_create(ledger, str(number), format, policy)
            feeder = Feeder(ledger, journal, format, policy, Omissions())
            for turn in turns:
                if turn.reply:
                    feeder.flush()
                    feeder.transcript.committed()
                feeder.feed(turn)
            feeder.flush()
            steps += feeder.transcript.steps()
    return steps
