"""A worker that died on this very machine need not be waited for until its lease lapses."""

import hashlib
import os
from pathlib import Path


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
