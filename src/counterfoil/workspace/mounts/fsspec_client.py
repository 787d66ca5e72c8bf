"""Any filesystem of fsspec. Only calls that take a path to the letter are used, since others expand globs."""

import errno
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from counterfoil.workspace.mounts.paths import joined, without_credentials
from counterfoil.workspace.mounts.refusals import failure
from counterfoil.workspace.mounts.storage import Changed, Content, Entry, Fingerprint, are_same

_CAUSE_CHARS = 200


class FilesystemClient:
    caveat: str | None = (
        "Writes are neither atomic nor conditional: a file is compared just before it is replaced."
    )
    keeps_revisions = False

    def __init__(self, filesystem: Any, root: str, location: str) -> None:
        self._filesystem, self._root, self.location = filesystem, root, location

    def get(self, path: str, revision: str | None, most_bytes: int) -> Content | None:
        with self._using(path) as whole:
            try:
                found = self._filesystem.info(whole)
                if found["type"] == "directory":
                    return None
                if (found.get("size") or 0) > most_bytes:
                    raise failure(errno.EFBIG)
                data = self._filesystem.cat_file(whole)
            except (FileNotFoundError, NotADirectoryError):
                return None
            if len(data) > most_bytes:
                raise failure(errno.EFBIG)
            return Content(bytes(data))

    def still_has(self, path: str, known: Fingerprint) -> bool:
        return False

    def replace(self, path: str, before: Content | None, data: bytes | None) -> None:
        try:
            now = self.get(path, None, len(before.data) if before else 0)
        except OSError as error:
            raise Changed(path) if error.errno == errno.EFBIG else error from None
        if not are_same(now, before):
            raise Changed(path)
        with self._using(path) as whole:
            if data is None:
                self._filesystem.rm_file(whole)
                return
            if before is None and "/" in path:
                self._filesystem.makedirs(posixpath.dirname(whole), exist_ok=True)
            self._filesystem.pipe_file(whole, data)

    def entries(self, path: str) -> list[Entry]:
        with self._using(path) as whole:
            try:
                found = self._filesystem.ls(whole, detail=True)
            except (FileNotFoundError, NotADirectoryError):
                return []
        names = {each["name"].strip("/"): each["type"] for each in found}
        names.pop(whole.strip("/"), None)  # a file lists itself
        return [
            Entry(posixpath.basename(name), "directory" if kind == "directory" else "file")
            for name, kind in names.items()
        ]

    @contextmanager
    def _using(self, path: str) -> Iterator[str]:
        try:
            self._filesystem.invalidate_cache()
            yield joined(self._root, path)
        except Exception as error:  # each filesystem has errors of its own
            if isinstance(error, OSError) and error.errno in _PLAIN:
                raise
            cause = without_credentials(f"{type(error).__name__}: {error}")[:_CAUSE_CHARS]
            if isinstance(error, NotImplementedError):
                raise failure(errno.ENOTSUP, cause="its filesystem lacks the operation") from error
            number = errno.EACCES if isinstance(error, PermissionError) else errno.EHOSTUNREACH
            raise failure(number, cause=cause) from error


_PLAIN = (errno.EFBIG, errno.EISDIR, errno.ENOTDIR, errno.ENOSPC, errno.EROFS, errno.EACCES)
