"""Files in a dict, from relative paths to bytes."""

import errno
import secrets
from collections.abc import MutableMapping

from counterfoil import disk
from counterfoil.values import to_bytes
from counterfoil.workspace.failures import failure
from counterfoil.workspace.mounts import MEMORY, Changed, Content, Entry, Fingerprint
from counterfoil.workspace.paths import within

_this_process = secrets.token_hex(8)


def _renew() -> None:
    global _this_process
    _this_process = secrets.token_hex(8)


disk.around_fork(in_child=_renew)


def is_foreign_memory(location: str) -> bool:
    return location.startswith(MEMORY) and not location.startswith(MEMORY + _this_process)


class MemoryClient:
    caveat: str | None = "Its files end with the process."
    keeps_revisions = False

    def __init__(self, files: MutableMapping[str, bytes | str]) -> None:
        self._files = files
        self.location = f"{MEMORY}{_this_process}-{id(files):x}"

    def get(self, path: str, revision: str | None, most_bytes: int) -> Content | None:
        if (data := self._data(path)) is not None and len(data) > most_bytes:
            raise failure(errno.EFBIG)
        return None if data is None else Content(data)

    def _data(self, path: str) -> bytes | None:
        data = self._files.get(path)
        return to_bytes(data) if isinstance(data, str) else data

    def still_has(self, path: str, known: Fingerprint) -> bool:
        return False

    def replace(self, path: str, before: Content | None, data: bytes | None) -> None:
        if self._data(path) != (before.data if before else None):
            raise Changed(path)
        if data is None:
            del self._files[path]
        else:
            self._files[path] = data

    def entries(self, path: str) -> list[Entry]:
        below = (within(name, path) if path else name for name in list(self._files))
        split = {name.partition("/")[:2] for name in below if name}
        return [Entry(name, "directory" if slash else "file") for name, slash in split]
