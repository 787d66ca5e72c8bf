"""Sets a process up to meet a fault at one durable step: a commit, a sync or a change to a file.

Nothing here can be undone, so it is for a forked child alone.
"""

import errno
import os
import signal
import stat
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import apsw

import counterfoil
from counterfoil.db.sqlite.connection import Connection
from counterfoil.system import files
from tests.support.power import Disk, write_out

_SOURCE = f"{Path(counterfoil.__file__).parent}/"
_PLUMBING = (
    "db/sqlite/database.py",
    "db/sqlite/connection.py",
    "system/interrupts.py",
    "db/postgres/database.py",
    "ledger/journal.py",
)
_TAKE_SPACE = {"open", "os.mkdir", "os.link", "os.symlink", "write", "sync", "commit"}
_FILE_EVENTS = {"open", "os.mkdir", "os.link", "os.symlink", "os.rename", "os.remove", "os.rmdir"}
_write = os.write


class Injector:
    """`report(kind, value)` gets each sync's place in the source, and the step that meets the fault."""

    def __init__(self, root, fault, at_step, random, report, without_sync=None):
        self._root, self._fault, self._steps_left = root, fault, at_step
        self._random, self._report, self._without_sync = random, report, without_sync
        self._disk = Disk(root) if fault == "power" else None
        self._is_busy = self._is_full = self._fails_next_write = False
        self._vfs = _Vfs(self)
        self._hook()

    def _hook(self):
        sync, commit, close = files.sync, Connection.commit, Connection.close

        def syncing(descriptor):
            self._meet("sync")
            sync(descriptor)
            self.synced(os.fstat(descriptor).st_ino)

        def committing(connection):
            self._fails_next_write = self.step("commit")
            commit(connection)

        def closing(connection):
            with suppress(apsw.FullError, apsw.IOError):  # SQLite ignores these; a VFS in Python leaks them
                close(connection)

        def writing(descriptor, data):
            if descriptor > 2 and stat.S_ISREG(os.fstat(descriptor).st_mode):
                self._meet("write")
            return _write(descriptor, data)

        files.sync, Connection.commit, Connection.close, os.write = syncing, committing, closing, writing
        sys.dont_write_bytecode = True
        sys.addaudithook(self._audit)

    def _audit(self, event, arguments):
        if event not in _FILE_EVENTS or self._is_busy or isinstance(arguments[0], int):
            return
        if event == "open" and not arguments[2] & os.O_CREAT:
            return
        path = Path(os.fsdecode(arguments[1] if event == "os.symlink" else arguments[0]))
        changes_nothing = event in ("open", "os.mkdir") and path.exists()
        if not path.is_absolute() or (path.is_relative_to(self._root) and not changes_nothing):
            self._meet(event)

    def _meet(self, what):
        if self.step(what):
            code = errno.ENOSPC if self._fault == "full" else errno.EIO
            raise OSError(code, os.strerror(code))

    def meet_in_sqlite(self, what=None):
        fails, self._fails_next_write = self._fails_next_write or self._is_full, False
        if (what and self.step(what)) or fails:
            raise apsw.FullError("injected") if self._fault == "full" else apsw.IOError("injected")

    def step(self, what):
        """Count a step, and say whether it must fail. From a kill or a power loss this does not return."""
        if self._is_busy or (self._fault == "full" and what not in _TAKE_SPACE):
            return False
        self._steps_left -= 1
        if self._disk:
            self._quietly(self._disk.observe)
        if self._steps_left != 0:
            return self._is_full
        self._report("step", f"{what} in {_place()}")
        if self._disk:
            self._quietly(self._lose_power)
        if self._fault in ("kill", "power"):
            os.kill(os.getpid(), signal.SIGKILL)
        self._is_full = self._fault == "full"
        return True

    def synced(self, inode, what="sync"):
        place = f"{what} in {_place()}"
        self._report("sync", place)
        if self._disk and place != self._without_sync:
            self._quietly(lambda: self._disk.synced(inode))

    def _lose_power(self):
        for n, tree in enumerate(self._disk.aftermaths(self._random)):
            write_out(tree, self._root.with_name(f"aftermath-{n}"))

    def _quietly(self, work):
        self._is_busy = True
        try:
            work()
        finally:
            self._is_busy = False


class CommitKiller:
    """Kills the process before or after a commit to PostgreSQL. The server's own disk is out of reach."""

    def __init__(self, at_step, report):
        from counterfoil.db.postgres.connection import Connection

        self._steps_left, self._report = at_step, report
        commit = Connection.commit

        def committing(connection):
            self.step("before a commit")
            commit(connection)
            self.step("after a commit")

        Connection.commit = committing

    def step(self, what):
        self._steps_left -= 1
        if self._steps_left == 0:
            self._report("step", f"{what} in {_place()}")
            os.kill(os.getpid(), signal.SIGKILL)


def _place():
    """The two innermost functions of the product that say why this step is taken."""
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    ours = [(code.co_filename.removeprefix(_SOURCE), code.co_name) for code in codes]
    ours = [(file, name) for file, name in ours if not file.startswith(("/", "<"))]
    named = [f"{file}:{name}" for file, name in ours if file not in _PLUMBING or name == "close"]
    return " < ".join(named[:2]) or "the workload"


class _Vfs(apsw.VFS):
    def __init__(self, injector):
        super().__init__("faults", base="", makedefault=True)
        self._injector = injector

    def xOpen(self, name, flags):
        return _File(self._injector, name, flags)

    def xDelete(self, filename, syncdir):
        super().xDelete(filename, syncdir)
        if syncdir:
            self._injector.synced(Path(filename).parent.stat().st_ino, "SQLite's sync")

    def excepthook(self, *_):
        pass


class _File(apsw.VFSFile):
    def __init__(self, injector, name, flags):
        self._injector = injector
        self._path = name and Path(name if isinstance(name, str) else name.filename())
        # SQLite syncs a log's directory along with the log's first sync.
        self._syncs_directory = bool(flags[0] & (apsw.SQLITE_OPEN_WAL | apsw.SQLITE_OPEN_MAIN_JOURNAL))
        super().__init__("unix", name, flags)

    def xWrite(self, data, offset):
        self._injector.meet_in_sqlite()
        super().xWrite(data, offset)

    def xSync(self, flags):
        self._injector.meet_in_sqlite("sync")
        super().xSync(flags)
        for path in (self._path, self._path.parent) if self._syncs_directory else (self._path,):
            self._injector.synced(path.stat().st_ino, "SQLite's sync")
        self._syncs_directory = False

    def excepthook(self, *_):
        pass
