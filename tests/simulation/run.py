"""Workers that share a store and a directory, meet faults and start again, checked against a model.

    python -m tests.simulation.run --faults 10000 --seed 0 [--postgresql]

Their tools and threads read the store's files, and an observer opens and closes it. A seed fixes each
worker's plan and the step of each fault. The system decides how they interleave, and where Ctrl-C falls.
PostgreSQL's own disk is out of reach, so there the faults are Ctrl-C and a kill on either side of a commit.
"""

import argparse
import json
import logging
import os
import random
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import counterfoil
from tests.simulation import coding_agent
from tests.simulation.model import Model
from tests.simulation.observer import observe
from tests.simulation.worker import FILES, Worker
from tests.support import services
from tests.support.crashes import exit_status, forked
from tests.support.faults import CommitKiller, Injector
from tests.support.neighbours import read_every_file

WORKERS = ("ann", "bob", "cy")
_ROUNDS, _ROUNDS_BETWEEN_CHECKS, _MOST_STEPS = 24, 12, 36
_INTERRUPTS_IN_A_LIFE = 3
_LIMITS = counterfoil.Limits(busy_seconds=20)
_HUNG_SECONDS = 120


class Episode:
    def __init__(self, home, seed, url=None):
        self.root, self.log, self.seed, self.url = home / "root", home / "log", seed, url
        self.location, self.agents = url or self.root / "store", home / "agents"
        self.random = random.Random(seed)
        for path in FILES:
            (self.root / "repo" / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / "repo" / path).write_text("END\n")
        for worker in WORKERS:
            coding_agent.prepare(self.agents / worker)
        self.log.touch()

    def play(self):
        for life in range(_ROUNDS):
            if not self.url and self.random.random() < 0.3:
                self._lose_power(life)
            else:
                weights = (8, 0, 0, 2) if self.url else (8, 1, 1, 2)
                faults = self.random.choices(("kill", "io", "full", "interrupt"), weights, k=len(WORKERS))
                self._run(life, dict(zip(WORKERS, faults, strict=True)))
            if (life + 1) % _ROUNDS_BETWEEN_CHECKS == 0:
                with counterfoil.open(self.location) as store:
                    Model(self.log).verify(store, self.root, WORKERS)
                    Model(self.log).settle_truthfully(store)
        with counterfoil.open(self.location) as store:
            for worker in WORKERS:
                Model(self.log).verify_undo(store, self.agents / worker, worker)
        notes = Model(self.log).notes
        return Counter(fault for (fault,) in notes.pop("fault")), Counter(
            {k: len(v) for k, v in notes.items()}
        )

    def _lose_power(self, life):
        """The model of the disk follows one process, so this worker runs alone."""
        self._run(life, {self.random.choice(WORKERS): "power"})
        if aftermaths := sorted(self.root.parent.glob("aftermath-*")):
            shutil.rmtree(self.root)
            aftermaths.pop(self.random.randrange(len(aftermaths))).rename(self.root)
        for unused in aftermaths:
            shutil.rmtree(unused)

    def _run(self, life, faults):
        model, pids, lines = Model(self.log), [], []
        for name, fault in faults.items():
            ours, theirs = socket.socketpair()
            with theirs:
                observer = None if fault == "power" else theirs
                live = partial(self._live, name, life, fault, model, observer)
                lines.append(ours)
                pids.append(forked(partial(_without, lines, live)))
        if "power" not in faults.values():
            pids.append(forked(partial(observe, self.location, lines, random.Random(life))))
        for line in lines:
            line.close()
        statuses = [exit_status(pid) for pid in pids]
        assert set(statuses) <= {0, -signal.SIGKILL}, f"a worker raised in round {life}, with {faults}"

    def _live(self, name, life, fault, model, observer):
        chance = random.Random(f"{self.seed} {name} {life}")
        logging.disable()  # the faults cause warnings
        watchdog = threading.Timer(_HUNG_SECONDS, os.abort)
        watchdog.daemon = True
        watchdog.start()
        log = os.open(self.log, os.O_WRONLY | os.O_APPEND)
        write = partial(os.write, log)  # the one that meets no fault

        def report(kind, _):
            if kind == "step":
                write(json.dumps(["fault", fault]).encode() + b"\n")

        def note(*details):
            write(json.dumps(details).encode() + b"\n")
            if fault in ("kill", "power"):
                injector.step("a note")
            elif details[0] == "effect" and fault != "interrupt":
                write(json.dumps(["unwatched", name, details[1].rpartition("/")[2]]).encode() + b"\n")

        if fault == "interrupt":
            sys.unraisablehook = lambda _: None  # Python drops one that falls in a finalizer
        elif self.url:
            injector = CommitKiller(chance.randint(1, 2 * _MOST_STEPS), report)  # two to a commit
        else:
            injector = Injector(self.root, fault, chance.randint(1, _MOST_STEPS), chance, report)
        if not self.url and chance.random() < 0.3:
            threading.Thread(target=self._keep_reading_the_store, daemon=True).start()
        try:
            with counterfoil.open(self.location, limits=_LIMITS) as store:
                worker = Worker(store, self.root, name, life, model, chance, note, observer)
                worker.live(_INTERRUPTS_IN_A_LIFE if fault == "interrupt" else 0)
        except counterfoil.CounterfoilError as refusal:
            if refusal.code not in ("disk_full", "io_error"):
                raise

    def _keep_reading_the_store(self):
        while True:
            read_every_file(self.root / "store")
            time.sleep(0.002)


def _without(lines, work):
    """So that a worker finds its own line closed if the observer fails."""
    for line in lines:
        line.close()
    work()


def episode(seed, postgres=None):
    """Return how many faults struck and how many things were noted, each by kind."""
    with tempfile.TemporaryDirectory() as home:
        try:
            return Episode(Path(home).resolve(), seed, postgres and postgres.schema()).play()
        except BaseException as error:
            again = f"--faults 1 --seed {seed}{' --postgresql' if postgres else ''}"
            error.add_note(f"Run it again with: python -m tests.simulation.run {again}")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=10_000, help="stop after at least this many")
    parser.add_argument("--seed", type=int, default=0, help="the first episode's seed")
    parser.add_argument("--postgresql", action="store_true", help="on a server of its own, and not SQLite")
    options = parser.parse_args()
    with services.a_run():
        soak(options, services.shared(services.Postgres) if options.postgresql else None)


def soak(options, postgres):
    faults, noted, seed = Counter(), Counter(), options.seed
    while faults.total() < options.faults:
        struck, notes = episode(seed, postgres)
        faults, noted, seed = faults + struck, noted + notes, seed + 1
        print(f"\r{faults.total():,} faults", end="", flush=True)
    print(
        f" in seeds {options.seed} to {seed - 1}. Nothing acknowledged was lost, and no effect was repeated."
    )
    print(f"Faults: {dict(faults)}\nChecked: {dict(noted)}")


if __name__ == "__main__":
    main()
