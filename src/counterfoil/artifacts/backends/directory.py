"""Objects as private files, in a directory that every worker mounts at the same path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from counterfoil.errors import CounterfoilError
from counterfoil.system import files


class DirectoryBackend:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.location = str(root)
        self._expected: set[Path] = set()

    def expect(self, folder: str) -> None:
        """Never make this folder anew: on a worker that lacks the mount, nobody else could read it."""
        self._expected.add(self._root / folder)

    def _require_mounted(self, folder: Path) -> None:
        if folder in self._expected and not folder.is_dir():
            raise CounterfoilError(
                "backend_unavailable",
                f"The store's artifacts are in {folder}, which is not there. Mount it, or if it is lost for "
                "good, create it empty.",
            )

    def put(self, key: str, data: bytes) -> None:
        """Nobody reads an object before its put has returned, so it needs no temporary name."""
        path = self._root / key
        with self._refusing():
            if not path.parent.is_dir():
                self._require_mounted(path.parent)
                files.make_private_directory(self._root)
                files.make_private_directory(path.parent)
            with _opened(path.parent) as directory:
                files.remove(directory, path.name)
                files.create_file(directory, path.name, data, mode=files.PRIVATE_FILE, like=None)
                files.sync(directory)

    def get(self, key: str, offset: int, size: int) -> bytes | None:
        path = self._root / key
        with self._refusing(), suppress(FileNotFoundError), _opened(path) as file:
            return os.pread(file, size, offset)
        self._require_mounted(path.parent)
        return None

    def delete(self, key: str) -> None:
        path = self._root / key
        self._require_mounted(path.parent)
        with self._refusing(), suppress(FileNotFoundError), _opened(path.parent) as directory:
            files.remove(directory, path.name)
            files.sync(directory)

    def keys(self, prefix: str) -> Iterator[str]:
        with self._refusing(), suppress(FileNotFoundError), os.scandir(self._root / prefix) as entries:
            yield from (prefix + entry.name for entry in entries)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise files.refusal(error, self._root) from error


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
