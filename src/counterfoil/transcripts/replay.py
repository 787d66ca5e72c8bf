"""`replay`: what a transcript would have cost under each policy. Real sessions do it, in a scratch store."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from counterfoil.artifacts.bodies.chunk_store import ChunkStore
from counterfoil.context import open_session
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.history.bill import reported_cost, reported_usage
from counterfoil.context.history.messages import History
from counterfoil.context.history.steps import Step, Steps
from counterfoil.context.policy import Policy
from counterfoil.db.sqlite import SQLite
from counterfoil.errors import CounterfoilError
from counterfoil.formats import format_named
from counterfoil.formats.base import as_dict
from counterfoil.ledger import labels
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.limits import Limits
from counterfoil.transcripts import read, whole_log
from counterfoil.transcripts.log import Item, Log, Omission, Omissions
from counterfoil.transcripts.readers import bare_messages
from counterfoil.transcripts.turns import Feeder, Turn, in_turns
from counterfoil.upkeep import user_files
from counterfoil.upkeep.progress import Gauge
from counterfoil.upkeep.user_files import File

_EVERYTHING = 2**62


@dataclass(frozen=True, kw_only=True)
class Replay:
    """One policy's bill, with a token of plain input as 1. `steps` are the requests, in order.

    `ratio` compares `cost` with sending everything whole at the same prices. It says nothing of task success.

    `cost` is an estimate, of the messages alone. Where the provider's usage is known, `reported_cost` is what
    all the input came to with nothing pruned, and `saved_share` is how much of that the policy saves.
    """

    policy: str
    cost: float
    ratio: float
    steps: list[Step]
    omissions: list[Omission]  # as an import would report them
    reported_cost: float | None = None
    saved_share: float | None = None


@runtime_checkable
class Stored(Protocol):
    """A `Session`, which is in a layer above."""

    _ledger: Ledger
    _journal: Journal

    @property
    def format(self) -> str: ...


class _Context(NamedTuple):
    items: list[Item]
    carried: int = 0  # how many of the first were there before a compaction, and so were not requested again


class _Run(NamedTuple):
    """An agent's messages, in a list for each time that its context started anew, and what it was billed."""

    format: str
    contexts: list[_Context]
    reports: list[dict[str, Any]]
    timeline: Timeline | None = None  # of the session that it was read from, if that has a policy of its own


def replay(
    transcript: File | Sequence[Any] | Stored, policies: Mapping[str, Policy], *, format: str | None = None
) -> list[Replay]:
    """Price a file that `import` reads, a list of messages or a session, under each of the named policies."""
    if not isinstance(policies, Mapping) or not all(isinstance(each, Policy) for each in policies.values()):
        raise CounterfoilError("bad_policy", 'Give policies by name, such as {"default": Policy()}.')
    limits, omissions = Limits(), Omissions()
    if isinstance(transcript, Stored):
        run = _run_in(transcript._ledger, transcript._journal, transcript.format)
        return _priced(run, policies, f"The session {transcript._journal.name!r}", omissions)
    log: Log | read.HostsLog
    if isinstance(transcript, list | tuple):
        records = enumerate((as_dict(message, limits.json_depth) for message in transcript), 1)
        log = bare_messages.read(records, omissions, format)
    else:
        log = read.read(transcript, format, limits, omissions)  # type: ignore[arg-type]
    if isinstance(log, Log):
        reports = [usage for item in log.items if isinstance(usage := item.message.get("usage"), dict)]
        run = _Run(log.format, [_Context(log.items)], reports)
    else:
        with _scratch_ledger(limits) as ledger:
            journal = open_session.find_or_create(ledger, "log", log.own.format, Policy())
            whole_log.write(ledger, journal, log.own, Policy(), Gauge(None, int))
            run = _run_in(ledger, journal, log.own.format)
    return _priced(run, policies, user_files.called(transcript), omissions)


