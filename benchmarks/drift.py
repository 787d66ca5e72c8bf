"""`drift()` over 10,000 small files, beside a bare loop that reads and hashes them.

python -m benchmarks.drift
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import counterfoil

FILES, ROUNDS = 10_000, 7


def bare_loop(paths: list[str]) -> None:
    for path in paths:
        with open(path, "rb") as file:  # noqa: PTH123 (the fastest plain way)
            hashlib.sha256(file.read()).hexdigest()


def cpu_ms(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return (time.process_time() - start) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        root, location = Path(directory, "root"), Path(directory, "store")
        paths = [root / f"package{n // 100}" / f"module{n}.py" for n in range(FILES)]
        for number, path in enumerate(paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"value = {number}\n" * 40)
        with counterfoil.open(location) as store:
            session = store.session("reader")
            workspace = session.workspace({"/repo": root})
            for path in paths:
                workspace.read(path.relative_to(root))
            rewritten, deleted = paths[1234], paths.pop(8765)
            times = rewritten.stat()
            rewritten.write_text(rewritten.read_text().upper())
            os.utime(rewritten, ns=(times.st_atime_ns, times.st_mtime_ns))
            deleted.unlink()

            def check(session: counterfoil.Session) -> None:
                found = [(Path(change.path).name, change.kind) for change in session.drift()]
                assert found == [(rewritten.name, "modified"), (deleted.name, "deleted")], found

            def resume() -> None:
                with counterfoil.open(location) as reopened:
                    check(reopened.session("reader"))

            names = list(map(str, paths))
            rows = {
                "bare loop": lambda: bare_loop(names),
                "drift(), open session": lambda: check(session),
                "drift(), with opening the store": resume,
            }
            rounds = [[cpu_ms(work) for work in rows.values()] for _ in range(ROUNDS)]
    best = list(map(min, zip(*rounds, strict=True)))
    for name, ms in zip(rows, best, strict=True):
        print(f"{name:<32}{ms:>7.0f} ms of CPU{ms / best[0]:>7.2f}")


if __name__ == "__main__":
    main()
