"""`~/.counterfoil`, which `setup` makes. Its place depends on HOME alone, since hosts pass on little else.

launcher        what the hosts' settings name
setups.json     what the owner chose
run/            the resident process's socket and lock, and a lock for each open host's server
status/         an empty file for each kind of thing that was last seen or missed, which its time dates
resident.log    why
"""

import fcntl
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from counterfoil.hosts.resident import client
from counterfoil.system import locks, processes

NAME = ".counterfoil"


@dataclass(frozen=True)
class Gap:
    """Events of a host's that went unrecorded for one cause."""

    code: str
    count: int
    last_at: datetime


class Home:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Path.home() / NAME
        self.launcher, self.setups = self.path / client.LAUNCHER, self.path / "setups.json"
        self.run, self.status = self.path / client.RUN, self.path / client.STATUS
        self.log = self.path / client.LOG

    def note_seen(self, what: str) -> None:
        with suppress(OSError):
            (self.status / what).touch(0o600)

    def last_seen(self, what: str) -> datetime | None:
        try:
            return _changed_at((self.status / what).stat())
        except OSError:
            return None

    def note_gap(self, host: str, code: str) -> None:
        client.note_gap(str(self.path), host, code)

    def gaps(self, host: str) -> list[Gap]:
        """The latest comes first."""
        found = [(file.suffix[1:], file.stat()) for file in self.status.glob(f"{host}.gap.*")]
        gaps = [Gap(code, max(status.st_size, 1), _changed_at(status)) for code, status in found]
        return sorted(gaps, key=lambda gap: gap.last_at, reverse=True)

    def forget(self, prefix: str) -> None:
        for file in self.status.glob(f"{prefix}.*"):
            file.unlink(missing_ok=True)

    def note_server(self, host_pid: int) -> None:
        """Say, for as long as this process lives, that a host's server does. Clear up after past hosts."""
        with suppress(OSError, ValueError):
            for file in self.run.glob(client.run_file("server.*")):
                if processes.has_ended(int(file.suffix[1:])):
                    file.unlink(missing_ok=True)
            descriptor = os.open(self._server_file(host_pid), os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_SH)  # Codex starts one more for each sub-agent

    def has_lost_server(self, host_pid: int) -> bool:
        with suppress(OSError), self._server_file(host_pid).open("r+") as file:
            return locks.try_lock(file.fileno())
        return False

    def _server_file(self, host_pid: int) -> Path:
        return self.run / client.run_file(f"server.{host_pid}")

    def resident_pid(self) -> int | None:
        """None if none runs, or one is only starting."""
        with suppress(OSError, ValueError), (self.run / client.run_file("lock")).open() as lock:
            if not locks.try_lock(lock.fileno()):
                return int(lock.read())
        return None


def _changed_at(status: os.stat_result) -> datetime:
    return datetime.fromtimestamp(status.st_mtime, UTC)


def identity(path: Path) -> tuple[int, int, int] | None:
    """It differs once the file has been replaced, changed or removed."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size
