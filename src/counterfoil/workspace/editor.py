"""One edit from request to reply: is it a retry, is it permitted, does it match; then commit and check."""

import errno
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.ledger import wording
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import rows
from counterfoil.values import digest
from counterfoil.workspace.checks import Checks
from counterfoil.workspace.commits import Committer, Plan, key_reused
from counterfoil.workspace.events import EditKeyed, MatchFailed
from counterfoil.workspace.history import Edit, History
from counterfoil.workspace.mounts import hash_of
from counterfoil.workspace.plans import Files, Misses, Proposal
from counterfoil.workspace.replies import Refusal, Reply, action, listed
from counterfoil.workspace.table import MountTable, Place

_MISSES_SHOWN = 4


class Editor:
    def __init__(
        self, ledger: Ledger, journal: Journal, table: MountTable, committer: Committer, checks: Checks
    ) -> None:
        self._ledger, self._journal, self._table = ledger, journal, table
        self._committer, self._checks = committer, checks

    def run(self, proposal: Proposal, key: str | None, verify: str | None) -> Reply:
        self._checks.admit(verify)
        key_digest = digest("edit", key) if key else None
        with self._committer.owning() as owner:
            with self._committer.locked(proposal.places):
                files = {place: self._table.read(place) for place in proposal.places}
                earlier, is_keyed = self._earlier(proposal, key_digest)
                differing = self._differing(earlier, files) if earlier else []
                is_retry = earlier is not None and (is_keyed or not differing)
                if earlier and is_retry:
                    receipt = earlier
                    if key_digest and not is_keyed:
                        with self._journal.write() as writer:
                            writer.append(EditKeyed(receipt=earlier.id, key=key_digest))
                else:
                    self._require_reads(proposal, files)
                    naming = {"tool": proposal.tool, "fingerprint": proposal.fingerprint, "key": key_digest}
                    plan = self._plan(proposal, files)
                    receipt = self._committer.commit(plan, owner=owner, check=verify, **naming)
            # The locks are free by now, since a check may take minutes.
            if is_retry:
                return self._replay(receipt, differing, verify)
            if verify:
                with suppress(CounterfoilError):  # a check that cannot be recorded counts as interrupted
                    self._checks.run(receipt, verify)
        text = f"{receipt.intent.summary}\nReceipt: {receipt.id}."
        if earlier:
            text += f" The same edit was also applied {self._age(earlier)} ago, as {earlier.id}."
        return self._checks.reply(receipt, text, applied=True, replayed=False, prior_applied=bool(earlier))

    def retried(self, call: str) -> Reply | None:
        """Judge a call that comes again by the receipt that it left, in this session or, by key, another."""
        self._committer.recover()
        with self._ledger.db.read() as tx:
            copies = rows(self._ledger, tx, "c.ref = ?", call)
        for copy in copies:
            with self._ledger.journal(copy.session, copy.session_name).folded(History) as history:
                earlier = history.by_call.get(call)
            if earlier:
                places = [self._table.place(file.path) for file in earlier.intent.files]
                with self._committer.locked(places):
                    differing = self._differing(earlier, {place: self._table.read(place) for place in places})
                return self._replay(earlier, differing, None)
        return None

    def _earlier(self, proposal: Proposal, key: bytes | None) -> tuple[Edit | None, bool]:
        """The receipt of the same edit under this key or within the window, and whether by its key."""
        with self._journal.folded(History) as history:
            keyed = history.by_key.get(key) if key else None
            same = history.by_fingerprint.get(proposal.fingerprint)
        if keyed and keyed.intent.fingerprint != proposal.fingerprint:
            raise key_reused()
        if keyed:
            return keyed, True
        return same if same and self._is_recent(same.at_ms, self._now_ms()) else None, False

    def _differing(self, earlier: Edit, files: Files) -> list[Place]:
        """The files that no longer match the receipt. Refuses unless the session has seen them."""
        after = {file.path: file.hashes[1] for file in earlier.intent.files}
        differing = [place for place, now in files.items() if hash_of(now) != after[place.path]]
        with self._journal.folded(History) as history:
            unseen = [p.shown for p in differing if not history.has_seen(p.path, hash_of(files[p]))]
        if unseen:
            raise Refusal(
                "conflict",
                "changed_after_edit",
                f"This edit was already applied {self._age(earlier)} ago, as {earlier.id}, and "
                f"{listed(unseen)} changed afterwards. Nothing was written now. Read {_them(unseen)} to see "
                "whether anything is left to do.",
                reads=unseen,
                receipt=earlier.id,
                applied=False,
                prior_applied=True,
            )
        return differing

    def _replay(self, receipt: Edit, differing: list[Place], verify: str | None) -> Reply:
        self._checks.wait_for(receipt)
        text = f"Already applied {self._age(receipt)} ago, and not applied again."
        if differing:
            since = (
                f"{listed(place.shown for place in differing)} changed" if receipt.stands else "it was undone"
            )
            text += f" Since then {since}. To apply it anew, use a new key."
        text += f"\n{receipt.intent.summary}\nReceipt: {receipt.id}."
        return self._checks.reply(
            receipt, text, asked=verify, applied=False, replayed=True, prior_applied=True
        )

    def _require_reads(self, proposal: Proposal, files: Files) -> None:
        unread: list[str] = []
        changed: list[str] = []
        with self._journal.folded(History) as history:
            in_doubt = history.left_in_doubt.get(proposal.fingerprint, [])
            for place in proposal.must_read:
                now = files[place]
                if now and now.is_link and proposal.tool in ("write_file", "edit_files"):
                    raise self._table.refusal(place.shown, errno.ELOOP)
                if now and not now.is_link and not history.has_seen(place.path, now.sha256):
                    (changed if place.path in history.seen else unread).append(place.shown)
        reads = changed + unread
        if not reads:
            return
        sentences = [f"{listed(changed)} changed after you read {_them(changed)}."] if changed else []
        sentences += [f"You have not read {listed(unread)}."] if unread else []
        if in_doubt:
            names = listed(map(self._table.shown, in_doubt))
            sentences.append(f"An earlier try of this edit was cut off, and {names} may already hold it.")
        sentences.append(f"Nothing was written. Read {_them(reads)} with read_file, then redo the edit.")
        if changed:
            raise Refusal("conflict", "file_changed", " ".join(sentences), reads=reads, applied=False)
        raise Refusal("needs_read", "needs_read", " ".join(sentences), reads=reads, applied=False)

    def _plan(self, proposal: Proposal, files: Files) -> Plan:
        try:
            plan = proposal.plan(files)
        except Misses as misses:
            raise self._spend_budget(misses) from None
        for place, _, after in plan.changes:
            if after and len(after.data) > self._ledger.limits.edit_file_bytes:
                raise _too_large(place, self._ledger.limits.edit_file_bytes)
        return plan

    def _spend_budget(self, misses: Misses) -> Refusal:
        """Count the failed matches, and give firmer advice each time."""
        attempts = {}
        with self._journal.write() as writer:
            history = writer.folded(History)
            for place in misses.found:
                writer.append(MatchFailed(path=place.path))
                recent = [at for at in history.misses_ms[place.path] if self._is_recent(at, writer.now_ms)]
                attempts[place] = len(recent)
        worst = max(attempts, key=attempts.__getitem__)
        attempt, limit = attempts[worst], self._ledger.limits.match_conflicts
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

    def _now_ms(self) -> int:
        with self._ledger.db.read() as tx:
            return tx.now_ms()

    def _is_recent(self, at_ms: int, now_ms: int) -> bool:
        return now_ms - at_ms < self._ledger.limits.retry_window_seconds * 1000

    def _age(self, receipt: Edit) -> str:
        return wording.age(self._now_ms() - receipt.at_ms)


def _too_large(place: Place, most_bytes: int) -> Refusal:
    message = f"{place.shown} would be over the limit of {most_bytes:,} bytes. Nothing was written. Split it."
    return Refusal("invalid_input", "too_large", message)


def _them(names: Sequence[str]) -> str:
    return "it" if len(names) == 1 else "them"
