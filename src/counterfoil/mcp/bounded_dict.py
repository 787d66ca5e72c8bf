"""A dict that a long-lived gateway cannot fill its memory with."""

import threading
from typing import Generic, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class BoundedDict(Generic[_Key, _Value]):
    """Forgets its oldest entry once it has `most`."""

    def __init__(self, most: int = 1_000) -> None:
        self._most = most
        self._entries: dict[_Key, _Value] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, key: _Key, value: _Value) -> _Value | None:
        """Returns the value that had to go, if any."""
        with self._lock:
            self._entries[key] = value
            return self._entries.pop(next(iter(self._entries))) if len(self._entries) > self._most else None

    def keys(self) -> list[_Key]:
        with self._lock:
            return list(self._entries)

    def get(self, key: _Key) -> _Value | None:
        return self._entries.get(key)

    def pop(self, key: _Key) -> _Value | None:
        with self._lock:
            return self._entries.pop(key, None)
