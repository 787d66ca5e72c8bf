"""Take out each defence in turn, and confirm that the simulation notices.

python -m tests.simulation.remove_fixes
"""

import fcntl
import os
import signal
import sys
import tempfile

from counterfoil.calls import table
from counterfoil.db.sqlite import connection, owners
from counterfoil.hosts.hooks import holds
from counterfoil.system import interrupts, locks
from tests.simulation.run import episode
from tests.support.crashes import in_child

_MOST_EPISODES = 20


def rely_on_sqlites_own_locks():
    nothing = {name: lambda *_, **__: True for name in vars(connection.ConnectionLocks) if name[0] != "_"}
    nothing |= {"__init__": lambda *_: None, "require_intact": lambda _: None, "is_in_wal_mode": False}
    nothing |= {"is_last_to_leave": lambda _: False}
    connection.ConnectionLocks = type("NoLocks", (), nothing)


def keep_owners_in_posix_locks():
    class PosixFile(locks.LockFile):
        def _try(self, _, region):
            return super()._try(fcntl.F_SETLK, region)

    owners.LockFile = PosixFile


def trust_every_exit_to_run():
    interrupts._Always.__get__ = lambda self, manager, kind=None: self._leave.__get__(manager, kind)


def run_unknown_writes_again():
    table.TABLE[table.State.INTERRUPTED] = table.Cells(*[table.RESUME] * 4)


def hold_no_command():
    holds.rule = lambda *_: holds.Ruling()


REMOVALS = (
    rely_on_sqlites_own_locks,
    keep_owners_in_posix_locks,
    trust_every_exit_to_run,
    run_unknown_writes_again,
    hold_no_command,
)


def failure_without(remove):
    """The first thing that goes wrong, in the simulation's words, or None."""
    with tempfile.TemporaryFile("w+") as report:

        def play():
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            remove()
            try:
                for seed in range(_MOST_EPISODES):
                    episode(seed)
            except BaseException as failure:
                print(f"{type(failure).__name__}: {failure}", file=report, flush=True)

        status = in_child(play)
        report.seek(0)
        # A process that has mapped a log which another then truncates dies of SIGBUS.
        return report.readline().strip() or (signal.strsignal(-status) if status < 0 else None)


def main():
    failures = {remove.__name__.replace("_", " "): failure_without(remove) for remove in REMOVALS}
    for name, failure in failures.items():
        print(f"If we {name}: {failure or 'NOT NOTICED'}")
    return int(not all(failures.values()))


if __name__ == "__main__":
    sys.exit(main())
