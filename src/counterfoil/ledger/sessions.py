"""A tenant's sessions."""

import weakref
from collections import deque
from dataclasses import dataclass
from datetime import datetime

from counterfoil.artifacts.catalog import Catalog, moment
from counterfoil.artifacts.vault import Vault
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.deliveries import Deliveries
from counterfoil.ledger.events import Opened
from counterfoil.ledger.journal import Journal
from counterfoil.limits import Limits

# Holds what must outlive deleted sessions: see upkeep/remnants.py. It is not listed.
REMNANTS = "(deleted)"

_LONGEST_NAME = 200
_WARM_SESSIONS = 16


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """`position` is how many events the session holds."""

    name: str
    format: str
    position: int
    created: datetime
    updated: datetime


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise CounterfoilError(
            "bad_name",
            f"A {what}'s name is 1 to {_LONGEST_NAME} printable characters, and {str(name)[:60]!a} is not.",
        )
    return name


class Ledger:
    """All that one tenant has in a store."""

    def __init__(self, vault: Vault, tenant: str, limits: Limits) -> None:
        self.db, self.tenant, self.limits = vault.db, checked_name(tenant, "tenant"), limits
        self.catalog = Catalog(vault.db, tenant, limits, vault)
        self._journals: weakref.WeakValueDictionary[int, Journal] = weakref.WeakValueDictionary()
        self._warm: deque[Journal] = deque(maxlen=_WARM_SESSIONS)  # keeps their folds between uses
        self._others: dict[str, Ledger] = {}
        self.deliveries = Deliveries()

    def close(self) -> None:
        for ledger in (self, *self._others.values()):
            ledger.deliveries.flush()
        self.catalog.vault.close()
        self.db.close()

    def of_tenant(self, tenant: str) -> "Ledger":
        """Another tenant's part of the same store, kept so that its folds last from request to request."""
        if tenant == self.tenant:
            return self
        return self._others.get(tenant) or self._others.setdefault(
            tenant, Ledger(self.catalog.vault, tenant, self.limits)
        )

    def of_every_tenant(self) -> list["Ledger"]:
        """Those with sessions, artifacts or conversations. A name that is not printable is a hidden one."""
        tables = ("sessions", "artifacts", "conversations")
        with self.db.read() as tx:
            rows = tx.all(" UNION ".join(f"SELECT tenant FROM {table}" for table in tables))
        return [self.of_tenant(tenant) for (tenant,) in sorted(rows) if tenant.isprintable()]

    def journal(self, session_id: int, name: str) -> Journal:
        journal = self._journals.get(session_id)
        if journal is None:
            journal = self._journals.setdefault(session_id, Journal(self.db, session_id, name))
            self._warm.append(journal)
        return journal

    def find(self, name: str) -> Journal | None:
        checked_name(name, "session")
        with self.db.read() as tx:
            row = tx.one("SELECT id FROM sessions WHERE tenant = ? AND name = ?", self.tenant, name)
        return self.journal(row[0], name) if row else None

    def get(self, name: str) -> Journal:
        if journal := self.find(name):
            return journal
        raise CounterfoilError(
            "not_found", f"There is no session {name!r}. `counterfoil sessions` lists them."
        )

    def create(self, tx: Transaction, name: str, opened: Opened) -> int | None:
        """Return the new session's id, or None if the name is taken."""
        now_ms = tx.now_ms()
        row = tx.one(
            "INSERT INTO sessions (tenant, name, format, head, configured, created_ms, updated_ms)"
            " VALUES (?, ?, ?, 1, 1, ?, ?) ON CONFLICT (tenant, name) DO NOTHING RETURNING id",
            *(self.tenant, checked_name(name, "session"), opened.format, now_ms, now_ms),
        )
        if row is None:
            return None
        records.insert(tx, row[0], records.Record(1, now_ms, opened))
        return int(row[0])

    def sessions(self) -> list[SessionInfo]:
        with self.db.read() as tx:
            rows = tx.all(
                "SELECT name, format, head, created_ms, updated_ms FROM sessions WHERE tenant = ?"
                " ORDER BY updated_ms DESC, id DESC",
                self.tenant,
            )
        return [
            SessionInfo(name=name, format=format, position=head, created=moment(born), updated=moment(last))
            for name, format, head, born, last in rows
            if name != REMNANTS
        ]
