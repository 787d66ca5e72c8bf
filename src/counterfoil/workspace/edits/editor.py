"""One edit from request to reply: is it a retry, is it permitted, does it match; then commit and check."""

import errno
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from counterfoil.calls import wording
from counterfoil.calls.state import copies_of
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.limits import Limits
from counterfoil.outcomes import action
from counterfoil.system.interrupts import contextmanager
from counterfoil.values import digest
from counterfoil.workspace.edit_log import CommittedEdit, EditLog
from counterfoil.workspace.edits.commit import Committer, EditPlan, key_reused
from counterfoil.workspace.edits.proposals import Files, Misses, Proposal, too_large
from counterfoil.workspace.edits.verify import Checks
from counterfoil.workspace.events import EditKeyed, MatchFailed
from counterfoil.workspace.mounts.storage import Content, hash_of
from counterfoil.workspace.mounts.table import MountTable, Place
from counterfoil.workspace.read import FileReader
from counterfoil.workspace.replies import Refusal, Reply, listed, them
from counterfoil.workspace.tools.schemas import require_text

_MISSES_SHOWN = 4


@dataclass(frozen=True)
class Editor:
    ledger: Ledger
    journal: Journal
    table: MountTable
    committer: Committer
    reader: FileReader
    checks: Checks

    def run(self, proposal: Proposal, key: str | None, verify: str | None) -> Reply:
        require_text(key=key, verify=verify)
        self.checks.admit(verify)
        key_digest = digest("edit", key) if key else None
        with self.committer.owning() as owner:
            with self._locked(proposal, key_digest) as (earlier, is_keyed):
                files = _Files(self.reader)
                differing = self._differing(earlier, files, proposal) if earlier else []
                is_retry = earlier is not None and (is_keyed or not differing)
                if earlier and is_retry:
                    receipt = earlier
                    if key_digest and not is_keyed:
                        with self.journal.write() as writer:
                            writer.append(EditKeyed(receipt=earlier.id, key=key_digest))
                else:
                    naming = {"tool": proposal.tool, "fingerprint": proposal.fingerprint, "key": key_digest}
                    plan = self._plan(proposal, {place: files[place] for place in proposal.places})
                    receipt = self.committer.commit(plan, owner=owner, check=verify, **naming)
            # The locks are free by now, since a check may take minutes.
            if is_retry:
                return self._replay(receipt, differing, verify)
            if verify:
                with suppress(CounterfoilError):  # a check that cannot be recorded counts as interrupted
                    self.checks.run(receipt, verify)
        caveats = dict.fromkeys(self.table.mounts[place.prefix].caveat for place in proposal.places)
        text = f"{receipt.intent.summary}\nReceipt: {receipt.id}."
        if earlier:
            text += f" The same edit was also applied {self._age(earlier)} ago, as {earlier.id}."
        said: dict[str, Any] = {"caveats": [*filter(None, caveats)]} if any(caveats) else {}
        return self.checks.reply(
            receipt, text, applied=True, replayed=False, prior_applied=bool(earlier), **said
        )

    def retried(self, call: str, is_keyed: bool) -> Reply | None:
        """Judge a call that comes again by the receipt that it left, in this session or, by key, another."""
        self.committer.recover()
        with self.ledger.db.read() as tx:
            copies = copies_of(self.ledger, tx, call)
        for copy in copies:
            with self.ledger.journal(copy.session, copy.session_name).folded(EditLog) as history:
                earlier = history.find("call", call)
            if earlier:
                with self.committer.locked(self._places(earlier)):
                    differing = self._differing(earlier, _Files(self.reader))
                return self._replay(earlier, differing, None) if is_keyed or not differing else None
        return None

    @contextmanager
    def _locked(self, proposal: Proposal, key: bytes | None) -> Iterator[tuple[CommittedEdit | None, bool]]:
        """Lock the edit's files and those of its earlier receipt, which for a directory may be others."""
        places = set(proposal.places)
        while True:
            with self.committer.locked(places):
                earlier, is_keyed = self._earlier(proposal, key)
                if places.issuperset(more := self._places(earlier) if earlier else ()):
                    yield earlier, is_keyed
                    return
            places.update(more)

    def _places(self, edit: CommittedEdit) -> list[Place]:
        return [self.table.place(file.path) for file in edit.intent.files]

    def _earlier(self, proposal: Proposal, key: bytes | None) -> tuple[CommittedEdit | None, bool]:
        """The receipt of the same edit under this key or within the window, and whether by its key."""
        with self.journal.folded(EditLog) as history:
            keyed = history.find("key", key) if key else None
            same = history.find("fingerprint", proposal.fingerprint)
        if keyed and keyed.intent.fingerprint != proposal.fingerprint:
            raise key_reused()
        if keyed:
            return keyed, True
        window_ms = self.ledger.limits.retry_window_seconds * 1000
        return same if same and self._now_ms() - same.at_ms < window_ms else None, False

    def _differing(
        self, earlier: CommittedEdit, files: Files, proposal: Proposal | None = None
    ) -> list[Place]:
        """The files that no longer match the receipt. Refuses unless the session has seen them."""
        # A directory that was moved or deleted may have other files by now.
        after: dict[Place, str | None] = dict.fromkeys(
            [*proposal.must_read, *proposal.carried] if proposal else ()
        )
        after.update(
            zip(self._places(earlier), (file.hashes[1] for file in earlier.intent.files), strict=True)
        )
        now = {place: _hash_if_file(files, place) for place in after}
        differing = [place for place in after if now[place] != after[place]]
        with self.journal.folded(EditLog) as history:
            unseen = [p.shown for p in differing if not history.has_seen(p.path, now[p])]
        if unseen:
            raise Refusal(
                "conflict",
                "changed_after_edit",
                f"This edit was already applied {self._age(earlier)} ago, as {earlier.id}, and "
                f"{listed(unseen)} changed afterwards. Nothing was written now. Read {them(unseen)} to see "
                "whether anything is left to do.",
                reads=unseen,
                receipt=earlier.id,
                applied=False,
                prior_applied=True,
            )
        return differing

    def _replay(self, receipt: CommittedEdit, differing: list[Place], verify: str | None) -> Reply:
        self.checks.wait_for(receipt)
        text = f"Already applied {self._age(receipt)} ago, and not applied again."
        if differing:
            since = (
                f"{listed(place.shown for place in differing)} changed" if receipt.stands else "it was undone"
            )
            text += f" Since then {since}. To apply it anew, use a new key."
        text += f"\n{receipt.intent.summary}\nReceipt: {receipt.id}."
        return self.checks.reply(
            receipt, text, asked=verify, applied=False, replayed=True, prior_applied=True
        )

    def _plan(self, proposal: Proposal, files: Files) -> EditPlan:
        with self.journal.folded(EditLog) as history:
            unread = require_reads(history, self.table, proposal, files)
            if proposal.tool == "write_file":
                _require_whole_read(history, files)
        for place, now in files.items():
            if now is None:
                self.table.refuse_look_alike(place, but=proposal.places)
        try:
            plan = proposal.plan(files)
        except Misses as misses:
            raise spend_budget(self.journal, self.ledger.limits, misses) from None
        for place, _, after in plan.changes:
            if after and len(after.data) > self.ledger.limits.edit_file_bytes:
                raise too_large(place, self.ledger.limits.edit_file_bytes)
        if not unread:
            return plan
        unseen = {hash_of(files[place]) for place in unread}
        blind = [c.place for c in plan.changes if c.after and (c.place in unread or c.after.sha256 in unseen)]
        return replace(plan, unread=blind)

    def _now_ms(self) -> int:
        with self.ledger.db.read() as tx:
            return tx.now_ms()

    def _age(self, receipt: CommittedEdit) -> str:
        return wording.age(self._now_ms() - receipt.at_ms)


