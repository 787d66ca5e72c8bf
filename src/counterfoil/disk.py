"""Every durable file operation, and the calls that depend on the operating system."""

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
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


# Below, a file is a name in an open directory, so that no link swapped into its path can redirect the call.


def try_lock(descriptor: int) -> bool:
    """Lock an open file or directory against every other opening of it, in this process too."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough where a fork shares the descriptor


def create_file(directory: int, name: str, data: bytes, *, mode: int | None, like: int | None) -> None:
    """Write and sync a new file, with `mode` or with the owner, attributes and mode of the file `like`."""
    first_mode = 0o666 if mode is None and like is None else PRIVATE_FILE
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, first_mode, dir_fd=directory)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        if like is not None:
            mode = _copy_attributes(like, descriptor)
        if mode is not None:
            os.fchmod(descriptor, mode)
        sync(descriptor)
    finally:
        os.close(descriptor)


def _copy_attributes(source: int, target: int) -> int:
    """Copy what this user may, and return the mode that is left to set."""
    found = os.fstat(source)
    for owner, group in ((-1, found.st_gid), (found.st_uid, -1)):
        with suppress(OSError):
            os.fchown(target, owner, group)
    if sys.platform == "linux":
        with suppress(OSError):
            for attribute in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(target, attribute, os.getxattr(source, attribute))
    return stat.S_IMODE(found.st_mode)


def create_symlink(directory: int, name: str, target: bytes) -> None:
    os.symlink(target, os.fsencode(name), dir_fd=directory)


def create_directory(directory: int, name: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=directory)
    sync(directory)


def add_name(directory: int, name: str, new_directory: int, new_name: str) -> bool:
    """Give a file a second name, which must be free. False where the file system cannot."""
    try:
        os.link(name, new_name, src_dir_fd=directory, dst_dir_fd=new_directory, follow_symlinks=False)
    except OSError as error:
        if error.errno in (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK):
            return False
        raise
    return True


def rename(directory: int, name: str, new_name: str) -> None:
    os.replace(name, new_name, src_dir_fd=directory, dst_dir_fd=directory)


def remove(directory: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=directory)


def remove_directory_if_empty(directory: int, name: str) -> None:
    try:
        os.rmdir(name, dir_fd=directory)
    except OSError as error:
        must_stay = (errno.ENOTEMPTY, errno.EEXIST, errno.EACCES, errno.EPERM, errno.EBUSY)
        if error.errno not in (*must_stay, errno.ENOENT, errno.ENOTDIR):
            raise
