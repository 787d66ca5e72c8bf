"""The crash harness: stop a workload at each durable step in turn, and hand over what is left.

    for crash in crashes(tmp_path, workload, prepare=prepare, fault="power"):
        assert crash.notes.count("sent") <= 1

`prepare(root)` fills a new directory, in which the store is `root / "store"`. `workload(root, note)` runs in
a forked child. `note(value)` records an effect or an acknowledgement where no fault can reach it.

Given a `postgres` server, the store is `store_of(root)`, and the steps are the two sides of each commit.
"""

import functools
import importlib
import itertools
import json
import os
import pkgutil
import random
import shutil
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import counterfoil
from tests.support.faults import CommitKiller, Injector

# The process is killed; the power fails; the disk fills and stays full; one operation has an I/O error.
FAULTS = ("kill", "power", "full", "io")


@dataclass
class Crash:
    root: Path
    step: str | None = None  # where the fault struck
    notes: list = field(default_factory=list)
    error: str | None = None  # the code of the refusal that ended the workload, if one did
    finished: bool = False
    syncs: list = field(default_factory=list)  # where each sync came from, as `without_sync` takes it

    @property
    def location(self):
        return store_of(self.root)


def store_of(root):
    url = root / "url"
    return url.read_text() if url.exists() else root / "store"


def crashes(tmp_path, workload, *, prepare=None, fault="kill", seed=0, without_sync=None, postgres=None):
    """Each `Crash` has passed `check`, and its directory lasts until the next one."""
    for at_step in itertools.count(1):
        crash = run(tmp_path, workload, at_step, prepare, fault, seed, without_sync, postgres)
        if crash.step is None:
            assert crash.finished, f"with no fault the workload was refused: {crash.error}"
            assert at_step > 1, "the workload took no durable step"
            return
        print(f"{fault} at step {at_step}, seed {seed}: {crash.step}")  # shown if the test fails
        for aftermath in sorted(crash.root.parent.glob("aftermath-*")) or [None]:
            if aftermath:
                shutil.rmtree(crash.root)
                aftermath.rename(crash.root)
            _check(crash.location)
            yield crash


def run(tmp_path, workload, at_step=0, prepare=None, fault="kill", seed=0, without_sync=None, postgres=None):
    """One run, with a fault at one step, counted from 1."""
    home = tmp_path.resolve() / "crash"
    shutil.rmtree(home, ignore_errors=True)
    crash, log = Crash(home / "root"), home / "log"
    crash.root.mkdir(parents=True)
    if postgres:
        assert fault == "kill"
        (crash.root / "url").write_text(postgres.schema())
    if prepare:
        prepare(crash.root)

    def child():
        with log.open("w", buffering=1) as reports:

            def report(kind, value=None):
                reports.write(json.dumps([kind, value]) + "\n")

            if postgres:
                injector = CommitKiller(at_step, report)
            else:
                chance = random.Random(f"{seed} {at_step}")
                injector = Injector(crash.root, fault, at_step, chance, report, without_sync)
            _work(workload, crash.root, report, injector.step if fault in ("kill", "power") else str)

    status = in_child(child)
    assert status in (0, -signal.SIGKILL), f"the workload raised, with {fault} at step {at_step}"
    for kind, value in map(json.loads, log.read_text().splitlines()):
        if kind in ("note", "sync"):
            getattr(crash, f"{kind}s").append(value)
        else:
            setattr(crash, kind, value)
    return crash


def _work(workload, root, report, step):
    def note(value):
        report("note", value)
        step(f"after the note {value!r:.60}")

    try:
        workload(root, note)
    except counterfoil.CounterfoilError as error:
        report("error", error.code)
    else:
        report("finished", True)
        step("the end")


def _check(location):
    if isinstance(location, str) or location.exists():
        with counterfoil.open(location) as store:
            assert store.check().problems == []


@functools.cache
def _warm_up():
    """Import once what each child would otherwise import for itself."""
    for package in ("context", "workspace", "upkeep"):
        home = importlib.import_module(f"counterfoil.{package}")
        for module in pkgutil.walk_packages(home.__path__, f"{home.__name__}."):
            with suppress(ModuleNotFoundError):  # it needs an extra
                importlib.import_module(module.name)
    importlib.import_module("counterfoil.store")


def forked(work):
    """Start `work` in a child process, and return the child's id."""
    _warm_up()
    sys.stdout.flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the runner has threads
        pid = os.fork()
    if pid:
        return pid
    try:
        work()
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
        os._exit(1)
    os._exit(0)


def exit_status(pid):
    """Negative for a signal."""
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except BaseException:  # the test timed out
        os.kill(pid, signal.SIGKILL)
        raise


def in_child(work):
    return exit_status(forked(work))


def die():
    os.kill(os.getpid(), signal.SIGKILL)
