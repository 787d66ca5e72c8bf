"""A watched call's looks, beside `git add -A && git write-tree` in a shadow repository.

python -m benchmarks.watch [FILES...]

The tree is made of Python's own library: each file is one of its modules, less a random start, so that no
two are equal. Each side is timed in turn within one run, and the middle time of each counts.
"""

import os
import random
import resource
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import counterfoil
from counterfoil.workspace.watch import scan
from counterfoil.workspace.watch.upkeep import room
from counterfoil.workspace.watch.watcher import Watcher

FIRST_ROUNDS, LATER_ROUNDS = 3, 15
FILES_PER_DIRECTORY, LARGEST_BYTES = 12, 16_000


def make_tree(root: Path, count: int) -> list[Path]:
    chance = random.Random(0)
    modules = [path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))]
    paths = []
    for number in range(count):
        package, module = divmod(number // FILES_PER_DIRECTORY, 30)
        paths.append(path := root / f"package{package}/part{module}/file{number}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        text = chance.choice(modules)
        path.write_bytes(b"# %d\n" % number + text[chance.randrange(len(text)) :][:LARGEST_BYTES])
    (root / ".gitignore").write_text("".join(f"*.made{n}\nbuild{n}/\n" for n in range(50)))
    return paths


def ms(work: Callable[[], object]) -> tuple[float, float]:
    """By the clock, and of CPU, which counts that of child processes too."""

    def cpu() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start, used = time.perf_counter(), cpu()
    work()
    return (time.perf_counter() - start) * 1000, (cpu() - used) * 1000


def shadow(root: Path, repository: Path) -> Callable[[], object]:
    env = {"PATH": os.environ["PATH"], "GIT_DIR": str(repository), "GIT_WORK_TREE": str(root)}
    env["GIT_CONFIG_NOSYSTEM"] = "1"
    subprocess.run(["git", "init", "--quiet"], env=env, check=True, capture_output=True)

    def look() -> None:
        for command in (["git", "add", "-A"], ["git", "write-tree"]):
            subprocess.run(command, cwd=root, env=env, check=True, capture_output=True)

    return look


def first_look(root: Path, location: Path) -> tuple[tuple[float, float], float]:
    """In a process of its own, with the megabytes by which that grew."""
    with counterfoil.open(location) as store:
        start = peak_megabytes()
        took = ms(lambda: Watcher(store._ledger).prepare(root))
        assert room(store._ledger).directories == [str(root)]
    return took, peak_megabytes() - start


def peak_megabytes() -> float:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # On Linux that count starts at the parent's.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10


def report(name: str, ours: list[tuple[float, float]], theirs: list[tuple[float, float]]) -> None:
    (wall, cpu), (git_wall, git_cpu) = (
        map(statistics.median, zip(*each, strict=True)) for each in (ours, theirs)
    )
    print(
        f"  {name:<34}{wall:>8.1f} ms, git {git_wall:>8.1f}: {wall / git_wall:.2f}"
        f"    CPU {cpu:>8.1f} ms, git {git_cpu:>8.1f}: {cpu / git_cpu:.2f}"
    )


def size_of(location: Path) -> int:
    return sum(path.stat().st_size for path in location.iterdir())


def measure(directory: Path, count: int) -> None:
    paths = make_tree(root := directory / "root", count)
    print(f"{count:,} files of {sum(path.stat().st_size for path in paths) / 1e6:.0f} MB")
    ours, theirs = [], []
    for number in range(FIRST_ROUNDS if count <= 10_000 else 1):
        location, git = directory / f"store{number}", shadow(root, directory / f"git{number}")
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
            took, megabytes = process.submit(first_look, root, location).result()
        ours.append(took)
        theirs.append(ms(git))
    report(f"first look ({megabytes:.0f} MB of memory)", ours, theirs)

    first_size, policy = size_of(location), counterfoil.Policy(tools={"sh": {"watch": root}})
    with counterfoil.open(location) as store:
        store.session("second", policy=policy).call("sh", lambda: paths[0].write_text("changed\n"))
    growth = size_of(location) / first_size - 1
    print(f"  a second session grows the store of {first_size / 1e6:.0f} MB by {growth:.2%}")

    with counterfoil.open(location) as store:
        session = store.session("later", policy=policy)
        for name, has_events in (("later look, scanning", False), ("later look, with file events", True)):
            ours, theirs = [], []
            for number in range(LATER_ROUNDS):
                if not has_events:  # as in a process that has not looked before
                    scan._followed.clear()
                with session.begin("sh", {"round": [name, number]}) as call:
                    paths[number].write_text(f"{name} {number}\n")
                    if not has_events:
                        scan._followed.clear()
                    ours.append(ms(lambda: call.complete("")))  # the look, its receipt and the outcome
                theirs.append(ms(git))
            report(name, ours, theirs)
        assert [len(each.files) for each in session.receipts()] == [1] * 2 * LATER_ROUNDS


def main() -> None:
    for count in map(int, sys.argv[1:] or [10_000]):
        with tempfile.TemporaryDirectory() as directory:
            measure(Path(directory).resolve(), count)


if __name__ == "__main__":
    main()
