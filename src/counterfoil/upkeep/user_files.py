"""The files that an owner names: read with clear refusals, and written privately, whole or not at all."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

from counterfoil.errors import CounterfoilError
from counterfoil.system import files, locks

File = str | os.PathLike[str] | IO[bytes]


def called(file: object) -> str:
    return os.fspath(file) if isinstance(file, str | os.PathLike) else "The input"


@contextmanager
def reading(file: File) -> Iterator[IO[bytes]]:
    try:
        if hasattr(file, "read"):
            yield cast(IO[bytes], file)
        else:
            with _path(file).open("rb") as stream:
                yield stream
    except OSError as error:
        code = "not_found" if isinstance(error, FileNotFoundError) else "io_error"
        cause = error.strerror or error
        raise CounterfoilError(code, f"{called(file)} cannot be read: {cause}. Check the path.") from error


def write(file: File, pieces: Iterable[bytes], store: Path | None) -> None:
    """An older file of that name stays whole until the new one is durable."""
    if hasattr(file, "write"):
        cast(IO[bytes], file).writelines(pieces)
        return
    path = _path(file)
    try:
        if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
            with path.open("wb") as stream:
                stream.writelines(pieces)
            return
        target = Path(os.path.realpath(path))
        if store and target.is_relative_to(store):
            raise CounterfoilError("bad_path", f"{path} is inside the store. Name a file somewhere else.")
        directory = files.open_directory(target.parent)
        try:
            _replace(directory, target.name, pieces)
        finally:
            os.close(directory)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise files.refusal(error, path) from error


def _replace(directory: int, name: str, pieces: Iterable[bytes]) -> None:
    prefix = f".counterfoil-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}-"
    _remove_leftovers(directory, prefix)
    part = f"{prefix}{secrets.token_hex(6)}.part"
    try:
        descriptor = os.open(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL, files.PRIVATE_FILE, dir_fd=directory)
        try:
            locks.try_lock(descriptor)  # tells it from a leftover
            os.fchmod(descriptor, files.PRIVATE_FILE)
            for piece in pieces:
                rest = memoryview(piece)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            files.sync(descriptor)
            files.rename(directory, part, name)
        finally:
            os.close(descriptor)
    except BaseException:
        with suppress(OSError):
            files.remove(directory, part)
        raise
    files.sync(directory)


def _remove_leftovers(directory: int, prefix: str) -> None:
    """Of earlier attempts at this file that were killed. An empty one may not have its lock yet."""
    for name in os.listdir(directory):
        if name.startswith(prefix):
            with suppress(OSError):
                descriptor = files.open_file(directory, name)
                try:
                    if os.fstat(descriptor).st_size and locks.try_lock(descriptor):
                        files.remove(directory, name)
                finally:
                    os.close(descriptor)


def _path(file: object) -> Path:
    if not isinstance(file, str | os.PathLike) or not os.fspath(file) or "\x00" in os.fspath(file):
        raise CounterfoilError("bad_path", f"Name a file by its path or give it open, not as {file!r:.80}.")
    return Path(os.path.expanduser(file))  # noqa: PTH111 (an unknown user's name stays as it is)
