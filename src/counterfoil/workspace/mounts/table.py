"""The mount table: which mount a path belongs to, and whether it may be used at all."""

import errno
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from counterfoil.limits import Limits
from counterfoil.outcomes import action
from counterfoil.system.interrupts import LockStack, contextmanager
from counterfoil.values import SCRUB_MARK
from counterfoil.workspace.events import MountRecord
from counterfoil.workspace.mounts.paths import is_normal, is_path, joined, within
from counterfoil.workspace.mounts.refusals import refusal_for
from counterfoil.workspace.mounts.spelling import as_typed, real_path
from counterfoil.workspace.mounts.storage import Changed, Content, Fingerprint, Storage, Swap, are_same
from counterfoil.workspace.replies import Refusal, listed

Location = str | os.PathLike[str]

_HOME = "~/"
_URL = re.compile(r"[a-z][a-z0-9+]*://")


@dataclass(frozen=True)
class Place:
    """A path of the workspace. The ledger knows it as `path`, and a model as `shown`."""

    path: str
    shown: str
    prefix: str
    inside: str


class FileSwap(NamedTuple):
    place: Place
    before: Content | None
    after: Content | None

    @property
    def is_real(self) -> bool:
        return not are_same(self.before, self.after)


class Attached(NamedTuple):
    record: MountRecord
    storage: Storage


