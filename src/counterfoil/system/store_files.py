"""A local store's files, which other processes have open too, and which may be read-only."""

import os
import shutil
import stat
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from counterfoil.system import files


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK)


def look_up(path: str) -> os.stat_result | None:
    """What the path leads to now, if anything."""
    try:
        return os.stat(path)  # noqa: PTH116 (every write does this, and a Path takes twice as long)
    except (FileNotFoundError, NotADirectoryError):
        return None


def identity_of(path: str) -> tuple[int, int] | None:
    found = look_up(path)
    return found and (found.st_dev, found.st_ino)


def make_like(path: Path, model: int) -> None:
    """Create an empty file with the mode and the owner of an open one, unless it exists."""
    found = os.fstat(model)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, files.PRIVATE_FILE)
    except FileExistsError:
        return
    try:
        with suppress(OSError):  # only root may, and only root would shut the owner out
            os.fchown(descriptor, found.st_uid, found.st_gid)
        os.fchmod(descriptor, stat.S_IMODE(found.st_mode))
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        files.sync(descriptor)
    finally:
        os.close(descriptor)


class PrivateDirectory:
    """A temporary one. It goes with `remove`, this object or this process, and never with a forked child."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="counterfoil-")).resolve()
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: Path, maker: int) -> None:
    if os.getpid() == maker:
        shutil.rmtree(path, ignore_errors=True)
