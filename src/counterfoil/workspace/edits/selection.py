"""Which receipts, and which of their files, an undo is to reverse. Nothing here touches a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from counterfoil.workspace.edit_log import CommittedCommand, Undoable
from counterfoil.workspace.replies import Refusal, listed

Wanted = Callable[[str], bool]


@dataclass
class Selection:
    """`receipts` are oldest first. With `wanted`, the undo is of some files only."""

    receipts: list[Undoable]
    wanted: Wanted | None = None
    takes_undone: bool = False
    # Looks that overlapping calls share, and that went with the other's receipt.
    spent: set[tuple[str, int]] = field(default_factory=set)
    _cancelled: set[tuple[str, str]] = field(default_factory=set)

    @property
    def ids(self) -> list[str]:
        return [each.id for each in self.receipts]

    def takes(self, receipt: Undoable, location: str) -> bool:
        if self.wanted and not self.wanted(location):
            return False
        return self.has(receipt, location)

    def has(self, receipt: Undoable, location: str) -> bool:
        """Whether that change is still to be reversed, wanted or not."""
        return (
            (receipt.id, location) not in self._cancelled
            if self.takes_undone
            else receipt.stands_at(location)
        )

    def cancel_pairs(self, locations: Callable[[Undoable], set[str]]) -> None:
        """Leave out a change together with its undoing, which may have someone's work after it."""
        changed = {each.id: locations(each) for each in self.receipts}
        for undo in reversed(self.receipts):
            if not undo.reverses:
                continue
            for location in changed[undo.id]:
                pairs = {(id, location) for id in undo.reverses if location in changed.get(id, ())}
                is_whole = not any(
                    location in locations(each) for each in undo.targets if each.id not in changed
                )
                if is_whole and pairs and (undo.id, location) not in self._cancelled:
                    self._cancelled |= {*pairs, (undo.id, location)}

    def marks(self, reversed_locations: Sequence[str]) -> dict[str, Any]:
        """The fields by which the undo's event says what it reversed."""
        partly = [
            each.id
            for each in self.receipts
            if self.wanted and any(self.has(each, at) and not self.wanted(at) for at in each.locations)
        ]
        whole = [id for id in self.ids if id not in partly]
        return {"undoes": whole, "partly": partly, "only": list(reversed_locations) if partly else []}


def select(
    every: Sequence[Undoable],
    *,
    receipt: str | None = None,
    last: int | None = None,
    is_after: Callable[[Undoable], bool] | None = None,
    wanted: Wanted | None = None,
) -> Selection:
    """Of `every` receipt, oldest first: one, the last few, those after a point, or all that stand."""
    if is_after:
        later = [
            each for each in every if is_after(each) and (not wanted or any(map(wanted, each.locations)))
        ]
        return Selection(later, wanted, takes_undone=True)
    spent = {look for each in every if not each.stands for look in _looks(each)}

    def is_left(each: Undoable) -> bool:
        if not each.stands or (_looks(each) and _looks(each) <= spent):
            return False
        if wanted or any(undo.only for undo in each.undos):
            return any(each.stands_at(at) for at in each.locations if not wanted or wanted(at))
        return True

    if receipt is not None:
        return Selection([each for each in [named(every, receipt)] if is_left(each)], wanted, spent=spent)
    chosen = [each for each in every if not each.reverses and is_left(each)]
    return Selection(chosen if last is None else _last(chosen, last), wanted, spent=spent)


def named(every: Sequence[Undoable], id: str) -> Undoable:
    if found := next((each for each in every if each.id == id), None):
        return found
    latest = listed(each.id for each in every[:-4:-1])
    advice = f"Its latest: {latest}." if latest else "It has made no edits."
    raise Refusal("not_found", "not_found", f"This session has no receipt {str(id)[:60]!a}. {advice}")


def _last(standing: list[Undoable], count: int) -> list[Undoable]:
    """Calls that overlapped count as one, since their changes cannot be told apart."""
    standing = [each for each in standing if each.locations or isinstance(each, CommittedCommand)]
    taken: set[str] = set()
    for newest in reversed(standing):
        if count and newest.id not in taken:
            count, group = count - 1, [newest]
            for member in group:
                taken.add(member.id)
                looks = _looks(member)
                group += [e for e in standing if looks and e not in group and not looks.isdisjoint(_looks(e))]
    return [each for each in standing if each.id in taken]


def _looks(receipt: Undoable) -> set[tuple[str, int]]:
    if not isinstance(receipt, CommittedCommand) or receipt.reverses:
        return set()
    return {(receipt.event.root, look) for look in receipt.event.looks}
