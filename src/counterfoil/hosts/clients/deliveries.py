"""Whether the outcome of a write has reached a host's model.

That the host has it is not enough: the host may be killed in a later hook, and a script may throw. So the
outcome stays undelivered in the ledger until the host's log shows it, which is looked up a little later, and
whenever an identical call comes first.
"""

import threading
import time
from contextlib import suppress
from typing import NamedTuple

from counterfoil.calls.state import CallRow, intent_of, state_of
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.hosts.clients.logs import Log, Logs
from counterfoil.hosts.clients.naming import Conversation
from counterfoil.ledger import records
from counterfoil.ledger.events import Delivered, Referred
from counterfoil.ledger.sessions import Ledger

_MOST_REMEMBERED = 10_000
_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 2, 10 * 60


class Given(NamedTuple):
    """The latest request that got, or is to get, a call's outcome."""

    id: str | None
    script: str | None
    log: Log | None
    has_left: bool
    unlogged: Conversation | None = None  # its host had yet to start its log, or keeps none


class Deliveries:
    def __init__(self, ledger: Ledger, logs: Logs) -> None:
        self._ledger, self._logs = ledger, logs
        self._lock = threading.Lock()
        self._given: dict[str, Given] = {}
        self._to_look_up: dict[str, float] = {}  # each with its deadline
        self._arrived: set[str] = set()
        self._timer: threading.Timer | None = None

    def given(self, ref: str) -> Given | None:
        return self._given.get(ref)

    def note(self, ref: str, given: Given) -> None:
        with self._lock:
            self._given[ref] = given
            if len(self._given) > _MOST_REMEMBERED:
                del self._given[next(iter(self._given))]
            if given.log or given.unlogged:
                self._to_look_up[ref] = time.monotonic() + _LONGEST_LOOK_SECONDS
                self._look_later()

    def has_arrived(self, tx: Transaction, row: CallRow, current: Log | None) -> bool:
        """For an undelivered outcome. `current` is the log of the conversation that asks."""
        if given := self.given(row.ref):
            verdict = self._logs.have_arrived(self._log_of(given), [given.id]).get(given.id)
            # A log lags, and a host that asks again has lived to show its model the last result.
            return verdict if verdict is not None else given.has_left and not given.script
        ids = _ids_of(tx, row)
        logs = dict.fromkeys([self._logs.of(Conversation.of_session(row.session_name)), current])
        if not any(any(self._logs.have_arrived(log, ids).values()) for log in logs):
            return False
        with self._lock:
            self._arrived.add(row.ref)
            self._look_later()
        return True

    def close(self) -> None:
        self._look_up()
        with self._lock:
            self._to_look_up.clear()
            if self._timer:
                self._timer.cancel()

    def _log_of(self, given: Given) -> Log | None:
        return self._logs.of(given.unlogged) if given.unlogged else given.log

    def _look_later(self) -> None:
        if not self._timer:
            self._timer = threading.Timer(_LOOK_SECONDS, self._look_up)
            self._timer.daemon = True
            self._timer.start()

    def _look_up(self) -> None:
        with self._lock:
            arrived, self._arrived = self._arrived, set()
            awaited = {ref: given for ref in self._to_look_up if (given := self.given(ref))}
        answered: set[str] = set()
        logs = {ref: self._log_of(given) for ref, given in awaited.items()}
        for log in set(logs.values()):
            refs = {given.id: ref for ref, given in awaited.items() if logs[ref] == log}
            left = {id: awaited[ref].has_left for id, ref in refs.items()}
            for id, verdict in (self._logs.have_arrived(log, list(refs)) if log else left).items():
                (arrived if verdict else answered).add(refs[id])
        with suppress(CounterfoilError):  # a lost mark costs a look in the log
            for ref in arrived:
                self._mark(ref)
        with self._lock:
            over = {ref for ref in arrived | answered if self.given(ref) is awaited.get(ref)}
            self._to_look_up = {
                ref: deadline
                for ref, deadline in self._to_look_up.items()
                if ref not in over and deadline > time.monotonic()
            }
            self._timer = None
            if self._to_look_up or self._arrived:
                self._look_later()

    def _mark(self, ref: str) -> None:
        with self._ledger.db.read() as tx:
            now = state_of(self._ledger, tx, ref)
        if now and now.row.undelivered:
            with self._ledger.journal(now.row.session, now.row.session_name).write(synced=False) as writer:
                writer.tx.allow_loss()
                writer.append(Delivered(refs=[ref]))


def _ids_of(tx: Transaction, row: CallRow) -> list[str | None]:
    """That of the call, and those of the requests in its session to which it was replayed."""
    [(head,)] = tx.all("SELECT head FROM sessions WHERE id = ?", row.session)
    later = (record.event for record in records.read(tx, row.session, row.intent, head, [Referred.kind]))
    replays = [
        each.id for each in later if isinstance(each, Referred) and each.ref == row.ref and not each.held
    ]
    return [intent_of(tx, row).id, *replays]
