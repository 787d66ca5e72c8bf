"""Calls a second from 1, 4 and 16 worker processes, beside DBOS steps on the same PostgreSQL.

It starts a server of its own, with fsync on. The two take turns, and each figure is the median of its rounds.
"""

import multiprocessing
import statistics
import sys
import time
from contextlib import contextmanager

from benchmarks.callers import counterfoil_calls, dbos_steps
from tests.support import services

ROUNDS, CALLS = 5, 1_600

forking = multiprocessing.get_context("fork")


def work(caller, url, name, orders):
    with caller(url, name) as make:
        make(0, 20)
        orders.send("ready")
        while order := orders.recv():
            make(*order)
            orders.send("done")


@contextmanager
def team(caller, url, size):
    """Yields a function that has the workers share a round's calls, and returns the calls a second."""
    lines, workers, share = [], [], CALLS // size

    def rate(round):
        start = time.perf_counter()
        for line in lines:
            line.send(((round + 1) * CALLS, share))
        for line in lines:
            line.recv()
        return share * size / (time.perf_counter() - start)

    for number in range(size):
        ours, theirs = forking.Pipe()
        workers.append(
            forking.Process(target=work, args=(caller, url, f"worker-{number}", theirs), daemon=True)
        )
        workers[-1].start()
        theirs.close()
        ours.recv()
        lines.append(ours)
    yield rate
    for line in lines:
        line.send(None)
    for worker in workers:
        worker.join()


def main(sizes):
    print(f"{'Workers':>7}{'Counterfoil':>13}{'DBOS':>8}{'times faster':>14}")
    with services.a_run(), services.own(services.Postgres, fsync="on") as postgres:
        for size in sizes:
            with (
                postgres.database() as our_url,
                postgres.database() as their_url,
                team(counterfoil_calls, our_url, size) as ours,
                team(dbos_steps, their_url, size) as theirs,
            ):
                rounds = [(ours(round), theirs(round)) for round in range(ROUNDS)]
            calls, steps = (statistics.median(rates) for rates in zip(*rounds, strict=True))
            print(f"{size:>7}{calls:>13,.0f}{steps:>8,.0f}{calls / steps:>14.2f}", flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [1, 4, 16])
