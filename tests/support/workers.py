"""Workers in processes of their own, and a record of their effects that no kill can spoil."""

import os
import time
from collections import Counter

from counterfoil.db.postgres import leases


class Tally:
    def __init__(self, path):
        self._path = path
        path.touch()

    def add(self, what):
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        os.write(descriptor, f"{what}\n".encode())
        os.close(descriptor)

    @property
    def counts(self):
        return Counter(self._path.read_text().splitlines())


def on_a_machine_of_its_own():
    """Call this in a forked worker. Others can then tell only by its lease whether it lives."""
    leases.this_machine = lambda: f"machine of {os.getpid()}"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found
