"""A snapshot's artifacts on their way in. Each body waits under a handle that nobody knows until the end."""

from collections.abc import Iterable

from counterfoil.artifacts.catalog import BINARY, DETAILS
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep.snapshots.frames import Contents, Label, require_within, unsound
from counterfoil.values import pack

_BODY_OF = "SELECT body FROM artifacts WHERE tenant = ? AND handle = ?"
_NAME = """
    INSERT INTO artifacts (tenant, handle, body, loose, created_ms, details) VALUES (?, ?, ?, 0, ?, ?)
    ON CONFLICT (tenant, handle) DO UPDATE SET
        body = excluded.body, loose = 0, expires_ms = NULL, details = excluded.details
    WHERE artifacts.body IS NULL"""


class Arrivals:
    def __init__(self, ledger: Ledger, journals: list[Journal]) -> None:
        self._ledger, self._journals, self._journal = ledger, journals, journals[0]
        self._waiting: dict[str, list[Label]] = {}
        self._gone: list[str] = []

    def take(self, contents: Contents, pieces: Iterable[bytes]) -> None:
        require_within(contents.size, self._ledger.limits, "artifact_bytes")
        for label in contents.artifacts:
            if "content_type" not in label.details or not label.details.keys() <= set(DETAILS):
                raise unsound(f"the details of {label.handle} are malformed")
        with self._ledger.catalog.draft(pieces, content_type=BINARY) as draft:
            if (draft.body.sha256, draft.body.size_bytes) != (contents.sha256, contents.size):
                raise unsound(f"the bytes of {contents.artifacts[0].handle} do not have their SHA-256")
            with self._journal.write(synced=False) as writer:
                draft.publish(writer.tx)
                writer.tx.run("INSERT INTO mentions VALUES (?, ?)", self._journal.id, draft.handle)
        self._waiting[draft.handle] = contents.artifacts

    def require_all(self, gone: list[str]) -> None:
        """The file must account for exactly the handles that its events name."""
        self._gone = gone
        with self._ledger.db.read() as tx:
            sql = "SELECT handle FROM mentions WHERE session = ?"
            named = {handle for journal in self._journals for (handle,) in tx.all(sql, journal.id)}
        named -= self._waiting.keys()
        held = [label.handle for labels in self._waiting.values() for label in labels]
        if sorted(named) != sorted(held + gone):
            raise unsound("the artifacts that it holds are not those that its events name")

    def name(self, tx: Transaction) -> None:
        """Give each body its real handles. One that is here already must mean the same bytes."""
        tenant, now_ms = self._ledger.tenant, tx.now_ms()
        for interim, labels in self._waiting.items():
            ((body,),) = tx.all(_BODY_OF, tenant, interim)
            for label in labels:
                if tx.one(_BODY_OF, tenant, label.handle) not in (None, (None,), (body,)):
                    raise CounterfoilError(
                        "handle_clash",
                        f"The snapshot and this store hold different bytes under {label.handle}, as they do "
                        "after a scrub. Nothing was restored. Restore it in another store or tenant.",
                    )
                tx.run(_NAME, tenant, label.handle, body, min(label.created_ms, now_ms), pack(label.details))
            tx.run("DELETE FROM artifacts WHERE tenant = ? AND handle = ?", tenant, interim)
            tx.run("DELETE FROM mentions WHERE session = ? AND handle = ?", self._journal.id, interim)
        for handle in self._gone:
            tx.run(_NAME, tenant, handle, None, now_ms, pack({}))
