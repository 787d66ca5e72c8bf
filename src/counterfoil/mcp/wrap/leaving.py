"""The outcomes of writes that are on their way to a client over a network, from any link of this process.

Until it is known whether one has left, an identical write could be a retry or a deliberate repeat. It waits.
"""

import threading
from collections import Counter

from counterfoil.mcp.protocol.exchange import OnDelivery

_leaving: Counter[bytes] = Counter()
_lock = threading.Lock()


def is_leaving(likeness: bytes) -> bool:
    return likeness in _leaving


def leaving(likeness: bytes, receipt: OnDelivery) -> OnDelivery:
    with _lock:
        _leaving[likeness] += 1

    def arrived(is_delivered: bool) -> None:
        try:
            receipt(is_delivered)
        finally:
            with _lock:
                _leaving[likeness] -= 1
                if not _leaving[likeness]:
                    del _leaving[likeness]

    return arrived
