"""Reaching a server: the settings that every transaction needs, and how long to keep trying."""

import time

from counterfoil.db.migrations import FORMAT_VERSION
from counterfoil.db.postgres.address import Address
from counterfoil.db.postgres.wire import Failure, Statement, Wire
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits

NOW_MS = "(date_part('epoch', clock_timestamp()) * 1000)::bigint"

FORMAT_SETTING = "counterfoil.format"

_DEADLOCK = "40P01"
# libpq gives no SQLSTATE for a failure to connect.
_TRANSIENT = ("starting up", "shutting down", "recovery mode", "not yet accepting", "too many", "slots are")
_PERMANENT = ("password", "does not exist", "pg_hba.conf")
_LEAST_IDLE_SECONDS = 2
_PAUSE_SECONDS = 0.05


class Server:
    def __init__(self, address: Address, limits: Limits) -> None:
        self.address = address
        self.silence_seconds = 2 * limits.busy_seconds + 30
        # A wrong URL must fail at once. Once the store is open, a server that is away is waited for.
        self.is_waited_for = False
        self.busy_seconds = limits.busy_seconds
        settings = {
            "search_path": f"'\"{address.schema}\"'",
            "synchronous_commit": "replace(current_setting('synchronous_commit'), 'off', 'on')",
            "default_transaction_isolation": "'read committed'",
            "lock_timeout": _milliseconds(limits.busy_seconds),
            # A worker that freezes inside a transaction loses its locks when it loses its lease.
            "idle_in_transaction_session_timeout": _milliseconds(
                max(limits.lease_seconds, _LEAST_IDLE_SECONDS)
            ),
            # Every query has its index. A plan made while a table was small must not scan it later.
            "enable_seqscan": "'off'",
            "plan_cache_mode": "'force_generic_plan'",
            FORMAT_SETTING: f"'{FORMAT_VERSION}'",
            "jit": "'off'",
            "client_min_messages": "'error'",
        }
        self._for_session = _setting(settings, is_local=False)
        self.for_transaction = _setting(settings, is_local=True)

    def connect(self) -> Wire:
        wire = Wire(self.address.settings)
        if wire.encoding not in ("UTF8", "SQL_ASCII"):
            encoding = wire.encoding
            wire.close()
            raise CounterfoilError(
                "bad_location",
                f"The database at {self.address.location} has the encoding {encoding}, which cannot hold "
                "every name. Create one with ENCODING 'UTF8'.",
            )
        if wire.is_direct:
            wire.exchange([self._for_session], self.silence_seconds)
        return wire

    def waiting_for_locks(self, seconds: float) -> Statement:
        """For the rest of one transaction. It is never so short that a free lock could be missed."""
        milliseconds = _milliseconds(max(seconds, _PAUSE_SECONDS)).strip("'")
        return "SELECT set_config('lock_timeout', ?, true)", (milliseconds,)

    def pause_after(self, failure: Failure, deadline: float | None, seconds: float | None = None) -> float:
        """Raise the failure unless another try may do better. Return the time at which to give up."""
        text = str(failure)
        if self.is_waited_for:
            is_transient = not any(words in text for words in _PERMANENT)
        else:
            is_transient = any(words in text for words in _TRANSIENT)
        if failure.state != _DEADLOCK and not (failure.is_lost and is_transient):
            raise failure
        if deadline is None:
            return time.monotonic() + (self.busy_seconds if seconds is None else seconds)
        if time.monotonic() > deadline:
            raise failure
        time.sleep(_PAUSE_SECONDS)
        return deadline


def _milliseconds(seconds: float) -> str:
    return f"'{max(1, int(min(seconds * 1000, 2**31 - 1)))}'"


def _setting(settings: dict[str, str], *, is_local: bool) -> Statement:
    calls = (f"set_config('{name}', {value}, {is_local})" for name, value in settings.items())
    return f"SELECT {', '.join(calls)}", ()
