"""Workers that share a store and a directory, meet faults and start again, checked against a model.

    python -m tests.simulation.run --faults 10000 --seed 0

A seed fixes each worker's plan and the step of each fault. The system decides how the workers interleave.
"""

import argparse
import json
import logging
import random
import shutil
import signal
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import counterfoil
from tests.simulation.model import Model
from tests.simulation.worker import FILES, Worker
from tests.support.crashes import exit_status, forked
from tests.support.faults import Injector

WORKERS = ("ann", "bob", "cy")
_ROUNDS, _ROUNDS_BETWEEN_CHECKS, _MOST_STEPS = 24, 12, 36


class Episode:
    def __init__(self, home, seed):
        self.root, self.log, self.seed = home / "root", home / "log", seed
        self.random = random.Random(seed)
        for path in FILES:
            (self.root / "repo" / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / "repo" / path).write_text("END\n")
        self.log.touch()

    def play(self):
        for life in range(_ROUNDS):
            if self.random.random() < 0.3:
                self._lose_power(life)
            else:
                faults = self.random.choices(("kill", "io", "full"), (8, 1, 1), k=len(WORKERS))
                self._run(life, dict(zip(WORKERS, faults, strict=True)))
            if (life + 1) % _ROUNDS_BETWEEN_CHECKS == 0:
                with counterfoil.open(self.root / "store") as store:
                    Model(self.log).verify(store, self.root, WORKERS)
                    Model(self.log).settle_truthfully(store)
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
        model = Model(self.log)
        pids = [
            forked(partial(self._live, name, life, faults[name], model.edits_by(name))) for name in faults
        ]
        statuses = [exit_status(pid) for pid in pids]
        assert set(statuses) <= {0, -signal.SIGKILL}, f"a worker raised in round {life}, with {faults}"

    def _live(self, name, life, fault, edits_done):
        chance = random.Random(f"{self.seed} {name} {life}")
        logging.disable()  # the faults cause warnings
        log = self.log.open("a", buffering=1)

        def report(kind, _):
            if kind == "step":
                log.write(json.dumps(["fault", fault]) + "\n")

        def note(*details):
            log.write(json.dumps(details) + "\n")
            if fault in ("kill", "power"):
                injector.step("a note")

        injector = Injector(self.root, fault, chance.randint(1, _MOST_STEPS), chance, report)
        try:
            with counterfoil.open(self.root / "store") as store:
                Worker(store, self.root, name, life, edits_done, chance, note).live()
        except counterfoil.CounterfoilError as refusal:
            if refusal.code not in ("disk_full", "io_error"):
                raise


def episode(seed):
    """Return how many faults struck and how many things were noted, each by kind."""
    with tempfile.TemporaryDirectory() as home:
        try:
            return Episode(Path(home).resolve(), seed).play()
        except BaseException as error:
            error.add_note(f"Run it again with: python -m tests.simulation.run --faults 1 --seed {seed}")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=10_000, help="stop after at least this many")
    parser.add_argument("--seed", type=int, default=0, help="the first episode's seed")
    options = parser.parse_args()
    faults, noted, seed = Counter(), Counter(), options.seed
    while faults.total() < options.faults:
        struck, notes = episode(seed)
        faults, noted, seed = faults + struck, noted + notes, seed + 1
        print(f"\r{faults.total():,} faults", end="", flush=True)
    print(
        f" in seeds {options.seed} to {seed - 1}. Nothing acknowledged was lost, and no effect was repeated."
    )
    print(f"Faults: {dict(faults)}\nChecked: {dict(noted)}")


if __name__ == "__main__":
    main()