class MountTable:
    def __init__(self, attached: Sequence[Attached], limits: Limits, *, read_only: bool = False) -> None:
        self._limits = limits
        self.mounts = {record.prefix: storage for record, storage in attached}
        self.locations = {prefix: storage.location for prefix, storage in self.mounts.items()}
        self.read_only = {record.prefix for record, _ in attached if read_only or record.read_only}
        self.live = {record.prefix for record, _ in attached if record.live}
        self.home = next(iter(self.mounts), "/")  # where relative paths start

    def find(self, path: Location, *, follow: bool = True, write: bool = False) -> Place:
        """Where a path leads once its links are followed. Every spelling of one file gives one place."""
        absolute = self.absolute(path)
        if _URL.match(str(path)):  # or a write would make a directory named file:
            message = f"{str(path)[:80]!a} is a URL. Give a path, such as src/app.py."
            raise Refusal("invalid_input", "bad_path", message)
        if write and SCRUB_MARK in absolute:
            message = (
                f"Part of the path {self.shown(absolute)} was scrubbed from the record. Nothing was written."
            )
            raise Refusal("invalid_input", "copied_scrub_mark", f"{message} list_files shows the real names.")
        if self._prefix_of(absolute) is None:  # it may be where a mounted file really is
            asked = found = self.at_location(real_path(absolute, follow=follow))
        else:
            asked = self.place(absolute)
            with self.refusing(asked.prefix):
                location = self.mounts[asked.prefix].locate(asked.inside, follow=follow)
            found = self.at_location(location, asked.prefix)
        if asked is None or found is None:
            raise self._outside(self.shown(absolute))
        if write:
            self.require_writable(asked)
            self.require_writable(found)
            self._require_no_alias(found)
        return found

    def link_to(self, place: Place, path: Location) -> Place | None:
        """The path itself, if a link in it is how `find` came to the place."""
        absolute = self.absolute(path)
        asked = self.place(absolute) if self._prefix_of(absolute) else place
        return None if self.location_of(asked) == self.location_of(place) else asked

    def require_writable(self, place: Place) -> None:
        if place.prefix in self.read_only:
            raise _read_only(place)

    def _require_no_alias(self, place: Place) -> None:
        """A read-only directory is that under any name, such as the one that a bind mount gives it."""
        guarded = [root for prefix in self.read_only if (root := self.locations[prefix]).startswith("/")]
        inside = place.inside
        while guarded and (inside := posixpath.dirname(inside)):
            for root in guarded:
                with suppress(OSError):
                    if Path(root).samefile(joined(self.locations[place.prefix], inside)):
                        raise _read_only(place)

    def refuse_look_alike(self, place: Place, but: Collection[Place] = ()) -> None:
        """For a path that does not exist: refuse it if one that does is spelled otherwise only invisibly."""
        inside = place.inside
        while inside:
            inside, name = posixpath.split(inside)
            try:
                names = [entry.name for entry in self.mounts[place.prefix].entries(inside)]
            except OSError:
                continue
            typed, above = as_typed(name), joined(place.prefix, inside)
            for twin in () if name in names else (each for each in names if as_typed(each) == typed):
                if not any(within(each.path, joined(above, twin)) is not None for each in but):
                    real = self.shown(
                        joined(joined(above, twin), within(place.path, joined(above, name)) or "")
                    )
                    message = (
                        f"{place.shown!a} does not exist, but {real!a} looks the same. Nothing was written. "
                        f"Use that spelling, with those very characters: {real}"
                    )
                    raise Refusal(
                        "not_found", "look_alike", message, next_action=action("read_file", path=real)
                    )
            return

    def at_location(self, location: str, rather: str | None = None) -> Place | None:
        """The place in the mount whose root is nearest. Of several with one root, `rather` that one."""
        holders = [prefix for prefix, root in self.locations.items() if within(location, root) is not None]
        for prefix in sorted(holders, key=lambda prefix: (-len(self.locations[prefix]), prefix != rather)):
            path = joined(prefix, within(location, self.locations[prefix]) or "")
            if is_normal(path) and self._prefix_of(path) == prefix:  # or else a nested mount hides it
                return self.place(path)
        return None

    def location_of(self, place: Place) -> str:
        return joined(self.locations[place.prefix], place.inside)

    def place(self, path: str) -> Place:
        """The place of an absolute path, taken as it is. The longest prefix wins."""
        prefix = self._prefix_of(path)
        if prefix is None or not is_normal(path):
            raise self._outside(path)
        return Place(path, self.shown(path), prefix, within(path, prefix) or "")

    def _prefix_of(self, path: str) -> str | None:
        return max((each for each in self.mounts if within(path, each) is not None), key=len, default=None)

    def shown(self, path: str) -> str:
        relative = within(path, self.home)
        if relative is None:
            return path
        return f"./{relative}" if relative.startswith(_HOME) else relative or "."

    def absolute(self, path: Location) -> str:
        text = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not is_path(text):
            message = f"{str(text)[:80]!a} is not a path. Give one such as src/app.py."
            raise Refusal("invalid_input", "bad_path", message)
        if text.startswith(_HOME):  # or a write would make a directory named ~
            text = posixpath.expanduser(text)
        names: list[str] = []
        for name in posixpath.join(self.home, text).split("/"):
            if name == ".." and not names:
                raise self._outside(text)
            if name == "..":
                names.pop()
            elif name not in ("", "."):
                names.append(name)
        return "/" + "/".join(names)

    def meanings(self, path: Location) -> list[str]:
        """The paths under which the ledger may know what an owner names: in a mount, or on local disk."""
        absolute = self.absolute(path)
        if self._prefix_of(absolute):
            return [absolute]
        real = real_path(path)
        return [absolute, place.path if (place := self.at_location(real)) else real]

    def _outside(self, path: str) -> Refusal:
        message = f"{path} leads outside the workspace. Only files under {listed(self.mounts)} can be used."
        return Refusal("denied", "outside_root", message, next_action=action("list_files", path="."))

    def read(self, place: Place, revision: str | None = None) -> Content | None:
        with self.refusing(place.prefix):
            return self.mounts[place.prefix].read(place.inside, revision)

    def prepare(self, changes: Sequence[FileSwap]) -> list[str]:
        """Refuse changes that cannot be made, and give the locations of the directories that they need."""
        needed = []
        for prefix, swaps in _runs(changes):
            with self.refusing(prefix):
                needed += [
                    joined(self.locations[prefix], path) for path in self.mounts[prefix].prepare(swaps)
                ]
        return needed

    def swap(self, changes: Sequence[FileSwap], tag: str) -> dict[str, Fingerprint]:
        written: dict[str, Fingerprint] = {}
        for prefix, swaps in _runs(changes):
            try:
                with self.refusing(prefix):
                    made = self.mounts[prefix].swap(swaps, tag)
            except Changed as changed:
                raise Changed(joined(prefix, changed.path)) from None
            written |= {joined(prefix, path): fingerprint for path, fingerprint in made.items()}
        return written

    def tidy(self, places: Sequence[Place], tag: str, directories: Sequence[str]) -> None:
        """`directories` are locations. A mount's own root is never removed."""
        empty = [place for place in map(self.at_location, directories) if place and place.inside]
        for prefix in self.mounts.keys() - self.read_only:
            paths, emptied = ([p.inside for p in some if p.prefix == prefix] for some in (places, empty))
            with self.refusing(prefix):
                self.mounts[prefix].tidy(paths, tag, emptied)

    @contextmanager
    def locked(self, places: Collection[Place]) -> Iterator[None]:
        while True:
            locks = self._locks(places)
            with LockStack() as stack:
                for _, place in sorted(locks.items()):
                    with self.refusing(place.prefix):
                        stack.enter_context(self.mounts[place.prefix].lock(place.inside))
                if self._locks(places) == locks:  # or a directory came or went while we waited
                    yield
                    return

    def _locks(self, places: Collection[Place]) -> dict[tuple[int, ...], Place]:
        locks = {}
        for place in places:
            with self.refusing(place.prefix):
                locks[self.mounts[place.prefix].lock_name(place.inside)] = place
        return locks

    @contextmanager
    def refusing(self, prefix: str) -> Iterator[None]:
        """Turn a failure of this mount into a refusal that names the path."""
        try:
            yield
        except OSError as error:
            inside = error.filename if isinstance(error.filename, str) else ""
            raise self.refusal(self.shown(joined(prefix, inside)), error.errno, error.strerror) from error

    def hiding_the_store(self, refusal: Refusal, place: Place) -> Refusal:
        """What an agent may not see looks like what never existed."""
        return self.refusal(place.shown, errno.ENOENT) if refusal.code == "store_path" else refusal

    def refusal(self, shown: str, number: int | None, cause: str | None = None) -> Refusal:
        return refusal_for(shown, number, cause, self._limits.edit_file_bytes)


def _read_only(place: Place) -> Refusal:
    message = f"{place.shown} is read-only here. Nothing was written. Tell the user what to change."
    return Refusal("denied", "read_only", message)


def _runs(changes: Sequence[FileSwap]) -> Iterator[tuple[str, list[Swap]]]:
    """The changes that change something, in order, with neighbours on one mount together."""
    real = (change for change in changes if change.is_real)
    for prefix, run in groupby(real, key=lambda change: change.place.prefix):
        yield prefix, [Swap(place.inside, before, after) for place, before, after in run]