def _run_in(ledger: Ledger, journal: Journal, format: str) -> _Run:
    """A host's compactions are followed. A session's own summaries and stubs belong to another policy."""
    timeline = Timeline()
    for record in journal.records(kinds=Timeline.kinds):
        timeline.apply(record)
        timeline.position = record.position
    with ledger.db.read() as tx:
        is_hosts = "host" in labels.of_session(tx, journal.id)
    contexts = [_Context([])]
    ahead = [change for change in reversed(timeline.summaries) if not change.transition.digest]
    for entry in History(timeline, timeline.position, None if is_hosts else ledger.catalog):
        while entry.message is not None and ahead and ahead[-1].position < entry.position:
            _, transition, summary = ahead.pop()
            items = [Item(0, message) for message in timeline.head_with(summary)]
            items += [item for item in contexts[-1].items if item.line >= transition.until]
            contexts.append(_Context(items, len(items)))
        if entry.message is not None:
            contexts[-1].items.append(Item(entry.position, entry.message))
    return _Run(format, contexts, reported_usage(journal), None if is_hosts else timeline)


def _priced(run: _Run, policies: Mapping[str, Policy], called: str, omissions: Omissions) -> list[Replay]:
    limits = Limits()

    def turns_of(items: list[Item], omissions: Omissions) -> list[Turn]:
        sent = [Item(line, bare_messages.as_sent(message)) for line, message, _ in items]
        return in_turns(sent, format_named(run.format), limits.json_depth, omissions)

    runs = [
        (turns_of(items, omissions), len(turns_of(items[:carried], Omissions())) - 1)
        for items, carried in run.contexts
    ]
    if not any(turn.reply for turns, _ in runs for turn in turns):
        raise CounterfoilError(
            "bad_transcript",
            f"{called} holds no reply of a model's ({omissions.first_few()}), "
            f"so there is no request to price. Give {read.READABLE}.",
        )
    played: list[tuple[Policy, list[Step]]] = []

    def steps_under(policy: Policy) -> list[Step]:
        if not any(policy == known for known, _ in played):
            played.append((policy, _played(runs, run.format, policy, limits)))
        return next(steps for known, steps in played if known == policy)

    replays = []
    for name, policy in policies.items():
        whole = Policy(prune=False, inline_chars=_EVERYTHING)
        whole = replace(whole, cache_read=policy.cache_read, cache_write=policy.cache_write)
        steps = list(_beside(steps_under(policy), steps_under(whole)))
        cost, unpruned = steps[-1].total_cost, steps[-1].total_unpruned_cost
        bill = _unpruned_bill(run, policy, unpruned)
        replays.append(
            Replay(
                policy=name,
                cost=cost,
                ratio=cost / unpruned if unpruned else 1.0,
                steps=steps,
                omissions=omissions.listed(),
                reported_cost=bill,
                saved_share=(unpruned - cost) / bill if bill else None,
            )
        )
    return replays


def _unpruned_bill(run: _Run, policy: Policy, unpruned: float) -> float | None:
    """A session that has pruned was billed for less than it would have been."""
    bill = reported_cost(run.reports, policy)
    if bill is None or run.timeline is None:
        return bill
    return bill + max(unpruned - Steps(run.timeline.meter, policy)[-1].total_cost, 0)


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


class _Scratch(SQLite):
    """Nothing in it is worth a sync."""

    def write(self, **options: Any) -> Any:  # type: ignore[override, unused-ignore]
        options["synced"] = False
        return super().write(**options)


@contextmanager
def _scratch_ledger(limits: Limits) -> Iterator[Ledger]:
    with (
        tempfile.TemporaryDirectory(prefix="counterfoil-") as scratch,
        closing(_Scratch(Path(scratch), limits)) as db,
    ):
        yield Ledger(ChunkStore(db), "replay", limits)


def _played(runs: list[tuple[list[Turn], int]], format: str, policy: Policy, limits: Limits) -> list[Step]:
    """Each run has its turns, and how many of the first replies among them are carried over."""
    steps: list[Step] = []
    with _scratch_ledger(limits) as ledger:
        for number, (turns, carried) in enumerate(runs):
            journal = open_session.find_or_create(ledger, str(number), format, policy)
            feeder = Feeder(ledger, journal, format, policy, Omissions())
            for turn in turns:
                if turn.reply:
                    feeder.flush()
                    feeder.messages.committed()
                feeder.feed(turn)
            feeder.flush()
            own = list(feeder.messages.steps())[carried:]
            if carried and own:  # none of it was in the cache
                own[0] = own[0]._replace(cost=own[0].tokens * policy.cache_write)
            steps += own
    return steps
