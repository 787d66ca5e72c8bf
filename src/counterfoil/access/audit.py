"""`store.audit`: who did what to which key, and when. It never holds content."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from counterfoil.access.gate import OK, STARTED, Gate
from counterfoil.errors import CounterfoilError
from counterfoil.values import digest, moment

_LARGEST_NUMBER = 2**63 - 1
_RECENT = 200
_ERASING = ("scrub", "delete", "purge", "gc")


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """`outcome` is `ok`, a refusal's code, or `started` for work that is running or was cut off."""

    number: int
    at: datetime
    tenant: str
    who: str
    role: str
    action: str
    key: str | None
    id: str | None
    outcome: str


class Audit:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def entries(
        self,
        *,
        limit: int | None = None,
        before: int | None = None,
        since: datetime | None = None,
        action: str | None = None,
        key: str | None = None,
        refused: bool = False,
        all_tenants: bool = False,
    ) -> list[AuditEntry]:
        """Newest first. `before` is an entry's number, and `action` may be a family such as `tokens`."""
        if all_tenants:
            self._gate.require("all_tenants")
        with self._gate.look("audit.read"):
            tests: list[tuple[str, tuple[Any, ...]]] = []
            if not all_tenants:
                tests.append(("tenant = ?", (self._gate.caller.tenant,)))
            if before is not None:
                tests.append(("number < ?", (_count(before, "before"),)))
            if since is not None:
                tests.append(("at_ms >= ?", (int(since.timestamp() * 1000),)))
            if action is not None:
                family = f"{_printable(action)}."
                tests.append((f"substr(action || '.', 1, {len(family):d}) = ?", (family,)))
            if key is not None:
                tests.append(("key = ?", (_printable(key),)))
            if refused:
                tests.append(("outcome NOT IN (?, ?)", (OK, STARTED)))
            with self._gate.db.read() as tx:
                rows = tx.all(
                    "SELECT number, at_ms, tenant, who, role, action, key, id, outcome FROM audit"
                    f" WHERE {' AND '.join(test for test, _ in tests) or '1 = 1'}"
                    f" ORDER BY {'at_ms DESC, ' if all_tenants else ''}number DESC LIMIT ?",
                    *(value for _, values in tests for value in values),
                    _LARGEST_NUMBER if limit is None else _count(limit, "limit"),
                )
        names = ("tenant", "who", "role", "action", "key", "id", "outcome")
        return [
            AuditEntry(number=number, at=moment(at_ms), **dict(zip(names, rest, strict=True)))
            for number, at_ms, *rest in rows
        ]

    def refused(self, action: str, code: str, *, key: str | None = None) -> None:
        """Log a refusal that was made outside the store, such as by an HTTP server. Pass no content."""
        self._gate.refused(action, code, key)

    def allowed(self, action: str) -> None:
        """Likewise for what was allowed there, such as logging in."""
        self._gate.log(action, OK)

    def _last_erasure(self) -> str:
        """It changes as a scrub or a deletion starts and ends, so an open page can learn of those."""
        self._gate.require("inspect")
        with self._gate.db.read() as tx:
            rows = tx.all(
                "SELECT number, action, outcome FROM audit WHERE tenant = ? ORDER BY number DESC LIMIT ?",
                *(self._gate.caller.tenant, _RECENT),
            )
        return digest([list(row) for row in rows if row[1].endswith(_ERASING)]).hex()[:16]


def _count(value: object, name: str) -> int:
    if type(value) is not int or value < 0:
        raise CounterfoilError("invalid_input", f"`{name}` is a whole number, not {value!r}.")
    return min(value, _LARGEST_NUMBER)


def _printable(text: object) -> str:
    if not isinstance(text, str) or not text.isprintable():
        raise CounterfoilError("invalid_input", f"An action or a key is printable text, and {text!a} is not.")
    return text
