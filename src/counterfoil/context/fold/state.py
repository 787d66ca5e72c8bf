"""What a timeline holds, and how much of that its checkpoint does.

A summary hides every round before the one that it targets. So a checkpoint has round 0, for its instructions,
and the rounds from that one on. It grows with the view, and by 8 bytes for each call and key before it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter

import msgspec

from counterfoil.context.fold.meter import Meter
from counterfoil.context.fold.names import Keys, Latest
from counterfoil.context.fold.rounds import Ask, Effects, Replacement, Round, ShownMessage
from counterfoil.formats import FORMATS
from counterfoil.formats.base import Format, Message
from counterfoil.ledger.events import AskRef
from counterfoil.ledger.journal import Fold, Read

STRETCH_EVENTS = 256  # see history/step_index.py
_EVENTS_PER_PIECE = 8  # more than any has, so that a view with no summary is not stored a second time


class _Saved(msgspec.Struct):
    """The attributes of a `State`. Those that share objects with its rounds refer to them."""

    format: str
    keys: bytes
    latest: list[tuple[str, list[AskRef | Ask]]]  # an abandoned ask is in no round
    ids: bytes
    signed: list[int]
    void_ids: list[str]
    as_they_are: "_Plain"


class _Plain(msgspec.Struct):
    rounds: list[Round]
    first: int
    skipped: int
    held_from: int
    summaries: list[Replacement]
    counts: list[int]
    rewrites: list[tuple[int, int]]
    meter: Meter
    head: list[Message]
    effects: Effects
    postponed: list[str]
    reorders: bool
    done: bool
    changed_at: int
    last_ms: int
    new_pieces: int


class State(Fold):
    checkpoint, Saved = "timeline", _Saved

    def __init__(self) -> None:
        self.format: Format
        self.keys, self.latest = Keys(), Latest()
        self.open = Round(0, 0)
        self.rounds = [self.open]
        self.first = 0  # the view starts with `head`, and goes on with this round
        # A resumed timeline lacks this many rounds after round 0, and numbers the rest without them.
        self.skipped = 0
        self.held_from = 0  # its rounds before this position are empty shells
        self.head: list[Message] = []
        self.summaries: list[Replacement] = []
        self.void_ids: set[str] = set()  # of the last reply's doubled and abandoned calls
        self.postponed: list[str] = []  # the calls that the model was told wait for a person, and no more
        self.reorders = False
        self.counts: list[int] = []  # how many messages each closed round was given
        self.rewrites: list[tuple[int, int]] = []  # each transition's position, and its round's number
        self.meter = Meter()
        self.signed: list[ShownMessage] = []  # the replies in the view that hold signed thinking
        self.effects = Effects()
        self.changed_at = self.last_ms = 0
        self.done = False
        self.new_pieces = 0  # the messages and asks since the last summary
        # The rounds that may hold something to prune, without their arguments and with them.
        self.prunable: dict[bool, set[int]] = {False: set(), True: set()}
        self._rendered: list[list[Message]] = []  # each closed round, as it is shown now
        self._closed: list[Message] | None = []  # the view up to the open round, until a transition

    @property
    def weight(self) -> int:
        return _EVENTS_PER_PIECE * (self.open.number - self.first + self.new_pieces)

    def stretch(self) -> tuple[int, int]:
        """The last round before the stretch that the open round is in, and the position at which it ends."""
        boundary = self.open.start // STRETCH_EVENTS * STRETCH_EVENTS
        number = bisect_left(self.meter.sent, boundary, key=attrgetter("position"))
        return number, self.meter.sent[number].position - 1 if boundary else 0

    def rewrites_after(self, position: int) -> list[tuple[int, int]]:
        return self.rewrites[bisect_left(self.rewrites, (position + 1,)) :]

    def saved(self) -> _Saved:
        target = self.rounds[self.first]
        held = self.first if target.kept_from > target.start else 0
        held_from = self.rounds[held].start
        # Of the hidden rounds, the stretch that is still to be indexed needs the numbers.
        before, after = self.stretch()
        rewrites = self.rewrites_after(after)
        oldest = max(min(held - 1, before, *(number for _, number in rewrites if number)), 1)
        skipped = oldest - 1
        summaries_after = min(after, self.rounds[max(held - 1, 0)].start)  # a plan looks one round back
        shells = [
            Round(round.number, round.start, asides=round.carried()) for round in self.rounds[oldest:held]
        ]
        rounds = [self.rounds[0], *shells, *self.rounds[max(held, 1) :]]
        asks = {ask for round in self.rounds[held:] for ask in round.asks}
        return _Saved(
            format=next(name for name, format in FORMATS.items() if format is self.format),
            keys=bytes(self.keys.positions),
            latest=[
                (id, [ask.at if ask in asks else ask for ask in self.latest.known[id]])
                for id in sorted(id for id, twins in self.latest.known.items() if twins[0].at[0] >= held_from)
            ],
            ids=bytes(self.latest.positions),
            signed=[line.position for line in self.signed],
            void_ids=sorted(self.void_ids),
            as_they_are=_Plain(
                rounds=[replace(round, number=number, candidates={}) for number, round in enumerate(rounds)],
                first=self.first - skipped,
                skipped=self.skipped + skipped,
                held_from=held_from,
                summaries=[each for each in self.summaries if each.position > summaries_after],
                counts=self.counts[:1] + self.counts[oldest:],
                rewrites=[(position, number and number - skipped) for position, number in rewrites],
                meter=self.meter.without(skipped),
                head=self.head,
                effects=self.effects,
                postponed=self.postponed,
                reorders=self.reorders,
                done=self.done,
                changed_at=self.changed_at,
                last_ms=self.last_ms,
                new_pieces=self.new_pieces,
            ),
        )

    def resume(self, saved: _Saved, read: Read) -> None:
        vars(self).update(msgspec.structs.asdict(saved.as_they_are))
        self.format, self.open, self.void_ids = FORMATS[saved.format], self.rounds[-1], set(saved.void_ids)
        self.read = read if self.held_from else None
        self.keys = Keys(saved.keys, read)
        self.latest = Latest(
            saved.ids, self.read and partial(self.recover, self.format, read, self.held_from)
        )
        asks = {ask.at: ask for round in self.rounds for ask in round.asks}
        for id, twins in saved.latest:
            self.latest.known[id] = [twin if isinstance(twin, Ask) else asks[twin] for twin in twins]
        said = {line.position: line for round in self.rounds for line in round.said}
        self.signed = [said[position] for position in saved.signed]
        self.prunable = {arguments: set(range(len(self.rounds))) for arguments in self.prunable}
        self._rendered, self._closed = [round.render(self.format) for round in self.rounds[:-1]], None

    @classmethod
    def recover(cls, format: Format, read: Read, until: int, id: str, positions: Iterator[int]) -> list[Ask]:
        """The asks under an id, in the rounds before `until`, given the `positions` that `Latest` has."""
        raise NotImplementedError
