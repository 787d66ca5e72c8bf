"""Every durable file operation, and the calls that depend on the operating system."""

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path

from counterfoil.errors import CounterfoilError

PRIVATE_DIRECTORY, PRIVATE_FILE = 0o700, 0o600


def sync(descriptor: int) -> None:
    """Make a file's content, or a directory's entries, survive a power loss."""
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # fsync there stops at the drive's cache
    else:
        os.fsync(descriptor)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def make_private_directory(path: Path) -> None:
    """Create a directory and its missing parents for the owner alone. An empty one is made private too."""
    if not path.parent.exists():
        make_private_directory(path.parent)
    try:
        path.mkdir(PRIVATE_DIRECTORY)
    except FileExistsError:
        found = path.stat()
        is_shared = found.st_uid != os.geteuid() or found.st_mode & stat.S_ISVTX
        if any(path.iterdir()) or is_shared:
            return
    path.chmod(PRIVATE_DIRECTORY)  # the umask may have taken the owner's bits too
    sync_directory(path.parent)


def make_private_file(path: Path) -> None:
    """Create an empty file for the owner alone, unless it exists.

    A file that exists is not opened, because closing it would drop this process's locks on it.
    """
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE_FILE)
    except FileExistsError:
        return
    try:
        os.fchmod(descriptor, PRIVATE_FILE)
    finally:
        os.close(descriptor)
    sync_directory(path.parent)


def try_lock_byte(descriptor: int, offset: int, *, shared: bool = False) -> bool:
    """Lock one byte against other processes. The lock ends with this process, and no fork inherits it."""
    try:
        fcntl.lockf(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB, 1, offset)
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock_byte(descriptor: int, offset: int) -> None:
    fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, offset)


def around_fork(
    *,
    before: Callable[[], None] = lambda: None,
    in_parent: Callable[[], None] = lambda: None,
    in_child: Callable[[], None],
) -> None:
    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def refusal(error: OSError, path: Path) -> CounterfoilError:
    """What to tell a person when the store's own files cannot be used."""
    cause = error.strerror or str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return CounterfoilError(
            "disk_full", f"The disk that holds {path} is full. Free some space and retry."
        )
    if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM, errno.EBADF):
        return CounterfoilError(
            "read_only", f"{path} cannot be written: {cause}. Fix its permissions or choose another place."
        )
    return CounterfoilError("io_error", f"{path} cannot be used: {cause}. Fix that or choose another place.")
