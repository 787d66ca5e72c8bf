"""The owner's undo: of edits and of what commands changed, in a session and its sub-agents' together."""

import hashlib
import posixpath
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike, fspath
from typing import cast

from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.events import Notice, Opened
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import random_name, valid_unicode
from counterfoil.workspace.attach import Mounts
from counterfoil.workspace.drift.policy import DriftCheck, Paths
from counterfoil.workspace.edit_log import CommittedCommand, CommittedEdit, EditLog, Undoable
from counterfoil.workspace.edits.selection import Selection, Wanted, select
from counterfoil.workspace.edits.undo import Undoer, nothing_to_undo, plan_name, undoer_for
from counterfoil.workspace.events import TreeChanged, Version
from counterfoil.workspace.mounts.paths import is_path, within
from counterfoil.workspace.mounts.spelling import real_path
from counterfoil.workspace.receipts import oldest_first
from counterfoil.workspace.replies import Refusal, Reply
from counterfoil.workspace.watch import kept, trees
from counterfoil.workspace.watch.kept import Difference, Keeper, State
from counterfoil.workspace.watch.plan import Plan, Step, plan
from counterfoil.workspace.watch.restore import Ending, holding, restore
from counterfoil.workspace.watch.scan import TooLarge
from counterfoil.workspace.watch.summary import changed_paths, data_of, diffs_of
from counterfoil.workspace.watch.watcher import Watcher, look
from counterfoil.workspace.watch.wording import Wording


@dataclass(frozen=True)
class Asked:
    receipt: str | None = None
    last: int | None = None
    to: int | None = None
    files: Paths = ()
    keep: Paths = ()
    dry_run: bool = False
    force: bool = False
    plan: str | None = None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.receipt, self.last, self.to)) > 1:
            raise _invalid("Give a receipt, `last` or `to`, and not two of them.")
        for name, value, least in (("last", self.last, 1), ("to", self.to, 0)):
            if value is not None and (type(value) is not int or value < least):
                raise _invalid(f"`{name}` is a whole number, {least} or more, not {value!r}.")


def _invalid(problem: str) -> Refusal:
    return Refusal("invalid_input", "invalid_input", f"{problem} Nothing was changed.")


