"""The way into every owner operation: it asks the permission table, and writes the audit log."""

from collections.abc import Iterator
from contextlib import suppress

from counterfoil.access.permissions import Caller
from counterfoil.db import Database, Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.system.interrupts import contextmanager

OK, STARTED = "ok", "started"

_LONGEST_FIELD = 1_300
_UNWRITABLE = ("read_only", "disk_full")
_NOT_WORTH_RETRYING = (*_UNWRITABLE, "busy", "closed")


class Gate:
    """One caller's. `key` and `id` name what an operation is about, and are never its content."""

    def __init__(self, db: Database, caller: Caller) -> None:
        self.db, self.caller = db, caller

    def require(self, action: str, key: str | None = None, id: str | None = None) -> None:
        """Refuse, and log the refusal, unless the table in `permissions.py` allows this caller the action.

        This is why a person's conversations stay theirs. They are in tables of their own, which no event,
        handle or search names. `Conversations` alone gives those to a caller, and each of its methods comes
        here first, as tokens and the audit log do. The caller's role and tenant were fixed when it was
        authenticated, and the table gives an agent nothing but `tools`, and a viewer only `inspect`.
        """
        if not self.caller.may(action):
            self.refused(action, "denied", key, id)
            raise CounterfoilError(
                "denied",
                f"This caller may not use {action}. Nothing was changed. Ask the store's owner to do it.",
            )

    def refused(self, action: str, code: str, key: str | None = None, id: str | None = None) -> None:
        self.log(action, code, key, id)

    def log(self, action: str, outcome: str, key: str | None = None, id: str | None = None) -> None:
        """What was decided stands even if it cannot be logged."""
        with suppress(CounterfoilError), self.db.write() as tx:
            self._append(tx, action, outcome, key, id)

    @contextmanager
    def look(self, action: str, key: str | None = None, id: str | None = None) -> Iterator[None]:
        """A read, logged before its answer is given. A store that cannot be written stays readable."""
        with self.guarded(action, key, id):
            yield
        try:
            with self.db.write() as tx:
                self._append(tx, action, OK, key, id)
        except CounterfoilError as error:
            if error.code not in _UNWRITABLE:
                raise

    @contextmanager
    def change(self, action: str, key: str | None = None, id: str | None = None) -> Iterator[Transaction]:
        """A write of one transaction, which commits together with its entry."""
        with self.guarded(action, key, id), self.db.write() as tx:
            yield tx
            self._append(tx, action, OK, key, id)

    @contextmanager
    def operation(self, action: str, key: str | None = None, id: str | None = None) -> Iterator[None]:
        """Work of many steps. Its entry comes first, and stays `started` if the work is cut off.

        It runs on a full disk too, since it may be what frees the space, and is then logged at its end.
        """
        self.require(action, key, id)
        number, outcome = None, STARTED
        try:
            with self.db.write() as tx:
                appended = self._append(tx, action, STARTED, key, id)
            number = appended
        except CounterfoilError as error:
            if error.code not in _UNWRITABLE:
                raise
        try:
            yield
            outcome = OK
        except CounterfoilError as error:
            outcome = error.code
            raise
        finally:
            with suppress(CounterfoilError), self.db.write() as tx:
                sql = "UPDATE audit SET outcome = ? WHERE tenant = ? AND number = ?"
                if number is None or not tx.run(sql, outcome, self.caller.tenant, number):
                    self._append(tx, action, outcome, key, id)

    @contextmanager
    def guarded(self, action: str, key: str | None = None, id: str | None = None) -> Iterator[None]:
        """A step towards an operation, of which only a refusal is logged."""
        self.require(action, key, id)
        try:
            yield
        except CounterfoilError as error:
            if error.code not in _NOT_WORTH_RETRYING:
                self.refused(action, error.code, key, id)
            raise

    def _append(self, tx: Transaction, action: str, outcome: str, key: str | None, id: str | None) -> int:
        # Each tenant counts alone, since gaps in shared numbers would tell of the others.
        tenant = self.caller.tenant
        tx.lock(b"audit " + tenant.encode())
        number = tx.all("SELECT COALESCE(MAX(number), 0) + 1 FROM audit WHERE tenant = ?", tenant)[0][0]
        fields = (self.caller.name, self.caller.role, action, key, id, outcome)
        row = (tenant, number, tx.now_ms(), *map(_storable, fields))
        tx.run("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
        return int(number)


def _storable(field: object) -> str | None:
    if not isinstance(field, str):
        return None
    return "".join(char if char.isprintable() else "\ufffd" for char in field[:_LONGEST_FIELD])
