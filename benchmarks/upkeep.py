"""Whether time and memory keep in step with the work: each operation at a usual size, and at ten times that.

    python -m benchmarks.upkeep [STEPS]

The status is 1 if anything grows more than half as fast again as its input.
"""

import io
import random
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import counterfoil
from tests.support import logs

MOST_GROWTH = 15


def operations(store, folder, steps):
    chance = random.Random(0)
    results = [chance.randbytes(20_000 if step % 50 == 0 else 1_000).hex() for step in range(steps)]
    log = logs.lines(*logs.claude_log(results)).encode()
    torn = logs.lines(
        *(line[:-9] if at % 3 == 1 else line for at, line in enumerate(log.decode().split("\n")))
    )
    torn = torn.encode()
    return {
        "import": lambda: store.import_(io.BytesIO(log), name="run"),
        "import, a third torn": lambda: store.import_(io.BytesIO(torn), name="torn"),
        "export --history": lambda: store.session("run").export(folder / "export", history=True),
        "replay": lambda: counterfoil.replay(io.BytesIO(log), {"default": counterfoil.Policy()}),
        "snapshot": lambda: store.session("run").snapshot(folder / "snapshot"),
        "restore": lambda: store.restore(folder / "snapshot", name="restored"),
        "fork": lambda: store.session("run").fork("fork"),
        "delete": lambda: store.delete("run", "torn", "restored", "fork"),
    }


def measured(steps, measure):
    with (
        tempfile.TemporaryDirectory() as folder,
        counterfoil.open(f"{folder}/store", artifacts="database") as store,
    ):
        return {name: measure(work) for name, work in operations(store, Path(folder), steps).items()}


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def main():
    steps = int(sys.argv[1]) if sys.argv[1:] else 200
    measured(5, cpu_seconds)  # loads every module
    times, peaks = (
        [measured(size, measure) for size in (steps, 10 * steps)] for measure in (cpu_seconds, peak_bytes)
    )
    print(
        f"{f'{10 * steps:,} steps against {steps:,}':26}{'CPU s':>8}{'growth':>8}{'peak MB':>9}{'growth':>8}"
    )
    worst = 0
    for name in times[0]:
        slower, larger = (large[name] / small[name] for small, large in (times, peaks))
        worst = max(worst, slower, larger)
        print(f"{name:26}{times[1][name]:8.2f}{slower:8.1f}{peaks[1][name] / 1e6:9.1f}{larger:8.1f}")
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
