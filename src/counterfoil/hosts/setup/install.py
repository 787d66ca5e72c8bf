"""Setting hosts up, and taking that back.

Both may be cut off anywhere and run again. What a file was like is saved before the file is changed, and
forgotten only after it is restored. A host with a file that cannot be edited has none of its files edited.
"""

import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from counterfoil import CounterfoilError
from counterfoil.hosts.resident.home import Home
from counterfoil.hosts.resident.setups import Setup, Setups
from counterfoil.hosts.setup import launcher, settings
from counterfoil.hosts.setup.settings import Edit, File, JsonFile, TomlFile
from counterfoil.hosts.setup.stores import located, prove, shown
from counterfoil.hosts.setup.wiring import WIRINGS, Wiring
from counterfoil.system import files
from counterfoil.workspace import exclusions

_TRIES = 5


@dataclass(frozen=True)
class FileReport:
    path: str
    action: str  # created, changed, deleted or unchanged
    holds: str


@dataclass
class HostReport:
    host: str
    title: str
    is_installed: bool
    store: str | None = None  # without any password
    recall: str | None = None
    files: list[FileReport] = field(default_factory=list)
    approvals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: dict[str, str] | None = None


@dataclass
class Report:
    project: str | None
    dry_run: bool
    hosts: list[HostReport] = field(default_factory=list)
    launcher: FileReport | None = None
    excluded: list[str] = field(default_factory=list)
    limits: dict[str, float] = field(default_factory=dict)
    remaining: list[str] = field(default_factory=list)  # after a removal, the setups that are left


