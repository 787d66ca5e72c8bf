"""`sync` with its index beside `json.loads` of every line of the same logs, and a search beside ripgrep.

    python -m benchmarks.history [--megabytes 300] [--lean]

The logs are made up, in the shape of real ones. Each command is a process of its own, with its own HOME, and
its time is CPU time, start-up included. A search is timed in the library, and left out if `rg` is not
installed. The status is 1 if a figure is over its limit.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import counterfoil
from tests.support.history import write_logs

PARSE = """
import json, pathlib
for path in pathlib.Path.home().rglob("*.jsonl"):
    with path.open("rb") as file:
        for line in file:
            json.loads(line)
"""
RUNS = 3
QUERIES = ("timeout", "socket closed", "return value error", "parse header line", "thread lock acquire")


def cost(home, *words, program=sys.executable):
    """Seconds of CPU, and peak memory in MiB."""
    environ = {"HOME": str(home), "PATH": os.defpath}
    process = subprocess.Popen([program, *words], env=environ, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def size_of(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def measure(root):
    """The least of several runs, each of which has a new store."""
    home, runs = root / "home", []
    for run in range(RUNS):
        store = root / f"store-{run}"
        store.mkdir()
        sync = ("-m", "counterfoil", "sync", "--json", "--store", str(store))
        parse, first, again = cost(home, "-c", PARSE), cost(home, *sync), cost(home, *sync)
        runs.append((parse[0], *first, again[0], size_of(store)))
    return map(min, zip(*runs, strict=True))


def search_against(ripgrep, root):
    """The median query. ripgrep only counts the lines that have its first word, in any case."""
    home, ours, theirs = root / "home", [], []
    with counterfoil.open(root / "store-0") as store:
        for query in QUERIES * RUNS:
            began = time.process_time()
            assert store.search(query)
            ours.append(time.process_time() - began)
            theirs.append(cost(home, "--hidden", "-ic", query.split()[0], home, program=ripgrep)[0])
    return statistics.median(ours) / statistics.median(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=300)
    parser.add_argument(
        "--lean", action="store_true", help="with no progress records, so that more is stored"
    )
    parser.add_argument(
        "--write", type=Path, metavar="HOME", help="only write the logs, under this directory"
    )
    options = parser.parse_args()
    if options.write:
        write_logs(options.write, options.megabytes, has_progress=not options.lean)
        return 0
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        # In another process, since a child's peak memory starts at its parent's.
        subprocess.run(
            [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--write", root / "home"], check=True
        )
        logs_bytes = size_of(root / "home")
        parse, first, peak, again, store_bytes = measure(root)
        searching = (ripgrep := shutil.which("rg")) and search_against(ripgrep, root)
    print(
        f"{logs_bytes / 1e6:.0f} MB in all: json.loads {parse:.2f} s, sync {first:.2f} s, again {again:.2f} s"
    )
    figures = {
        "the first sync, against json.loads": (first / parse, 8),
        "a sync with nothing new, in % of the first": (100 * again / first, 3),
        "the store, against the logs": (store_bytes / logs_bytes, 0.3),
        "peak memory, in MiB": (peak, 300),
    }
    if searching:
        figures["a search, against ripgrep"] = (searching, 0.2)
    for name, (figure, limit) in figures.items():
        print(f"{name:<46}{figure:>8.2f}   limit {limit}")
    return int(any(figure > limit for figure, limit in figures.values()))


if __name__ == "__main__":
    sys.exit(main())
