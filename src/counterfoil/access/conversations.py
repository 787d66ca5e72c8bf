"""`store.conversations`: an application's own chat records, filed under document keys, for owners alone."""

import builtins
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from counterfoil.access.chat_records import (
    ID,
    KEY,
    check_id,
    check_key,
    checked_record,
    matching,
    sealed,
    unsealed,
)
from counterfoil.access.gate import Gate
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits
from counterfoil.values import moment, random_name, to_text

_log = logging.getLogger("counterfoil")

_STILL_READ = "a reader keeps the old bytes in the database's files"
_OF_KEY = "FROM conversations WHERE tenant = ? AND key = ?"
_LARGEST_CAP = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """`size` is in bytes. Only `get` gives the `text`, and only `write` the ids that it `trimmed`."""

    key: str
    id: str
    size: int
    updated: datetime
    version: str
    text: str | None = field(default=None, repr=False)
    trimmed: tuple[str, ...] = ()


@dataclass(frozen=True)
class ConversationSettings:
    """`cap` is the most records that one key keeps."""

    enabled: bool = True
    cap: int | None = None


class Conversations:
    def __init__(self, gate: Gate, limits: Limits) -> None:
        self._gate, self._limits, self._tenant = gate, limits, gate.caller.tenant

    def write(
        self, key: str, id: str, text: str | bytes, *, if_version: str | None = None, if_absent: bool = False
    ) -> Conversation:
        """Create or replace a record. If a condition does not hold, it is refused with `conflict`."""
        with self._gate.guarded("conversations.write", *_loggable(key, id)):
            with self._gate.db.read() as tx:
                cap = self._admit(tx, key, id).cap
            size, *stored = sealed(checked_record(text, self._limits))
        with self._gate.change("conversations.write", key, id) as tx:
            self._lock(tx, key)
            (found,) = tx.one(f"SELECT version {_OF_KEY} AND id = ?", self._tenant, key, id) or (None,)
            if (if_absent and found) or if_version not in (None, found):
                raise _conflict(key, id, exists=bool(found), if_absent=if_absent)
            self._remove(tx, key, [id])
            # Clocks tie and step back, so a counter says which record is the newest.
            turn = tx.all(f"SELECT COALESCE(MAX(turn), 0) + 1 {_OF_KEY}", self._tenant, key)[0][0]
            version, now_ms = random_name(16), tx.now_ms()
            row = (self._tenant, key, id, turn, version, now_ms, size, *stored)
            tx.run("INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
            trimmed = self._ids(tx, key)[cap:] if cap else []
            self._remove(tx, key, trimmed)
        if trimmed and not self._gate.db.wipe():  # the write stands, and must not look refused
            _log.warning(
                "Records under %s were trimmed, but %s. The next removal wipes them.", key, _STILL_READ
            )
        return Conversation(
            key=key, id=id, size=size, updated=moment(now_ms), version=version, trimmed=tuple(trimmed)
        )

    def read(self, key: str, id: str) -> str:
        """The text, exactly as it was written."""
        return self.get(key, id).text or ""

    def get(self, key: str, id: str) -> Conversation:
        """The text together with its version, for a conditional `write`."""
        with self._gate.look("conversations.read", *_loggable(key, id)), self._gate.db.read() as tx:
            self._admit(tx, key, id)
            sql = f"SELECT size_bytes, updated_ms, version, checksum, data {_OF_KEY} AND id = ?"
            if not (row := tx.one(sql, self._tenant, key, id)):
                raise CounterfoilError("missing", f"There is no record {id} under {key}. `list` names them.")
            size, updated_ms, version, checksum, data = row
            text = to_text(unsealed(checksum, data))
        return Conversation(key=key, id=id, size=size, updated=moment(updated_ms), version=version, text=text)

    def list(self, key: str) -> builtins.list[Conversation]:
        """A key's records, newest first."""
        with self._gate.look("conversations.list", matching(KEY, key)), self._gate.db.read() as tx:
            self._admit(tx, key)
            sql = f"SELECT id, size_bytes, updated_ms, version {_OF_KEY} ORDER BY turn DESC"
            return [
                Conversation(key=key, id=id, size=size, updated=moment(updated_ms), version=version)
                for id, size, updated_ms, version in tx.all(sql, self._tenant, key)
            ]

    def keys(self) -> builtins.list[str]:
        """The keys that have records, sorted."""
        with self._gate.look("conversations.keys"), self._gate.db.read() as tx:
            self._admit(tx)
            sql = "SELECT DISTINCT key FROM conversations WHERE tenant = ?"
            return sorted(key for (key,) in tx.all(sql, self._tenant))

    def delete(self, key: str, id: str) -> bool:
        """Remove a record for good, and say whether it existed."""
        with self._gate.change("conversations.delete", *_loggable(key, id)) as tx:
            self._admit(tx, key, id)
            self._lock(tx, key)
            removed = self._remove(tx, key, [id])
        self._leave_no_trace()
        return removed > 0

    def purge(self, key: str, only: Iterable[str] | None = None) -> int:
        """Remove a key's records, or `only` those with these ids, and return how many went."""
        is_list = isinstance(only, Iterable) and not isinstance(only, str | bytes)
        named = [*only] if only is not None and is_list else []  # outside the transaction: it may be lazy
        with self._gate.change("conversations.purge", matching(KEY, key)) as tx:
            self._admit(tx, key, *named)
            if only is not None and not is_list:
                raise CounterfoilError("bad_id", "`only` is a list of ids. Nothing was removed.")
            self._lock(tx, key)
            removed = self._remove(tx, key, self._ids(tx, key) if only is None else named)
        self._leave_no_trace()
        return removed

    def configure(self, *, enabled: bool | None = None, cap: int | None = None) -> ConversationSettings:
        """Change the tenant's settings that are given, and return them all. A `cap` of 0 lifts the cap."""
        with self._gate.change("conversations.configure") as tx:
            is_count = cap is None or (type(cap) is int and 0 <= cap <= _LARGEST_CAP)
            if not is_count or not isinstance(enabled, bool | None):
                raise CounterfoilError(
                    "invalid_input", "`enabled` is true or false, and `cap` is a count of records, or 0."
                )
            self._lock(tx, "")
            old = self._settings(tx)
            new = ConversationSettings(
                old.enabled if enabled is None else enabled, old.cap if cap is None else cap or None
            )
            tx.run("DELETE FROM conversation_settings WHERE tenant = ?", self._tenant)
            sql = "INSERT INTO conversation_settings VALUES (?, ?, ?)"
            tx.run(sql, self._tenant, int(new.enabled), new.cap)
        return new

    def _settings(self, tx: Transaction) -> ConversationSettings:
        row = tx.one("SELECT enabled, cap FROM conversation_settings WHERE tenant = ?", self._tenant)
        return ConversationSettings(bool(row[0]), row[1]) if row else ConversationSettings()

    def _admit(self, tx: Transaction, *key_and_ids: object) -> ConversationSettings:
        settings = self._settings(tx)
        if not settings.enabled:
            raise CounterfoilError(
                "disabled", "Conversations are off. `counterfoil conversations configure --on` turns them on."
            )
        for at, name in enumerate(key_and_ids):
            (check_id if at else check_key)(name)
        return settings

    def _lock(self, tx: Transaction, key: str) -> None:
        tx.lock(lock_name(self._tenant, key))

    def _ids(self, tx: Transaction, key: str) -> builtins.list[str]:
        return [id for (id,) in tx.all(f"SELECT id {_OF_KEY} ORDER BY turn DESC", self._tenant, key)]

    def _remove(self, tx: Transaction, key: str, ids: Iterable[str]) -> int:
        return sum(tx.run(f"DELETE {_OF_KEY} AND id = ?", self._tenant, key, id) for id in ids)

    def _leave_no_trace(self) -> None:
        if not self._gate.db.wipe():
            raise CounterfoilError(
                "not_wiped",
                f"The removal is done, but {_STILL_READ}. End that reader, then repeat the removal.",
            )


def lock_name(tenant: str, key: str) -> bytes:
    return f"conversations {key} {tenant}".encode()


def _loggable(key: object, id: object) -> tuple[str | None, str | None]:
    return matching(KEY, key), matching(ID, id)


def _conflict(key: str, id: str, *, exists: bool, if_absent: bool) -> CounterfoilError:
    how = "exists already" if exists and if_absent else "has another version" if exists else "does not exist"
    return CounterfoilError(
        "conflict",
        f"The record {id} under {key} {how}. Nothing was written. Read it again, then redo the write.",
    )
