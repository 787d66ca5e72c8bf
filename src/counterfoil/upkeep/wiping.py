"""Wiping what has been deleted: now, or as soon as the reader that stands in the way has gone.

Until then the deleted sessions' empty rows say that a wipe is owed. So if this process ends first, the next
`gc` or `delete` does it.
"""

import threading
import time
from contextlib import suppress

from counterfoil.errors import CounterfoilError
from counterfoil.ledger import removal
from counterfoil.ledger.sessions import Ledger
from counterfoil.system.processes import around_fork

_READER_SECONDS = 5  # one that stays longer is a backup or the like, and may stay for hours
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 10

_owed: dict[Ledger, set[int]] = {}  # each has a thread
_lock = threading.Lock()


def wipe(ledger: Ledger, emptied: list[int]) -> bool:
    try:
        if _try(ledger, emptied):
            return True
    except CounterfoilError as error:
        if error.code != "disk_full":
            raise
        return False
    with _lock:
        if ledger not in _owed:
            threading.Thread(
                target=_keep_trying, args=(ledger,), name="counterfoil-wipe", daemon=True
            ).start()
        _owed.setdefault(ledger, set()).update(emptied)
    return False


def _try(ledger: Ledger, emptied: list[int]) -> bool:
    seconds = min(_READER_SECONDS, ledger.limits.busy_seconds)
    try:
        if is_wiped := ledger.db.wipe(thorough=True, seconds=seconds):
            removal.drop(ledger, emptied)
    except CounterfoilError as error:
        if error.code != "busy":
            raise
        return False
    return is_wiped


def _keep_trying(ledger: Ledger) -> None:
    pause_seconds = _FIRST_PAUSE_SECONDS
    with suppress(CounterfoilError):  # the store has been closed, say
        while True:
            time.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            with _lock:
                emptied = set(_owed[ledger])
            left = [id for id in removal.being_removed(ledger) if id in emptied]
            if left and not _try(ledger, left):
                continue
            with _lock:
                _owed[ledger] -= emptied
                if not _owed[ledger]:
                    del _owed[ledger]
                    return
    with _lock:
        del _owed[ledger]


def _leave_them_to_the_parent() -> None:
    global _lock
    _lock = threading.Lock()
    _owed.clear()


around_fork(in_child=_leave_them_to_the_parent)
