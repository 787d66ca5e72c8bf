"""Forks, what a process inherits, and whether a process of this machine still lives."""

import getpass
import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path


def around_fork(
    *,
    before: Callable[[], None] = lambda: None,
    in_parent: Callable[[], None] = lambda: None,
    in_child: Callable[[], None],
) -> None:
    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def given_environment() -> dict[str, str]:
    """Where no locale is set, as under most hosts, Python sets `LC_CTYPE` for itself. That is undone."""
    given = dict(os.environ)
    with suppress(OSError):
        at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        given.pop("LC_CTYPE", None)
        given.update(entry.partition("=")[::2] for entry in at_start if entry.startswith("LC_CTYPE="))
    return given


def without_store_urls(environment: Mapping[str, str]) -> dict[str, str]:
    """A store's URL may hold a password, and what another program prints may reach the model."""
    return {
        name: value
        for name, value in environment.items()
        if not (name.startswith("COUNTERFOIL_") and "://" in value)
    }


def account_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())


def this_machine() -> str | None:
    """The same for processes that can see each other's ids. None where that cannot be told."""
    try:
        if Path("/proc/self").readlink().name != str(os.getpid()):
            return None
        parts = (Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").readlink())
    except OSError:
        return None
    return hashlib.sha256(repr((*parts, os.uname().nodename)).encode()).hexdigest()[:32]


def has_ended(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
        state = Path(f"/proc/{process_id}/stat").read_bytes().rpartition(b")")[2].split()[0]
    except (ProcessLookupError, FileNotFoundError):
        return True
    except OSError:  # it is another user's
        return False
    return state in (b"Z", b"X")
