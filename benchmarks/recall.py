"""A `recall` page from a 1 GiB artifact, beside one from 1 MiB."""

import argparse
import random
import statistics
import tempfile
import time

import counterfoil

MIB = 1024 * 1024
PAGES = 400


def log(mebibytes):
    """No two mebibytes are alike. It is repetitive, since storing it would take most of the run otherwise."""
    polls = b"INFO the queue was polled, and nothing was waiting\n" * 20
    block = b"".join(b"#### INFO request %d was served\n%s" % (n, polls) for n in range(1_100))
    for n in range(mebibytes):
        yield block[:MIB].replace(b"####", b"%04d" % n)


def by_offset(artifact, fraction):
    return {"offset": int(fraction * (artifact.chars - 20_000))}


def by_line(artifact, fraction):
    return {"lines": f"{1 + int(fraction * (artifact.lines - 500))}-"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024, help="the large artifact's size")
    mebibytes = parser.parse_args().mebibytes
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as directory, counterfoil.open(directory) as store:
        session = store.session("benchmark")
        artifacts = [store.artifacts.put(log(size)) for size in (1, mebibytes)]
        print(f"{'median of a page':<18}{'1 MiB':>10}{f'{mebibytes} MiB':>12}{'ratio':>8}   must reach 2")
        for name, place in (("by offset", by_offset), ("by line", by_line)):
            seconds = [[], []]
            for _ in range(PAGES):  # in turn, so that both meet the same load
                for artifact, taken in zip(artifacts, seconds, strict=True):
                    options = place(artifact, rng.random())
                    start = time.perf_counter()
                    page = session.recall(artifact.handle, **options)
                    taken.append(time.perf_counter() - start)
                    assert len(page) > 19_000
            small, large = map(statistics.median, seconds)
            print(f"{name:<18}{small * 1000:>7.2f} ms{large * 1000:>9.2f} ms{large / small:>8.2f}")


if __name__ == "__main__":
    main()
