"""`store.tokens`: bearer tokens, each for one tenant and one role. The store keeps only their hashes."""

import builtins
import hashlib
import hmac
import re
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from counterfoil.access.gate import Gate
from counterfoil.access.permissions import Caller, Role, checked_role
from counterfoil.db.interface import Row
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import checked_name
from counterfoil.values import moment, random_name

# The id finds the row, so that no lookup depends on the 200 random bits that follow it.
_ID_CHARS, _SECRET_CHARS = 10, 40
_ID = re.compile(rf"[a-z2-7]{{{_ID_CHARS}}}")
_TOKEN = re.compile(rf"cft_({_ID.pattern})_[a-z2-7]{{{_SECRET_CHARS}}}")
_COLUMNS = "id, tenant, role, label, created_ms, expires_ms, revoked_ms"
_LONGEST_LIFETIME = timedelta(days=36_500)


@dataclass(frozen=True, kw_only=True)
class Token:
    """`secret` is what a caller presents. Only `create` returns it."""

    id: str
    tenant: str
    role: Role
    label: str | None
    created: datetime
    expires: datetime | None
    revoked: datetime | None
    secret: str | None = field(default=None, repr=False)


class Tokens:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def create(
        self, role: Role, *, label: str | None = None, lifetime: float | timedelta | None = None
    ) -> Token:
        """A token for the store's tenant. With a `lifetime`, in seconds or as a timedelta, it expires."""
        id = random_name(_ID_CHARS)
        secret = f"cft_{id}_{random_name(_SECRET_CHARS)}"
        with self._gate.change("tokens.create", id) as tx:
            now_ms = tx.now_ms()
            expires_ms = None if lifetime is None else now_ms + _milliseconds(lifetime)
            label = None if label is None else checked_name(label, "token")
            row = (id, self._gate.caller.tenant, checked_role(role), label, now_ms, expires_ms, None)
            sql = f"INSERT INTO tokens ({_COLUMNS}, sha256) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            tx.run(sql, *row, _hashed(secret))
        return replace(_token(row), secret=secret)

    def revoke(self, id: str) -> bool:
        """End a token, named by its id or given whole. Return False if it had been revoked before."""
        known = _id_in(id)
        with self._gate.change("tokens.revoke", known) as tx:
            where = ("WHERE id = ? AND tenant = ?", known, self._gate.caller.tenant)
            if not tx.one(f"SELECT 1 FROM tokens {where[0]}", *where[1:]):
                raise CounterfoilError(
                    "not_found", "There is no token with that id. `counterfoil token list` lists them."
                )
            sql = f"UPDATE tokens SET revoked_ms = ? {where[0]} AND revoked_ms IS NULL"
            return tx.run(sql, tx.now_ms(), *where[1:]) > 0

    def list(self, *, all_tenants: bool = False) -> builtins.list[Token]:
        """Oldest first, the expired and revoked ones too."""
        if all_tenants:
            self._gate.require("all_tenants")
        with self._gate.look("tokens.list"), self._gate.db.read() as tx:
            sql = f"SELECT {_COLUMNS} FROM tokens WHERE tenant = ? OR ? = 1 ORDER BY created_ms, id"
            return [_token(row) for row in tx.all(sql, self._gate.caller.tenant, int(all_tenants))]


def authenticate(gate: Gate, secret: str | None) -> Caller:
    """Whoever holds a live token. Every failure gets the same answer; only the audit log tells them apart."""
    shown = _TOKEN.fullmatch(secret) if isinstance(secret, str) else None
    with gate.db.read() as tx:
        sql = "SELECT sha256, tenant, role, label, expires_ms, revoked_ms FROM tokens WHERE id = ?"
        row = tx.one(sql, shown[1]) if shown else None
        now_ms = tx.now_ms()
    is_genuine = hmac.compare_digest(_hashed(shown[0] if shown else ""), row[0] if row else bytes(32))
    if shown and row and is_genuine:
        _, tenant, role, label, expires_ms, revoked_ms = row
        caller = Caller(name=f"token:{shown[1]}", tenant=tenant, role=role, token=shown[1], label=label)
        if revoked_ms is None and (expires_ms is None or now_ms < expires_ms):
            return caller
        Gate(gate.db, caller).refused("authenticate", "expired" if revoked_ms is None else "revoked")
    else:
        Gate(gate.db, anonymous(gate.caller.tenant)).refused("authenticate", "unauthenticated")
    raise CounterfoilError(
        "unauthenticated",
        "The token is missing, wrong, expired or revoked. `counterfoil token create` makes a new one.",
    )


def anonymous(tenant: str) -> Caller:
    return Caller(name="anonymous", tenant=tenant, role="agent")


def _id_in(text: object) -> str | None:
    if not isinstance(text, str):
        return None
    if whole := _TOKEN.fullmatch(text):
        return whole[1]
    return text if _ID.fullmatch(text) else None


def _hashed(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()  # random, so a slow hash would add nothing


def _milliseconds(lifetime: float | timedelta) -> int:
    try:
        span = lifetime if isinstance(lifetime, timedelta) else timedelta(seconds=lifetime)
        if timedelta(0) < span <= _LONGEST_LIFETIME:
            return span // timedelta(milliseconds=1)
    except (TypeError, ValueError, OverflowError):
        pass
    raise CounterfoilError(
        "invalid_input",
        f"A token's lifetime is over 0 seconds and at most 100 years, not {str(lifetime)[:40]!a}.",
    )


def _token(row: Row) -> Token:
    id, tenant, role, label, created_ms, expires_ms, revoked_ms = row
    expires, revoked = (None if at_ms is None else moment(at_ms) for at_ms in (expires_ms, revoked_ms))
    return Token(
        id=id,
        tenant=tenant,
        role=role,
        label=label,
        created=moment(created_ms),
        expires=expires,
        revoked=revoked,
    )
