"""One edit from request to reply: is it a retry, is it permitted, does it match; then commit and check."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.ledger import wording
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import rows
from counterfoil.values import digest
from counterfoil.workspace.checks import Checks
from counterfoil.workspace.commits import Committer, Plan, key_reused
from counterfoil.workspace.conflicts import require_reads, spend_budget
from counterfoil.workspace.events import EditKeyed
from counterfoil.workspace.history import Edit, History
from counterfoil.workspace.mounts import Content, hash_of
from counterfoil.workspace.plans import Files, Misses, Proposal, too_large
from counterfoil.workspace.reading import Reader
from counterfoil.workspace.replies import Refusal, Reply, listed, them
from counterfoil.workspace.table import MountTable, Place
from counterfoil.workspace.tools import require_text


@dataclass(frozen=True)
class Editor:
    ledger: Ledger
    journal: Journal
    table: MountTable
    committer: Committer
    reader: Reader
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
            copies = rows(self.ledger, tx, "c.ref = ?", call)
        for copy in copies:
            with self.ledger.journal(copy.session, copy.session_name).folded(History) as history:
                earlier = history.by_call.get(call)
            if earlier:
                with self.committer.locked(self._places(earlier)):
                    differing = self._differing(earlier, _Files(self.reader))
                return self._replay(earlier, differing, None) if is_keyed or not differing else None
        return None

    @contextmanager
    def _locked(self, proposal: Proposal, key: bytes | None) -> Iterator[tuple[Edit | None, bool]]:
        """Lock the edit's files and those of its earlier receipt, which for a directory may be others."""
        places = set(proposal.places)
        while True:
            with self.committer.locked(places):
                earlier, is_keyed = self._earlier(proposal, key)
                if places.issuperset(more := self._places(earlier) if earlier else ()):
                    yield earlier, is_keyed
                    return
            places.update(more)

    def _places(self, edit: Edit) -> list[Place]:
        return [self.table.place(file.path) for file in edit.intent.files]

    def _earlier(self, proposal: Proposal, key: bytes | None) -> tuple[Edit | None, bool]:
        """The receipt of the same edit under this key or within the window, and whether by its key."""
        with self.journal.folded(History) as history:
            keyed = history.by_key.get(key) if key else None
            same = history.by_fingerprint.get(proposal.fingerprint)
        if keyed and keyed.intent.fingerprint != proposal.fingerprint:
            raise key_reused()
        if keyed:
            return keyed, True
        window_ms = self.ledger.limits.retry_window_seconds * 1000
        return same if same and self._now_ms() - same.at_ms < window_ms else None, False

    def _differing(self, earlier: Edit, files: Files, proposal: Proposal | None = None) -> list[Place]:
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
        with self.journal.folded(History) as history:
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

    def _replay(self, receipt: Edit, differing: list[Place], verify: str | None) -> Reply:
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

    def _plan(self, proposal: Proposal, files: Files) -> Plan:
        with self.journal.folded(History) as history:
            unread = require_reads(history, self.table, proposal, files)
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

    def _age(self, receipt: Edit) -> str:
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

    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def __missing__(self, place: Place) -> Content | None:
        return self.setdefault(place, self.reader.current(place))
