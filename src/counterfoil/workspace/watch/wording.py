"""What the owner is told of an undo: what it does, why it refuses, and all that it does not cover."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from counterfoil.artifacts.bodies.read import counted
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import marks
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.changes import printable
from counterfoil.workspace.edit_log import CommittedCommand, Undoable
from counterfoil.workspace.events import UNWATCHED, Unwatched
from counterfoil.workspace.mounts.paths import within
from counterfoil.workspace.receipts import command_of, nearness
from counterfoil.workspace.replies import Refusal, Reply, listed
from counterfoil.workspace.watch import git, trees, upkeep
from counterfoil.workspace.watch.plan import Plan
from counterfoil.workspace.watch.summary import changed_paths

_NAMES_SHOWN, _NAMES_TOLD, _NAMES_IN_DOUBT = 8, 5, 100
_NEWS_CHARS, _COMMAND_CHARS = 450, 100


class Wording:
    def __init__(
        self,
        ledger: Ledger,
        family: Sequence[Journal],
        receipts: Sequence[Undoable],
        holders: Mapping[str, Sequence[Journal]],
    ) -> None:
        self._ledger, self._family, self._receipts, self._holders = ledger, family, receipts, holders
        self._commands = [each.event for each in receipts if isinstance(each, CommittedCommand)]
        self._roots = list(dict.fromkeys(each.root for each in self._commands if each.root))

    def _names(self, paths: Iterable[str], most: int = _NAMES_SHOWN) -> str:
        root = self._roots[0] if len(self._roots) == 1 else "\0"
        nearest = sorted(paths, key=nearness)
        return listed((printable(within(path, root) or path) for path in nearest), most)

    def require_possible(self, plan: Plan) -> None:
        if later := list(dict.fromkeys(plan.changed_since)):
            raise Refusal(
                "conflict",
                "changed_after_edit",
                f"{self._names(later, _NAMES_IN_DOUBT)} changed afterwards, and the undo would overwrite "
                "that work. Nothing was changed. Undo later receipts first, or leave a path out with --keep.",
                applied=False,
                paths=later,
            )
        if plan.unavailable:
            raise Refusal(
                "failed",
                "content_unavailable",
                f"The earlier content of {self._names(plan.unavailable)} was scrubbed, deleted or damaged "
                "in the store. Nothing was changed. Leave a path out with --keep.",
                applied=False,
                paths=plan.unavailable,
            )

    def _doubts(self) -> list[str]:
        ours, doubts = {journal.name for journal in self._family}, []
        for event in (event for event in self._commands if event.files):
            if others := {each.session for each in event.meanwhile} - {"", *ours}:
                doubts.append(
                    f"{event.receipt} holds what changed meanwhile, as {listed(sorted(others))} ran too."
                )
            if event.uncertain:
                doubts.append(
                    f"{event.receipt} is uncertain: {event.uncertain}, so a person may have saved files."
                )
        return doubts

    def require_certain(self, plan: Plan) -> None:
        if plan.found and (doubts := self._doubts()):
            paths = [file.path for file in changed_paths(plan.found)[0]]
            text = (
                f"{' '.join(doubts)} The undo would change {self._names(paths, _NAMES_IN_DOUBT)}. Nothing "
                "was changed. See how with --dry-run, and add --force to go ahead."
            )
            raise Refusal("conflict", "uncertain", text, applied=False, paths=paths)

    def _effects(self, plan: Plan) -> tuple[list[str], list[str]]:
        files = changed_paths(plan.found)[0]
        return [f.path for f in files if f.after is not None], [f.path for f in files if f.after is None]

    def _sentences(self, plan: Plan, verbs: tuple[str, str], most: int) -> list[str]:
        return [
            f"{verb} {self._names(paths, most)}."
            for verb, paths in zip(verbs, self._effects(plan), strict=True)
            if paths
        ]

    def news(self, plan: Plan) -> str:
        """For the agent."""
        told = (" ".join(self._sentences(plan, ("Restored", "Removed"), most)) for most in (_NAMES_TOLD, 1))
        count = counted(sum(map(len, self._effects(plan))), "file")
        return next((text for text in told if len(text) <= _NEWS_CHARS), f"That changed {count}.")

    def reply(self, plan: Plan, receipt: str | None, /, **preview: Any) -> Reply:
        """With no receipt it is a dry run."""
        verbs = ("Restored", "Removed") if receipt else ("Would restore", "Would remove")
        lines = [f"{'Undid' if receipt else 'Would undo'} {self._subject()}"]
        lines += self._sentences(plan, verbs, _NAMES_SHOWN) or ["No file needed a change."]
        warnings = [*self._gaps(plan), *self._moved_heads(), *self.cautions()]
        if not receipt and plan.found and (doubts := self._doubts()):
            warnings.append(f"{' '.join(doubts)} It needs --force.")
            preview["doubts"] = doubts
        lines += [*warnings, *self.never_covered(), *[f"Receipt: {receipt}."] * bool(receipt)]
        restored, removed = self._effects(plan)
        data: dict[str, Any] = {"receipt": receipt, "applied": bool(receipt), "replayed": False}
        data |= {"undone": [each.id for each in self._receipts], "restored": restored, "removed": removed}
        data |= {"uncovered": plan.uncovered, "warnings": warnings}
        return Reply("completed", None, "\n".join(lines), data=data | preview)

    def _subject(self) -> str:
        if len(self._receipts) > 1:
            return f"{counted(len(self._receipts), 'change')}."
        [only] = self._receipts
        command = " ".join((command_of(self._ledger, self._holders[only.id][0], only)[1] or "").split())
        brief = command if len(command) <= _COMMAND_CHARS else f"{command[:_COMMAND_CHARS]}…"
        return f"{only.id}: {brief}" if brief else f"{only.id}."

    def _gaps(self, plan: Plan) -> Iterator[str]:
        if plan.uncovered:
            yield f"NOT restored, being ignored, too large or git's own: {self._names(plan.uncovered)}."
        for event in (event for event in self._commands if event.unwatched):
            yield f"NOT restored: whatever {event.receipt} did. It was not watched: {event.unwatched}."

    def _moved_heads(self) -> Iterator[str]:
        for root in self._roots:
            then = next((event.head for event in self._commands if event.root == root and event.head), None)
            if then and (now := git.head(root)) != then:
                yield f"Git's HEAD has moved, from {then} to {now or 'nowhere'}. An undo leaves it there."

    def cautions(self) -> list[str]:
        """What the session may have changed with no receipt."""
        ledger, lines = self._ledger, []
        with ledger.db.read() as tx:
            for journal in self._family:
                told = (record.event for _, record in marks.every(tx, journal.id, UNWATCHED))
                lines += [event.notice for event in told if isinstance(event, Unwatched)]
                if any(watch.ref for watch in trees.watches(ledger, tx, journal.id)):
                    lines.append(f"A call of {journal.name} is still running, and has no receipt yet.")
        return list(dict.fromkeys(lines))

    def never_covered(self) -> Iterator[str]:
        for root in self._roots or upkeep.watched_by(self._ledger, {each.id for each in self._family}):
            left_out = []
            with suppress(CounterfoilError), self._ledger.db.read() as tx:
                left_out = [f"{path}/" for path in trees.Tree(self._ledger, root).state(tx).left_out]
            inside = f"{self._names(left_out)}, and " if left_out else ""
            yield f"Never covered: {inside}anything outside {printable(root)}."