def _hash_if_file(files: Files, place: Place) -> str | None:
    try:
        return hash_of(files[place])
    except Refusal as refusal:
        if refusal.code != "is_directory":
            raise
        return None


class _Files(dict[Place, Content | None]):
    """Each is read once, when it is first needed."""

    def __init__(self, reader: FileReader) -> None:
        self.reader = reader

    def __missing__(self, place: Place) -> Content | None:
        return self.setdefault(place, self.reader.current(place))


def require_reads(history: EditLog, table: MountTable, proposal: Proposal, files: Files) -> list[Place]:
    """Refuse unless the session has seen what it must. Return the unseen files that it need not see."""
    unseen = []
    for place, now in files.items():
        if now and now.is_link and proposal.tool not in ("move_file", "delete_file"):
            raise table.refusal(place.shown, errno.ELOOP)  # it appeared after the path was followed
        if now and not now.is_link and not history.has_seen(place.path, now.sha256):
            unseen.append(place)
    watched = {*proposal.must_read, *proposal.carried}
    changed = [place.shown for place in unseen if place in watched and place.path in history.seen]
    unread = [
        place.shown for place in unseen if place in proposal.must_read and place.path not in history.seen
    ]
    reads = changed + unread
    if not reads:
        return unseen
    sentences = [f"{listed(changed)} changed after you read {them(changed)}."] if changed else []
    sentences += [f"You have not read {listed(unread)}."] if unread else []
    if in_doubt := history.left_in_doubt.get(proposal.fingerprint):
        names = listed(map(table.shown, in_doubt))
        sentences.append(f"An earlier try of this edit was cut off, and {names} may already hold it.")
    sentences.append(f"Nothing was written. Read {them(reads)} with read_file, then redo the edit.")
    if changed:
        raise Refusal("conflict", "file_changed", " ".join(sentences), reads=reads, applied=False)
    raise Refusal("needs_read", "needs_read", " ".join(sentences), reads=reads, applied=False)


