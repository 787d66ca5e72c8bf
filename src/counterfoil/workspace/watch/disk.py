"""The files under one root on local disk, as an undo reads and changes them."""

import errno
import hashlib
import io
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from counterfoil.ledger.sessions import Ledger
from counterfoil.system import files
from counterfoil.system.interrupts import contextmanager
from counterfoil.workspace.attach import closed_directories
from counterfoil.workspace.mounts.confinement import Root
from counterfoil.workspace.mounts.local import scratch_name
from counterfoil.workspace.mounts.refusals import failure
from counterfoil.workspace.mounts.spelling import as_listed, folded
from counterfoil.workspace.mounts.storage import Changed
from counterfoil.workspace.watch import kept
from counterfoil.workspace.watch.kept import LINK, Difference, State
from counterfoil.workspace.watch.trees import ancestors, joined

NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Disk:
    """No link is followed. Where a volume ignores case, a path is there only as it is spelled."""

    def __init__(self, ledger: Ledger, root: str) -> None:
        self._ledger, self._location = ledger, root
        self._root = Root(root, closed_directories(ledger))

    def read(self, path: str) -> tuple[State | None, bytes | None]:
        """What is there, and its content if it has one that can be kept."""
        try:
            with self._root.parent(path) as (directory, name):
                found = self._read(directory, name)
            return (None, None) if self.twin_of(path) else found
        except OSError as error:
            if error.errno not in NOTHING_THERE:
                raise
            return None, None

    def _read(self, directory: int, name: str) -> tuple[State, bytes | None]:
        found = os.lstat(name, dir_fd=directory)
        if stat.S_ISLNK(found.st_mode):
            data = LINK + os.readlink(os.fsencode(name), dir_fd=directory)
        elif stat.S_ISREG(found.st_mode) and found.st_size <= self._ledger.limits.edit_file_bytes:
            with io.FileIO(files.open_file(directory, name)) as file:
                data = file.readall()
        else:
            return State(found.st_mode, b"" if stat.S_ISDIR(found.st_mode) else None), None
        return State(found.st_mode, hashlib.sha256(data).digest()), data

    def twin_of(self, path: str) -> str | None:
        """What is there under another spelling, as after `mv readme README`."""
        spelled, here = "", self._location
        for name in path.split("/"):
            spelled = joined(spelled, name := as_listed(here, name))
            here = f"{here}/{name}"
        return spelled if spelled != path and os.path.lexists(here) else None

    def names_in(self, path: str) -> list[str]:
        with self._root.directory(path) as directory:
            return os.listdir(directory)  # noqa: PTH208 (of an open directory)

    def bring(self, differences: Sequence[Difference], tag: str, *, is_first_try: bool) -> None:
        """Take each path from `before` to `after`. On a later try, one that holds neither is left."""
        if any(each.after for each in differences) and not Path(self._location).is_dir():
            Path(self._location).mkdir(parents=True)
            files.sync_directory(Path(self._location).parent)
        ordered = sorted(differences, key=lambda each: each.path.split("/"))
        for each in ordered:
            if _is_directory(each.before) or _is_directory(each.after):
                self._set_mode(each.path, None)
        self._tidy(ordered, tag, is_needed=not is_first_try)
        # What is in the way goes first, and the rest last, so that a moved file is never in neither place.
        made = {folded(each.path) for each in ordered if not each.before}
        turned = {e.path for e in ordered if _is_turned(e) or (not e.after and folded(e.path) in made)}
        early = {each.path for each in ordered if turned and turned & {each.path, *ancestors(each.path)}}
        for each in reversed(ordered):
            if each.before and each.path in early and (each.path in turned or not each.after):
                self._remove(each, is_first_try)
        for each in ordered:
            if each.after:
                self._make(each, each.after, tag, is_first_try)
        for each in reversed(ordered):
            if not each.after and each.path not in early:
                self._remove(each, is_first_try)
        self._finish(ordered)

    def _finish(self, ordered: Sequence[Difference]) -> None:
        for parent in {posixpath.dirname(each.path) for each in ordered}:
            with _unless_gone(), self._root.directory(parent) as directory:
                files.sync(directory)
        for each in reversed(ordered):
            if (state := each.after or each.before) and state.is_directory:
                self._set_mode(each.path, state.mode)

    def _set_mode(self, path: str, mode: int | None) -> None:
        """Of a directory, if it is one. With no mode, it is opened to its owner while it is worked in."""
        with _unless_gone(), self._root.parent(path) as (directory, name):
            now = os.lstat(name, dir_fd=directory).st_mode
            if stat.S_ISDIR(now) and (wanted := now | stat.S_IRWXU if mode is None else mode) != now:
                os.chmod(name, stat.S_IMODE(wanted), dir_fd=directory)
                files.sync(directory)

    def _tidy(self, differences: Sequence[Difference], tag: str, *, is_needed: bool) -> None:
        for parent in {posixpath.dirname(each.path) for each in differences} if is_needed else ():
            with _unless_gone(), self._root.directory(parent) as directory:
                if scratch_name("", tag) in os.listdir(directory):  # noqa: PTH208 (of an open directory)
                    files.remove(directory, scratch_name("", tag))

    def _remove(self, each: Difference, is_first_try: bool) -> None:
        now, _ = self.read(each.path)
        if now and _holds(now, each.before):
            with self._root.parent(each.path) as (directory, name):
                (files.remove_directory_if_empty if now.is_directory else files.remove)(directory, name)
        elif now and is_first_try:
            raise Changed(each.path)

    def _make(self, each: Difference, wanted: State, tag: str, is_first_try: bool) -> None:
        def is_due(now: State | None) -> bool:
            is_ours = now is None or (_holds(now, each.before) and not _is_turned(each))
            if not is_ours and not _holds(now, wanted) and is_first_try:
                raise Changed(each.path)
            if wanted.is_directory:  # FUSE remembers for a while one that was removed under another spelling
                return is_ours or _holds(now, wanted)
            return is_ours and now != wanted

        if not is_due(now := self.read(each.path)[0]):
            return
        with ExitStack() as stack:
            if not is_first_try:
                stack.enter_context(_unless_gone())
            directory, name = stack.enter_context(self._root.parent(each.path, create=True))
            if wanted.is_directory:
                files.create_directory(directory, name)
                self._set_mode(each.path, wanted.mode | stat.S_IRWXU)  # before anything is put in it
                return
            self._stage(directory, scratch := scratch_name("", tag), wanted, name if now else None)
            if is_due(self.read(each.path)[0]):  # syncing takes long enough for a person to save
                files.rename(directory, scratch, name)
            else:
                files.remove(directory, scratch)

    def _stage(self, directory: int, scratch: str, wanted: State, replaced: str | None) -> None:
        if (data := kept.content(self._ledger, wanted.sha256 or b"")) is None:
            raise failure(errno.ENODATA, cause="its earlier content is damaged in the store")
        if stat.S_ISLNK(wanted.mode):
            return files.create_symlink(directory, scratch, data.removeprefix(LINK))
        with ExitStack() as stack:
            like = None
            if replaced and os.lstat(replaced, dir_fd=directory).st_mode == wanted.mode:
                stack.callback(os.close, like := files.open_file(directory, replaced))
            return files.create_file(directory, scratch, data, mode=stat.S_IMODE(wanted.mode), like=like)


def _is_directory(state: State | None) -> bool:
    return bool(state and state.is_directory)


def _is_turned(each: Difference) -> bool:
    """From a directory into something else, or the other way, which no rename does."""
    return bool(each.before and each.after) and _is_directory(each.before) != _is_directory(each.after)


def content_of(state: State | None) -> tuple[int, bytes | None] | None:
    """All of a state but its permissions."""
    return (stat.S_IFMT(state.mode), state.sha256) if state else None


def _holds(now: State | None, state: State | None) -> bool:
    return content_of(now) == content_of(state)


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NOTHING_THERE:
            raise
