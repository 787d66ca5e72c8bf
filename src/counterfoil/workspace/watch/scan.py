"""Comparing a directory with its listings. First only names and times are read, and then what has changed."""

import errno
import hashlib
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import msgspec

from counterfoil.ledger.sessions import Ledger
from counterfoil.system import files
from counterfoil.system.processes import around_fork
from counterfoil.system.projects import project_of
from counterfoil.workspace import ignore
from counterfoil.workspace.attach import closed_directories
from counterfoil.workspace.exclusions import excluded
from counterfoil.workspace.mounts.confinement import Root, identity
from counterfoil.workspace.mounts.local import is_scratch
from counterfoil.workspace.mounts.paths import within
from counterfoil.workspace.mounts.spelling import real_path
from counterfoil.workspace.watch import git
from counterfoil.workspace.watch.disk import NOTHING_THERE
from counterfoil.workspace.watch.file_events import FileEvents, is_local
from counterfoil.workspace.watch.kept import LINK, Difference, Keeper, State, sealed
from counterfoil.workspace.watch.trees import (
    Directory,
    Entry,
    Listing,
    Stamp,
    Tree,
    TreeState,
    ancestors,
    joined,
    name_of,
)

Status = tuple[int, int, int, int, int]

_status_of = attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
_NO_STAMP = Stamp(b"", b"", None, [])
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_CLOSED = (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG)
_SECOND_NS = 10**9
# How far a file's time may lag the clock: a few ticks of the kernel's, or two seconds on FAT.
_TICKS_NS, _COARSE_NS = 30_000_000, 3 * _SECOND_NS
_FOLLOWED_TREES = 8


class TooLarge(Exception):
    """Its text goes on from "it"."""


class OutOfTime(Exception):
    pass


class _Scope:
    """The ignore files that bear on a directory. `token` changes when any of them may have."""

    def __init__(self, above: "_Scope | None", sources: list[tuple[str, str]], token: bytes) -> None:
        self._above, self._sources, self.token = above, sources, token

    @cached_property
    def rules(self) -> list[ignore.Rules]:
        own = [each for base, file in self._sources for each in ignore.rules_in(base, git.small_file(file))]
        return [*self._above.rules, *own] if self._above else own


class _Listed(NamedTuple):
    path: str
    stamp: Stamp
    entries: dict[str, Status]
    scope: _Scope