class Rewind:
    """`family` is the session and then its descendants. `drift` knows the session's mounts."""

    def __init__(
        self,
        ledger: Ledger,
        family: Sequence[Journal],
        drift: DriftCheck,
        mounts: Mounts | None,
        asked: Asked,
    ) -> None:
        self._ledger, self._family, self._asked = ledger, family, asked
        self._drift, self._mounts = drift, mounts
        self._undoers: dict[int, Undoer] = {}
        self._holders: dict[str, list[Journal]] = {}

    def run(self) -> Reply:
        if finished := self._finish_earlier():
            return finished
        for journal in self._family:
            Watcher(self._ledger, journal).settle()
            with journal.folded(EditLog) as history:
                is_cut_off = bool(history.open)
            if is_cut_off:
                self._undoer(journal)  # which finishes the edit, or rolls it back
        while True:
            chosen = self._select()
            holders = {self._holders[each.id][0] for each in chosen.receipts}
            if len(holders) == 1 and all(isinstance(each, CommittedEdit) for each in chosen.receipts):
                reply = self._through_workspace(holders.pop(), chosen)
            else:
                reply = self._on_disk(chosen)
            if reply:  # or else a rival came first
                return reply

    def _finish_earlier(self) -> Reply | None:
        """Whoever runs a killed undo again means that one, and not the next."""
        with self._ledger.db.read() as tx:
            ids = {journal.id for journal in self._family}
            roots = {w.root for w in trees.watches(self._ledger, tx) if not w.ref and w.session in ids}
        if not roots or self._asked.dry_run:
            return None
        with holding(self._ledger, roots) as finished:
            for event in finished:
                text = f"Finished an undo that was cut off, and did nothing else.\nReceipt: {event.receipt}."
                undone = [*event.undoes, *event.partly]
                return Reply(
                    "completed",
                    None,
                    text,
                    data={"receipt": event.receipt, "applied": True, "undone": undone},
                )
        return None

    def _undoer(self, journal: Journal) -> Undoer:
        if journal.id not in self._undoers:
            drift = self._drift if journal is self._family[0] else DriftCheck(self._ledger, journal)
            self._undoers[journal.id] = undoer_for(self._ledger, journal, drift.attach(self._mounts))
        return self._undoers[journal.id]

    def _every(self) -> list[Undoable]:
        every, self._holders = oldest_first(self._family)
        return every

    def _select(self) -> Selection:
        every, asked = self._every(), self._asked
        is_after = None if asked.to is None else self._is_after(asked.to)
        return select(
            every, receipt=asked.receipt, last=asked.last, is_after=is_after, wanted=self._wanted(every)
        )

    def _is_after(self, position: int) -> Callable[[Undoable], bool]:
        eldest = self._family[0]
        with self._ledger.db.read() as tx:
            if position > (head := eldest.head(tx)):
                message = (
                    f"The session ends at position {head}. Nothing was changed. --list gives the positions."
                )
                raise Refusal("invalid_input", "out_of_range", message)
            at_ms = records.at(tx, eldest.id, position).at_ms if position else -1
        # Only the store's clock orders the events of two sessions.
        return lambda each: (
            each.position > position if self._holders[each.id][0] is eldest else each.at_ms > at_ms
        )

    def _wanted(self, every: list[Undoable]) -> Wanted | None:
        only, kept_out = (self._tops(paths, every) for paths in (self._asked.files, self._asked.keep))
        if not only and not kept_out:
            return None
        return lambda location: (not only or _is_under(location, only)) and not _is_under(location, kept_out)

    def _tops(self, paths: Paths, every: list[Undoable]) -> list[str]:
        """A path is taken from the working directory, or else as the receipts spell it."""
        tops = []
        for path in [paths] if isinstance(paths, str | PathLike) else paths:
            if not isinstance(path, str | PathLike) or not is_path(text := fspath(path)):
                raise _invalid(f"{str(path)[:80]!a} is not a path.")
            text = posixpath.normpath(posixpath.expanduser(text))
            meanings = [real_path(posixpath.abspath(text), follow=follow) for follow in (False, True)]
            meanings += [meaning for each in reversed(every) for meaning in each.meanings_of(text)]
            known = {location for each in every for location in each.locations}
            touched = (
                top for top in dict.fromkeys(meanings) if any(within(at, top) is not None for at in known)
            )
            if (top := next(touched, None)) is None:
                message = (
                    f"This session has no receipt for {text}. Nothing was changed. --list shows those it has."
                )
                raise Refusal("not_found", "not_found", message)
            tops.append(top)
        return tops

    def _through_workspace(self, journal: Journal, chosen: Selection) -> Reply | None:
        if chosen.takes_undone:
            chosen.cancel_pairs(lambda each: set(each.locations))
        reply = self._undoer(journal).reverse(
            chosen, self._select, unseen=True, dry_run=self._asked.dry_run, shown=self._asked.plan
        )
        if (
            reply
            and reply.data["applied"]
            and any(isinstance(each, CommittedCommand) for each in self._every())
        ):
            with suppress(CounterfoilError), self._eldest().write() as writer:  # drift tells of it too
                writer.append(_notice(reply.text.rpartition("\n")[0].partition(". ")[2]))
        return reply

    def _on_disk(self, chosen: Selection) -> Reply | None:
        ledger, asked, steps = self._ledger, self._asked, self._steps(chosen)
        words = Wording(ledger, self._family, chosen.receipts, self._holders)
        if not chosen.receipts or (chosen.takes_undone and not steps):
            reply = nothing_to_undo(self._every(), asked.receipt)
            return Reply(
                "completed",
                None,
                "\n".join([reply.text, *words.cautions(), *words.never_covered()]),
                data=reply.data,
            )
        with holding(ledger, {step.root for step in steps}):
            if self._select().ids != chosen.ids:
                return None
            with ledger.db.read() as tx:
                now_ms, open_roots = tx.now_ms(), {watch.root for watch in trees.watches(ledger, tx)}
            held: dict[bytes, bytes] = {}
            keeper = Keeper(ledger, revives=True)
            keep = partial(_hold, held) if asked.dry_run else keeper.keep
            made = plan(ledger, steps, max([now_ms, *(step.at_ms + 1 for step in steps)]), keep)
            words.require_possible(made)
            moves = [(each.root, each.differences) for each in made.found]
            name = plan_name(chosen.ids, moves, asked.plan)
            if asked.dry_run:
                shown = diffs_of(made.found, lambda sha256: held.get(sha256) or kept.content(ledger, sha256))
                return words.reply(made, None, diffs=shown, plan=name)
            if not asked.force:
                words.require_certain(made)
            keeper.flush()
            # A call that is under way keeps its own changes, and is not blamed for these.
            watched = open_roots & {step.root for step in steps}
            self._look(watched, blames=True)
            event = self._event(chosen, steps, made)
            try:
                restore(
                    ledger,
                    self._family[0].id,
                    event.receipt,
                    made.found,
                    self._ending(chosen, event, words.news(made)),
                )
            finally:
                self._look(watched, blames=False)
        return words.reply(made, event.receipt)

    def _look(self, roots: set[str], *, blames: bool) -> None:
        for root in roots:
            with suppress(CounterfoilError, OSError, TooLarge):
                look(self._ledger, root, blames=blames)

    def _steps(self, chosen: Selection) -> list[Step]:
        recorded = {each.id: self._recorded(each, chosen) for each in chosen.receipts}
        if chosen.takes_undone:
            chosen.cancel_pairs(
                lambda each: {step.location for step in recorded.get(each.id, ())} | set(each.locations)
            )
        left = [
            step for each in chosen.receipts for step in recorded[each.id] if chosen.has(each, step.location)
        ]
        if not (wanted := chosen.wanted):
            return left
        # A file comes back with the directories above it, as they were.
        above = {
            posixpath.join(step.root, path)
            for step in left
            if wanted(step.location)
            for path in trees.ancestors(step.difference.path)
        }
        return [
            step
            for step in left
            if wanted(step.location) or (step.location in above and _is_directory_only(step))
        ]

    def _recorded(self, receipt: Undoable, chosen: Selection) -> list[Step]:
        if isinstance(receipt, CommittedEdit):
            return self._of_edit(receipt)
        event = cast(CommittedCommand, receipt).event
        with self._ledger.db.read() as tx:
            found = kept.found_for(self._ledger, tx, receipt.id)
        if len(found) < len(event.looks):
            raise Refusal(
                "failed",
                "expired",
                f"The files of {receipt.id} are no longer kept: they expired or were scrubbed, or it came "
                "from a snapshot. Nothing was changed. What came later can be undone, with --to "
                f"{receipt.position} or --last.",
                applied=False,
            )
        elsewhere = {each.machine for each in found} - {"", kept.this_machine(self._ledger)}
        if elsewhere and not self._asked.force:
            where = f"{receipt.id} was made on the machine {elsewhere.pop()}."
            message = f"{where} Nothing was changed. Undo it there, or add --force."
            raise Refusal("conflict", "other_machine", message, applied=False)
        looks = [each for each in found if (each.root, each.look) not in chosen.spent]
        return [Step(each.look, each.root, difference) for each in looks for difference in each.differences]

    def _of_edit(self, edit: CommittedEdit) -> list[Step]:
        undoer, steps = self._undoer(self._holders[edit.id][0]), []
        for file in (file for file in edit.intent.files if file.is_real):
            place = undoer.place_of(file)
            if not (root := undoer.table.locations[place.prefix]).startswith("/"):
                message = (
                    f"{edit.id} changed {file.path}, which is not on local disk, so it cannot be undone "
                    "along with commands or another session's edits. Nothing was changed. Undo it first."
                )
                raise Refusal("denied", "not_supported", message, applied=False)
            before = _state(file.before, None)
            difference = Difference(place.inside, before, _state(file.after, before))
            steps.append(Step(edit.at_ms, root, difference, partial(data_of, self._ledger, file.before)))
        for place in filter(None, map(undoer.table.at_location, edit.intent.creates)):
            made = Difference(place.inside, None, State(stat.S_IFDIR | 0o755, b""))
            steps += [Step(edit.at_ms, undoer.table.locations[place.prefix], made)] * bool(place.inside)
        return steps

    def _event(self, chosen: Selection, steps: list[Step], made: Plan) -> TreeChanged:
        return TreeChanged(
            receipt=f"edit-{random_name(10)}",
            root=made.found[0].root if made.found else "",
            files=changed_paths(made.found)[0],
            looks=[each.look for each in made.found],
            **chosen.marks(sorted({step.location for step in steps})),
        )

    def _ending(self, chosen: Selection, event: TreeChanged, news: str) -> Ending:
        holders = [self._family[0], *(journal for id in chosen.ids for journal in self._holders[id])]
        notices = [(self._eldest().id, _notice(news))] if news else []
        return Ending([(journal.id, event) for journal in dict.fromkeys(holders)], notices)

    def _eldest(self) -> Journal:
        """A sub-agent has no next prompt, so it is its first ancestor that is told."""
        journal = self._family[0]
        while True:
            with self._ledger.db.read() as tx:
                parent = cast(Opened, records.at(tx, journal.id, 1).event).parent
            if not parent or not (above := self._ledger.find(parent)):
                return journal
            journal = above


def _notice(news: str) -> Notice:
    text = (
        f"[Counterfoil] The user undid some of your changes. {news} Read files again before you rely on them."
    )
    return Notice(text=valid_unicode(text), by_owner=True)


def _hold(held: dict[bytes, bytes], data: bytes) -> None:
    held[hashlib.sha256(data).digest()] = data


def _is_under(location: str, tops: list[str]) -> bool:
    return any(within(location, top) is not None for top in tops)


def _is_directory_only(step: Step) -> bool:
    return not step.difference.after and bool(step.difference.before and step.difference.before.is_directory)


def _state(version: Version | None, replaced: State | None) -> State | None:
    """An edit gives no mode to a file that it replaces, which keeps its own."""
    if version is None:
        return None
    permissions = version.mode or (stat.S_IMODE(replaced.mode) if replaced else 0o644)
    mode = stat.S_IFLNK | 0o777 if version.is_link else stat.S_IFREG | permissions
    return State(mode, bytes.fromhex(version.sha256))
