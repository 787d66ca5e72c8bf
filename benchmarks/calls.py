"""One durable call, beside one DBOS step on SQLite."""

import statistics
import tempfile
import time

from benchmarks.callers import counterfoil_calls, dbos_steps

ROUNDS, CALLS = 9, 300


def milliseconds_each(make, round):
    start = time.perf_counter()
    make(round * CALLS, CALLS)
    return (time.perf_counter() - start) * 1000 / CALLS


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        counterfoil_calls(f"{directory}/store", "worker") as ours,
        dbos_steps(f"sqlite:///{directory}/dbos.sqlite", "worker") as theirs,
    ):
        rounds = [[milliseconds_each(make, round) for make in (ours, theirs)] for round in range(ROUNDS + 1)]
    call_ms, step_ms = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
    print(f"{'':18}{'Counterfoil':>12}{'DBOS':>10}{'times faster':>14}")
    print(f"{'One durable call':18}{call_ms:>9.3f} ms{step_ms:>7.3f} ms{step_ms / call_ms:>14.1f}")


if __name__ == "__main__":
    main()
