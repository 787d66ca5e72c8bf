"""What a model is told when a mount fails, by `errno`."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.outcomes import Status
from counterfoil.workspace.replies import Refusal

IS_MOUNT_POINT = errno.EREMOTE  # the system says EBUSY, which here means a lock

_FAILURES: dict[int | None, tuple[Status, str, str]] = {
    errno.EXDEV: ("denied", "store_path", "belongs to Counterfoil's store, which file tools cannot use."),
    errno.ELOOP: ("denied", "bad_link", "passes through a link that loops or has just appeared."),
    errno.EISDIR: ("invalid_input", "is_directory", "is a directory. Name a file: list_files shows them."),
    errno.ENOTDIR: ("invalid_input", "not_a_directory", "needs a directory where there is a file."),
    errno.ENXIO: ("denied", "not_a_file", "is a device, a pipe or a socket. Only files can be used."),
    errno.EFBIG: ("invalid_input", "too_large", "is over the limit of {most:,} bytes. Use another tool."),
    errno.ENAMETOOLONG: ("invalid_input", "bad_path", "has a name that is too long. Choose a shorter one."),
    errno.EMLINK: (
        "denied",
        "hard_link",
        "has another hard link, which would not show the change. Ask the user to separate the two names.",
    ),
    IS_MOUNT_POINT: (
        "denied",
        "mount_point",
        "is a bind mount of one file, which cannot be replaced. Ask the user to mount its directory instead.",
    ),
    errno.EINVAL: ("invalid_input", "bad_path", "is not a name that this mount can hold. Choose another."),
    errno.ENOTSUP: ("denied", "not_supported", "is on a mount that cannot do this: {cause}."),
    errno.EHOSTUNREACH: (
        "failed",
        "unreachable",
        "is on a mount that cannot be reached: {cause}. Try again.",
    ),
    errno.ENOENT: ("not_found", "not_found", "does not exist. list_files shows what does."),
    errno.EBUSY: ("failed", "busy", "stayed locked by another process. Try again."),
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EROFS),
        ("denied", "permission_denied", "cannot be used: {cause}. Ask the user to fix its permissions."),
    ),
    **dict.fromkeys(
        (errno.ENOSPC, errno.EDQUOT),
        ("failed", "disk_full", "is on a disk that is full. Free some space, then try again."),
    ),
    None: ("failed", "io_error", "cannot be used: {cause}. Try again, or tell the user."),
}


def refusal_for(path: str, number: int | None, cause: str | None, most_bytes: int) -> Refusal:
    status, code, words = _FAILURES.get(number, _FAILURES[None])
    message = f"{path} {words.format(most=most_bytes, cause=cause)}"
    return Refusal(status, code, message, retryable=status == "failed")


def failure(number: int, path: str | None = None, *, cause: str | None = None) -> OSError:
    return OSError(number, cause or os.strerror(number), path)


@contextmanager
def about(path: str) -> Iterator[None]:
    """Name the path in whatever fails."""
    try:
        yield
    except OSError as error:
        error.filename = path
        raise