class Scan:
    """One look, under the tree's lock. Its `rows` and `gone` make the listings true again.

    `since_ms` is when the oldest call that is under way began, if there is one.
    """

    def __init__(self, tree: Tree, state: TreeState, *, since_ms: int | None, deadline: float) -> None:
        self._tree, self._limits, self._deadline = tree, tree.ledger.limits, deadline
        self._is_first, self._is_watched = not state.epoch, since_ms is not None
        self._began_ns = (since_ms or 0) * 1_000_000 - _TICKS_NS
        self._lost: dict[int, Status] = {}  # by inode, what was not covered and has left its place
        self._arrived: dict[str, Status] = {}
        self._root = Root(tree.root, closed_directories(tree.ledger))
        self._excluded = sorted(map(real_path, excluded()))
        self._racy_ns = time.time_ns() - _TICKS_NS
        self._most_ignored_bytes = _most_ignored_bytes(tree.ledger)
        self._events = _events_for(tree)
        self._changed: list[_Listed] = []
        self._fresh: set[str] = set()  # the directories that had no listing and are no news either
        self._is_linked = False
        self._is_local: dict[int, bool] = {}  # by device
        self._was_left_out = set(state.left_out)
        self.left_out = set(state.left_out)
        self.keeper = Keeper(tree.ledger)
        self.differences: list[Difference] = []
        self.rows: list[tuple[str, Stamp, bytes]] = []
        self.gone: list[str] = []

    def run(self, epoch: str) -> None:
        scope = self._outer_scope()
        try:
            self._footing = (epoch, scope.token, identity(os.lstat(self._tree.root)))
        except (FileNotFoundError, NotADirectoryError):
            self._footing = (epoch, b"", (0, 0))
        dirty = self._events.changed(self._footing) if self._events else None
        if dirty is not None:
            self._walk(scope, dirty.union(*map(ancestors, dirty)))
        if dirty is None or self._is_linked:  # a file's other name gets no event
            self._changed.clear()
            self._walk(scope, None)
        self._require_bounded()
        self._fresh.update([""] * self._is_first)
        self._changed.reverse()
        while self._changed:
            self._compare(self._changed.pop())
        self._spare_what_was_moved_into_view()
        self.keeper.flush()

    def recorded(self) -> None:
        """From here on, file events say what is left to look at."""
        if self._events and self._footing[1]:
            self._events.trusted_for = self._footing

    def _outer_scope(self) -> _Scope:
        """What the repository, and the directories between it and the root, ignore."""
        top, root = project_of(self._tree.root), self._tree.root
        sources = [(top, file) for file in git.exclude_files(top)]
        sources += [
            (str(each), f"{each}/.gitignore")
            for each in Path(root).parents[::-1]
            if within(str(each), top) is not None
        ]
        limits = (self._limits.edit_file_bytes, self._most_ignored_bytes, *self._excluded)
        texts = [git.small_file(file) for _, file in sources]
        return _Scope(None, sources, _digest(msgspec.msgpack.encode([repr(limits), texts])))

    def _walk(self, outer: _Scope, only: set[str] | None) -> None:
        """Note each directory whose entries differ from its stamp, every one after its parent."""
        stamps, count = self._tree.stamps(only), 0
        stack: list[tuple[str, _Scope, os.stat_result | None]] = [("", outer, None)] * (only != set())
        while stack:
            self._mind_the_time()
            path, scope, own = stack.pop()
            old = stamps.get(name_of(path), _NO_STAMP)
            try:
                names, found, basis = self._list(path, own, old, follow=only is None)
            except OSError as error:
                if path and error.errno in _CLOSED:
                    self.left_out.add(path)
                    continue
                if error.errno not in NOTHING_THERE:
                    raise
                names, found, basis = [], [], None
            if (count := count + len(names)) > self._limits.watch_files:
                raise TooLarge(f"holds over {self._limits.watch_files:,} files (Limits.watch_files)")
            statuses = list(map(_status_of, found))
            scope = self._scope_in(path, scope, names, statuses)
            stamp = Stamp(_digest(scope.token + _packed(statuses)), b"/".join(names), basis, old.below)
            if is_changed := stamp != old:
                stamp.below = [at for at, status in enumerate(statuses) if stat.S_ISDIR(status[0])]
                entries = dict(zip(map(os.fsdecode, names), statuses, strict=True))
                self._changed.append(_Listed(path, stamp, entries, scope))
                self._is_linked |= any(each.st_nlink > 1 and stat.S_ISREG(each.st_mode) for each in found)
            for at in stamp.below:
                below = joined(path, os.fsdecode(names[at]))
                if only is None and is_changed:
                    self._judge(below, found[at], scope, is_covered=name_of(below) in stamps)
                if below not in self.left_out and (only is None or below in only):
                    stack.append((below, scope, found[at]))

    def _list(
        self, path: str, own: os.stat_result | None, old: Stamp, *, follow: bool
    ) -> tuple[list[bytes], list[os.stat_result], bytes | None]:
        """A directory's names, what each is, and the status for which those names hold, if one says so."""
        directory = files.enter_directory(None, f"{self._tree.root}/{path}" if path else self._tree.root)
        try:
            if follow and self._events:
                self._events.follow(directory, path)
                own = os.fstat(directory)  # a name made before it was followed has no event
            basis, lstat = self._basis_of(directory, own), os.lstat
            if basis and basis == old.basis:
                names = old.names.split(b"/") if old.names else []
            else:
                names = _names_in(directory)
            try:
                return names, [lstat(name, dir_fd=directory) for name in names], basis
            except FileNotFoundError:  # one has just gone
                found = {}
            for name in _names_in(directory):
                with suppress(FileNotFoundError):
                    found[name] = lstat(name, dir_fd=directory)
            return list(found), list(found.values()), None
        finally:
            os.close(directory)

    def _basis_of(self, directory: int, own: os.stat_result | None) -> bytes | None:
        """A directory's times change with its names, though not on every volume."""
        if own is None or self._is_racy(status := _status_of(own)):
            return None
        if own.st_dev not in self._is_local:
            self._is_local[own.st_dev] = is_local(directory)
        return _packed(status) if self._is_local[own.st_dev] else None

    def _scope_in(self, path: str, scope: _Scope, names: list[bytes], statuses: list[Status]) -> _Scope:
        here = f"{self._tree.root}/{path}".rstrip("/")
        if path and b".git" in names:  # a repository has its own rules
            exclude = str(git.directories(here)[1] / "info/exclude")
            scope = _Scope(None, [(here, exclude)], _digest(scope.token + git.small_file(exclude)))
        if b".gitignore" in names:
            status = statuses[names.index(b".gitignore")]
            version = _packed([status, self._racy_ns if self._is_racy(status) else 0])
            scope = _Scope(scope, [(here, f"{here}/.gitignore")], _digest(scope.token + version))
        return scope

    def _judge(self, path: str, found: os.stat_result, scope: _Scope, *, is_covered: bool) -> None:
        """A command cannot hide what it did to a directory by ignoring it too."""
        whole = f"{self._tree.root}/{path}"
        is_closed = _is_gits(path) or identity(found) in self._root.closed or whole in self._excluded
        is_spared = is_covered and self._is_watched
        if is_closed or (not is_spared and ignore.is_ignored(scope.rules, whole, True)):
            self.left_out.add(path)
        else:
            self.left_out.discard(path)

    def _require_bounded(self) -> None:
        most, total = self._limits.edit_file_bytes, self._limits.watch_bytes
        if (
            sum(status[2] for each in self._changed for status in each.entries.values() if status[2] <= most)
            > total
        ):
            raise TooLarge(f"holds over {total:,} bytes (Limits.watch_bytes)")

    def _compare(self, listed: _Listed) -> None:
        path, stamp, entries, scope = listed
        if path in self._was_left_out or (path and next(ancestors(path)) in self._fresh):
            self._fresh.add(path)
        old, new = ({} if self._is_first else self._tree.listing(path)), Listing()
        is_news = self._is_watched and path not in self._fresh
        for name, status in entries.items():
            if stat.S_IFMT(status[0]) in _KINDS and not is_scratch(name):
                new[name] = entry = self._entry(joined(path, name), status, old.get(name), scope)
                if entry.is_racy:
                    stamp.digest = b""
        for name in old.keys() | new.keys() if old or is_news else ():
            if (before := old.get(name)) is not (after := new.get(name)):
                self._note(joined(path, name), before, after, is_news)
        self.rows.append((path, stamp, sealed(Directory(path, new))))

    def _entry(self, path: str, status: Status, old: Entry | None, scope: _Scope) -> Entry:
        is_directory = stat.S_ISDIR(status[0])
        is_ignored = ignore.is_ignored(scope.rules, f"{self._tree.root}/{path}", is_directory)
        if is_directory:  # one that is ignored and still covered is judged again
            is_covered = path not in self.left_out
            return Entry(status, b"" if is_covered else None, is_ignored, is_racy=is_ignored and is_covered)
        most = self._most_ignored_bytes if is_ignored else self._limits.edit_file_bytes
        if status[2] > most or _is_gits(path):
            return Entry(status, None, is_ignored)
        if old and old.status == status and old.sha256 and not old.is_racy:
            return old if old.is_ignored == is_ignored else Entry(status, old.sha256, is_ignored)
        self._mind_the_time()
        data = self._read(f"{self._tree.root}/{path}", status, most)
        return Entry(
            status, None if data is None else self.keeper.keep(data), is_ignored, self._is_racy(status)
        )

    def _read(self, path: str, status: Status, most: int) -> bytes | None:
        with suppress(OSError):
            if stat.S_ISLNK(status[0]):
                return LINK + os.readlink(os.fsencode(path))  # noqa: PTH115 (a Path would tidy it)
            file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                data = os.read(file, status[2] + 1)
                while len(data) != status[2] and len(data) <= most and (more := os.read(file, 1 << 20)):
                    data += more
            finally:
                os.close(file)
            return data if len(data) <= most else None
        return None

    def _is_racy(self, status: Status) -> bool:
        """The time of a change of status is the one that no program can set."""
        return status[4] >= self._racy_ns - (0 if status[4] % 10_000_000 else _COARSE_NS)

    def _note(self, path: str, old: Entry | None, new: Entry | None, is_news: bool) -> None:
        before, after = (entry.state if entry else None for entry in (old, new))
        was_directory, is_directory = (bool(state and state.is_directory) for state in (before, after))
        if was_directory and not (new and is_directory and new.sha256 is not None):
            self._forget(path, is_news and not is_directory)
        if not is_directory:
            self.left_out.discard(path)
        if old and new and was_directory and is_directory:  # which may only have come into or gone from view
            is_real = old.status[0] != new.status[0] and not (new.is_ignored or _is_gits(path))
            before, after = State(old.status[0], b""), State(new.status[0], b"")
        elif old and new and None in (old.sha256, new.sha256):
            is_real = old.status != new.status
        else:
            is_real = before != after and not (new and not old and is_directory and new.sha256 is None)
        if is_real and is_news:
            is_ignored = any(entry.is_ignored for entry in (old, new) if entry)
            self.differences.append(Difference(path, before, after, is_ignored))
            if not (old and new and old.status[1] == new.status[1]):
                self._note_move(path, old, new)

    def _note_move(self, path: str, old: Entry | None, new: Entry | None) -> None:
        if old and old.sha256 is None:
            self._lost[old.status[1]] = old.status
        if new:
            self._arrived[path] = new.status

    def _spare_what_was_moved_into_view(self) -> None:
        """After `mv .git old` an undo could not bring back the one, so it must not remove the other."""
        moved = {
            path: status[0]
            for path, status in self._arrived.items()
            # An inode is soon used again, and only the time tells a new file from one that was moved.
            if (lost := self._lost.get(status[1])) and (status[3] == lost[3] or status[3] < self._began_ns)
        }
        if moved:
            self.differences = [
                Difference(each.path, each.before, State(moved[each.path], None), each.is_ignored)
                if each.path in moved
                else each
                for each in self.differences
                if each.before or moved.keys().isdisjoint(ancestors(each.path))
            ]

    def _forget(self, top: str, is_news: bool) -> None:
        """Drop the listings of a directory that is gone, or that is no longer covered."""
        for directory, listing in self._listings_under(top):
            self.gone.append(directory)
            for name, entry in listing.items():
                self.left_out.discard(path := joined(directory, name))
                if is_news:
                    self.differences.append(Difference(path, entry.state, None, entry.is_ignored))
                    self._note_move(path, entry, None)

    def _listings_under(self, top: str) -> Iterator[tuple[str, Listing]]:
        stack = [] if top in self._was_left_out else [top]
        while stack:
            yield (path := stack.pop()), (listing := self._tree.listing(path))
            stack += [joined(path, name) for name, entry in listing.items() if entry.sha256 == b""]

    def _mind_the_time(self) -> None:
        if time.monotonic() > self._deadline:
            self.keeper.flush()  # so that the next try has less to do
            raise OutOfTime


