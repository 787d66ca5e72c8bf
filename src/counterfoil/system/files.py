"""Every durable file operation."""

import errno
import fcntl
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from counterfoil.errors import CounterfoilError

PRIVATE_DIRECTORY, PRIVATE_FILE = 0o700, 0o600


def sync(descriptor: int) -> None:
    """Make a file's content, or a directory's entries, survive a power loss."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # fsync there stops at the drive's cache
            return
        except OSError as error:  # network, FAT and FUSE volumes lack it
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def open_directory(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


def sync_directory(path: Path) -> None:
    descriptor = open_directory(path)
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


def enter_directory(directory: int | None, name: str) -> int:
    """Open a directory that is not a link. Without `directory`, the name is a whole path."""
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)


def open_file(directory: int, name: str) -> int:
    """To read it. A link is refused, and a pipe that was swapped in does not block."""
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory)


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
    elif sys.platform == "darwin":
        import posix

        with suppress(OSError):  # Python has no xattr calls there, only the one that shutil copies with
            posix._fcopyfile(source, target, posix._COPYFILE_XATTR | posix._COPYFILE_ACL)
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