class Installer:
    """For the user, or for the directory `project`. What is not given stays as an earlier run chose it."""

    def __init__(self, project: Path | None, *, dry_run: bool) -> None:
        self._home, self._project, self._dry_run = Home(), project, dry_run
        self._key = str(project) if project else None
        self._report, self._setups = Report(self._key, dry_run), Setups()

    def install(
        self,
        names: Sequence[str],
        *,
        store: str | None = None,
        recall: Literal["session", "project"] | None = None,
        exclude: Sequence[Path] = (),
        limits: Mapping[str, float] | None = None,
    ) -> Report:
        with self._alone():
            is_choice = bool(store or recall or exclude or limits is not None)
            only_chooses = is_choice and not names and bool(self._setups.setups)
            wirings = self._already_set_up(store or recall) if only_chooses else self._chosen(names)
            self._setups.excluded = list(dict.fromkeys([*self._setups.excluded, *map(str, exclude)]))
            self._setups.limits = self._setups.limits if limits is None else dict(limits)
            self._refuse_a_senseless_project()
            setups = [self._setup(wiring, store, recall) for wiring in wirings]
            if not self._dry_run:
                for location in {setup.store for setup in setups}:
                    prove(location, self._setups.store_limits())
            for wiring, setup in zip(wirings, setups, strict=True):
                with self._reporting(wiring, setup) as report:
                    self._put(wiring, setup, report)
            if not wirings:
                self._save()
        return self._report

    def remove(self, names: Sequence[str]) -> Report:
        with self._alone():
            for name in dict.fromkeys(names or WIRINGS):
                wiring, setup = WIRINGS[name](self._project), self._setups.find(name, self._key)
                with self._reporting(wiring, setup) as report:
                    self._take(wiring, setup, report)
                is_stranger = not setup and (report.error or not report.files)
                if is_stranger and not names:
                    self._report.hosts.pop()
            if not names:  # no `--remove --project` can be run in a project that is gone
                self._setups.setups = [s for s in self._setups.setups if Path(s.project or "/").is_dir()]
                self._save()
            self._report.remaining = [
                f"{each.host} for {each.project or 'your user'}" for each in self._setups.setups
            ]
            self._uninstall_if_unused()
        return self._report

    def include(self, directories: Sequence[Path]) -> Report:
        """Take back an exclusion."""
        with self._alone():
            for directory in map(str, directories):
                same = [
                    each
                    for each in self._setups.excluded
                    if Path(each).resolve() == Path(directory).resolve()
                ]
                if not same:
                    there = ", ".join(self._setups.excluded) or "nothing"
                    raise CounterfoilError("not_found", f"{directory} is not excluded. What is: {there}.")
                self._setups.excluded = [each for each in self._setups.excluded if each not in same]
            self._save()
            if not (self._setups.excluded or self._dry_run):
                self._home.forget(exclusions.MARK)
            self._uninstall_if_unused()
        return self._report

    def _uninstall_if_unused(self) -> None:
        """Exclusions stay, since `sync` and the next `setup` must still keep to them."""
        if self._setups.setups or not self._home.path.is_dir():
            return
        if self._home.launcher.exists():
            self._report.launcher = FileReport(str(self._home.launcher), "deleted", "")
        if not self._dry_run:
            launcher.uninstall(self._home, keep_choices=bool(self._setups.excluded))

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """The lock is on the home directory itself, so that it leaves no file behind."""
        descriptor = files.open_directory(self._home.path.parent)
        try:
            with suppress(OSError):  # as on some network file systems
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            self._setups = Setups.load(self._home)
            yield
            self._report.excluded, self._report.limits = self._setups.excluded, self._setups.limits
        finally:
            os.close(descriptor)

    def _already_set_up(self, needs_a_host: object) -> list[Wiring]:
        """A choice, least of all an exclusion, must not start to record an agent that the owner left out."""
        names = [name for name in WIRINGS if self._setups.find(name, self._key)]
        if names or self._project:
            return self._chosen(names)
        if needs_a_host:
            raise CounterfoilError(
                "no_host",
                "Only projects are set up. To change one, add --project in its directory. "
                "To record everywhere, name the agents.",
            )
        return []

    def _chosen(self, names: Sequence[str]) -> list[Wiring]:
        known = [wiring(self._project) for wiring in WIRINGS.values()]
        if names:
            return [wiring for wiring in known if wiring.name in names]
        if found := [
            each for each in known if each.is_installed() or self._setups.find(each.name, self._key)
        ]:
            return found
        raise CounterfoilError(
            "no_host",
            f"None of {', '.join(each.program for each in known)} is on PATH or has settings here. "
            f"Install one, or name it: counterfoil setup {known[0].name}",
        )

    def _refuse_a_senseless_project(self) -> None:
        if self._project == Path.home().resolve():
            raise CounterfoilError(
                "bad_project",
                "This is your home directory, whose settings hold everywhere. "
                "Leave out --project, or go to a project first.",
            )
        if self._project and self._setups.excludes(self._project):
            raise CounterfoilError(
                "bad_project",
                f"{self._project} is excluded, so nothing would be recorded. "
                "`counterfoil setup --remove --exclude DIR` takes an exclusion back.",
            )

    def _setup(
        self, wiring: Wiring, store: str | None, recall: Literal["session", "project"] | None
    ) -> Setup:
        own = self._setups.find(wiring.name, self._key)
        beside = [each for key in (self._key, None) for each in self._setups.setups if each.project == key]
        like = own or next(iter(beside), None)
        return Setup(
            host=wiring.name,
            project=self._key,
            store=located(store or os.environ.get("COUNTERFOIL_STORE") or (like.store if like else None)),
            recall=recall or (own.recall if own else "session"),
            files=own.files if own else {},
        )

    @contextmanager
    def _reporting(self, wiring: Wiring, setup: Setup | None) -> Iterator[HostReport]:
        report = HostReport(wiring.name, wiring.host.title, wiring.is_installed())
        if setup:
            report.store, report.recall = shown(setup.store), setup.recall
        self._report.hosts.append(report)
        try:
            yield report
        except CounterfoilError as error:
            report.error = {"code": error.code, "message": error.message}

    def _put(self, wiring: Wiring, setup: Setup, report: HostReport) -> None:
        edits = [settings.plan(file, setup.files.setdefault(str(file.path), {})) for file in wiring.files()]
        self._install_launcher()
        self._setups.put(setup)
        if not self._dry_run:
            made = [each for edit in edits for each in _absent_above(edit.file.path)]
            self._setups.made_directories = sorted({*self._setups.made_directories, *map(str, made)})
            self._save()
            if any(edit.action != "unchanged" for edit in edits):
                self._home.forget(setup.name)
            self._home.note_seen(f"{setup.name}.set_up")
        for edit in edits:
            report.files.append(self._apply(edit, setup.files[str(edit.file.path)], remove=False))
        report.approvals, report.warnings = wiring.approvals(), list(wiring.unread_files())

    def _install_launcher(self) -> None:
        if not self._report.launcher:
            action = "unchanged" if launcher.is_current(self._home) else "changed"
            action = action if self._home.launcher.exists() else "created"
            self._report.launcher = FileReport(str(self._home.launcher), action, "what they all start")
        if not self._dry_run:
            launcher.install(self._home)

    def _take(self, wiring: Wiring, setup: Setup | None, report: HostReport) -> None:
        """Also from files that an earlier run found under other variables, and those that it never saw."""
        traces = setup.files if setup else {}
        found = {str(file.path): file for file in reversed(wiring.files())}
        found |= {path: _file_at(Path(path)) for path in traces if path not in found}
        edits = [
            settings.plan(file, traces.setdefault(path, {}), remove=True) for path, file in found.items()
        ]
        report.approvals = wiring.after_removal()
        for edit in edits:
            if edit.action != "unchanged":
                report.files.append(self._apply(edit, traces[str(edit.file.path)], remove=True))
        if not setup:
            return
        self._setups.setups.remove(setup)
        if not self._dry_run:
            self._remove_directories([Path(os.path.realpath(path)) for path in found])
            self._save()
            self._home.forget(setup.name)

    def _remove_directories(self, above: list[Path]) -> None:
        for directory in sorted(self._setups.made_directories, reverse=True):
            if any(path.is_relative_to(directory) for path in above):
                with suppress(OSError):  # the host has put something there since
                    Path(directory).rmdir()
                    self._setups.made_directories.remove(directory)

    def _apply(self, edit: Edit, trace: settings.Trace, *, remove: bool) -> FileReport:
        for _ in range(_TRIES):
            if self._dry_run or settings.apply(edit, mode=None if self._project else files.PRIVATE_FILE):
                return FileReport(str(edit.file.path), edit.action, edit.file.holds)
            edit = settings.plan(edit.file, trace, remove=remove)
            self._save()
        raise CounterfoilError("busy", f"{edit.file.path} keeps changing. Close the agent, and try again.")

    def _save(self) -> None:
        text = self._setups.encode()
        if not self._dry_run and self._home.path.is_dir() and settings.read(self._home.setups) != text:
            settings.write(self._home.setups, text, mode=files.PRIVATE_FILE)


def _absent_above(path: Path) -> list[Path]:
    return [parent for parent in Path(os.path.realpath(path)).parents if not parent.exists()]


def _file_at(path: Path) -> File:
    kinds: dict[str, type[File]] = {".json": JsonFile, ".toml": TomlFile}
    return kinds.get(path.suffix, File)(path, "")