def _most_ignored_bytes(ledger: Ledger) -> int:
    """An ignored file is often a secret, which goes into a shared store only if its owner asks."""
    limits = ledger.limits
    return (
        limits.edit_file_bytes
        if ledger.db.directory
        else min(limits.shared_ignored_bytes, limits.edit_file_bytes) or -1
    )


def _names_in(directory: int) -> list[bytes]:
    return list(map(os.fsencode, os.listdir(directory)))


def _is_gits(path: str) -> bool:
    return path.rpartition("/")[2].lower() == ".git"


def _packed(numbers: object) -> bytes:
    try:
        return msgspec.msgpack.encode(numbers)
    except OverflowError:  # a time past the year 2554
        return repr(numbers).encode()


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


_followed: dict[tuple[str, bytes], FileEvents | None] = {}
_following = threading.Lock()


def _events_for(tree: Tree) -> FileEvents | None:
    """They start with a process's second look at a tree, since many a process takes only one."""
    key = (tree.ledger.db.location, tree.key)
    with _following:
        events = _followed[key] = (_followed.pop(key) or FileEvents()) if key in _followed else None
        while len(_followed) > _FOLLOWED_TREES:
            del _followed[next(iter(_followed))]
    return events


def _leave_events_to_the_parent() -> None:
    global _following
    _following = threading.Lock()
    _followed.clear()


around_fork(in_child=_leave_events_to_the_parent)