def _require_whole_read(history: EditLog, files: Files) -> None:
    for place, now in files.items():
        if now and not (known := history.content(now.sha256)).is_whole:
            offset = known.first_unread()
            message = (
                f"You have read only part of {place.shown}, and replacing it would destroy the rest. Nothing "
                f"was written. Change it with edit_files, or read the rest first, from offset={offset}."
            )
            refusal = Refusal("needs_read", "needs_read", message, reads=[place.shown], applied=False)
            onward = action("read_file", path=place.shown, offset=offset)
            refusal.reply = replace(refusal.reply, next_action=onward)
            raise refusal


def spend_budget(journal: Journal, limits: Limits, misses: Misses) -> Refusal:
    """Count the failed matches, and give firmer advice each time."""
    attempts = {}
    with journal.write() as writer:
        history = writer.folded(EditLog)
        window_start_ms = writer.now_ms - limits.retry_window_seconds * 1000
        for place in misses.found:
            attempts[place] = 1 + sum(at > window_start_ms for at in history.misses_ms.get(place.path, ()))
            writer.append(MatchFailed(path=place.path))
    worst = max(attempts, key=attempts.__getitem__)
    attempt, limit = attempts[worst], limits.match_conflicts
    lines = [sentence for _, sentence in misses.found.values()]
    if len(lines) > _MISSES_SHOWN:
        others = listed(place.shown for place in list(misses.found)[_MISSES_SHOWN:])
        lines[_MISSES_SHOWN:] = [f"`old` also failed to match in {others}."]
    text = "\n".join([*lines, "Nothing was written."])
    data: dict[str, Any] = {"applied": False, "attempt": attempt, "attempt_limit": limit}
    if attempt >= limit:
        text += (
            f" That makes {attempt} failed matches on {worst.shown}. Stop retrying this edit: "
            "tell the user what you meant to change, and what the file holds."
        )
        return Refusal("recovery_exhausted", "recovery_exhausted", text, **data)
    if attempt > 1:
        text += (
            f" That makes {attempt} failed matches on {worst.shown}, of {limit} allowed. "
            "Do not guess again: read the file, and copy `old` from it exactly."
        )
    else:
        text += " Correct `old` and send the whole call again."
    read = action("read_file", path=worst.shown)
    return Refusal("conflict", misses.found[worst][0], text, next_action=read, **data)
