"""From the changes that are to be reversed to what each path must become, or to the reason why it cannot."""

import posixpath
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.mounts.paths import within
from counterfoil.workspace.watch import kept
from counterfoil.workspace.watch.disk import Disk, content_of
from counterfoil.workspace.watch.kept import Difference, Found, State
from counterfoil.workspace.watch.restore import refusal
from counterfoil.workspace.watch.trees import ancestors, joined


class Step(NamedTuple):
    """One recorded change of one path. `fetch` gives the earlier content where an artifact holds that."""

    at_ms: int
    root: str
    difference: Difference
    fetch: Callable[[], bytes | None] | None = None

    @property
    def location(self) -> str:
        return posixpath.join(self.root, self.difference.path)


@dataclass
class Plan:
    """The lists are of absolute paths."""

    found: list[Found] = field(default_factory=list)  # for each root
    uncovered: list[str] = field(default_factory=list)
    changed_since: list[str] = field(default_factory=list)
    unavailable: list[str] = field(default_factory=list)


def plan(ledger: Ledger, steps: Sequence[Step], look: int, keep: Callable[[bytes], object]) -> Plan:
    """`keep` is given each content that the undo needs, or needs to be undone, and the store may lack."""
    made, roots = Plan(), sorted({step.root for step in steps}, key=len)
    outermost = {root: next(top for top in roots if within(root, top) is not None) for root in roots}
    by_root: dict[str, dict[str, list[Step]]] = {}
    for step in sorted(steps, key=lambda step: step.at_ms):
        root = outermost[step.root]
        by_root.setdefault(root, {}).setdefault(within(step.location, root) or "", []).append(step)
    for root, by_path in by_root.items():
        try:
            differences = _Planner(ledger, root, made, keep).run(by_path)
        except OSError as error:
            raise refusal(ledger, root, error, "Nothing was changed.") from error
        if differences:
            made.found.append(Found(root, kept.this_machine(ledger), look + len(made.found), differences))
    return made


class _Planner:
    def __init__(self, ledger: Ledger, root: str, made: Plan, keep: Callable[[bytes], object]) -> None:
        self._ledger, self._root, self._made, self._keep = ledger, root, made, keep
        self._disk = Disk(ledger, root)
        self._planned: dict[str, Difference] = {}

    def run(self, by_path: dict[str, list[Step]]) -> list[Difference]:
        stored = set[str]()
        for path, steps in sorted(by_path.items()):
            if not all(step.difference.is_covered for step in steps):
                is_directory = _is_of_directory(steps[0].difference)
                self._made.uncovered.append(self._whole(path) + "/" * is_directory)
            elif (wanted := self._reverse(path, steps)) and wanted.sha256:
                if not (fetch := steps[0].fetch):
                    stored.add(path)
                elif (data := fetch()) is None:
                    self._made.unavailable.append(self._whole(path))
                else:
                    self._keep(data)
        hashes = {path: state.sha256 or b"" for path in stored if (state := self._planned[path].after)}
        sizes = kept.sizes(self._ledger, set(hashes.values()))
        self._made.unavailable += [
            self._whole(path) for path in sorted(stored) if not sizes.get(hashes[path])
        ]
        self._leave_directories_in_use()
        self._made.changed_since += map(self._whole, self._in_the_way())
        return list(self._planned.values())

    def _whole(self, path: str) -> str:
        return posixpath.join(self._root, path)

    def _reverse(self, path: str, steps: list[Step]) -> State | None:
        """Step back from the file as it is. Unless that leads to its first state, someone came between."""
        now, data = self._disk.read(path)
        changes = [step.difference for step in steps]
        content, mode = content_of(now), now.mode if now else None
        for each in reversed(changes):
            if content == content_of(each.after):
                content = content_of(each.before)
                # Permissions that someone else has set since are theirs too.
                if each.before and (not each.after or mode == each.after.mode):
                    mode = each.before.mode
        first = changes[0].before
        if content != content_of(first):
            if not all(
                state.is_directory for each in changes for state in (each.before, each.after) if state
            ):
                self._made.changed_since.append(self._whole(path))
            return None
        wanted = first and State(_mode(first, mode), first.sha256)
        if wanted == now or (
            wanted and now and stat.S_ISLNK(now.mode) and content_of(wanted) == content_of(now)
        ):
            return None
        if data is not None:
            self._keep(data)
        self._planned[path] = Difference(path, now, wanted, any(each.is_ignored for each in changes))
        return wanted

    def _leave_directories_in_use(self) -> None:
        """One that holds anything that stays cannot be removed, and must not be said to be."""
        for path, each in sorted(self._planned.items(), reverse=True):  # each before its parent
            if each.before and each.before.is_directory and not each.after:
                with suppress(PermissionError):
                    inside = (self._planned.get(joined(path, name)) for name in self._disk.names_in(path))
                    if any(not entry or entry.after for entry in inside):
                        del self._planned[path]

    def _in_the_way(self) -> Iterator[str]:
        """What is no part of the plan, and stands where it needs a directory or needs none."""
        needed = {above for path, each in self._planned.items() if each.after for above in ancestors(path)}
        for path in sorted(needed - {""}):
            state = self._planned[path].after if path in self._planned else self._disk.read(path)[0]
            if state and not state.is_directory:
                yield path
        for path, each in self._planned.items():
            if each.before and each.before.is_directory and each.after and not each.after.is_directory:
                yield from self._staying_in(path)
            elif not each.before and not (each.after and each.after.is_directory):
                twin = self._disk.twin_of(path)
                if twin and not (twin in self._planned and not self._planned[twin].after):
                    yield twin

    def _staying_in(self, directory: str) -> Iterator[str]:
        for path in (joined(directory, name) for name in self._disk.names_in(directory)):
            if not (each := self._planned.get(path)) or each.after:
                yield path
            elif each.before and each.before.is_directory:
                yield from self._staying_in(path)


def _is_of_directory(change: Difference) -> bool:
    return bool((state := change.before or change.after) and state.is_directory)


def _mode(first: State, led_to: int | None) -> int:
    return led_to if led_to and stat.S_IFMT(led_to) == stat.S_IFMT(first.mode) else first.mode
