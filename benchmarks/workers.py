"""Calls a second from 1, 4 and 16 worker processes, beside DBOS steps on the same PostgreSQL.

It starts a server of its own, with fsync on. Teams take turns, and a figure is the median of its rounds.
"""

import multiprocessing
import statistics
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.callers import counterfoil_calls, dbos_steps
from tests.support import services

ROUNDS, CALLS = 5, 800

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
    callers = [counterfoil_calls, partial(counterfoil_calls, effect="idempotent"), dbos_steps]
    print(f"{'Workers':>7}{'write':>8}{'idempotent':>12}{'DBOS':>8}   times as fast as DBOS")
    with services.a_run(), services.own(services.Postgres, fsync="on") as postgres:
        for size in sizes:
            with ExitStack() as running:
                urls = [running.enter_context(postgres.database()) for _ in callers]
                teams = [running.enter_context(team(*each, size)) for each in zip(callers, urls, strict=True)]
                rounds = [[rate(round) for rate in teams] for round in range(ROUNDS)]
            writes, repeatable, steps = (statistics.median(rates) for rates in zip(*rounds, strict=True))
            ratios = f"{writes / steps:.2f} and {repeatable / steps:.2f}"
            print(f"{size:>7}{writes:>8,.0f}{repeatable:>12,.0f}{steps:>8,.0f}   {ratios}", flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [1, 4, 16])
