"""An edit through `serve`, syncs included, beside the official filesystem server, which makes none.

    python -m benchmarks.edits [--corpus EDITS.jsonl]

A corpus is sent instead, each edit twice, and checked. Its lines hold `name`, `before`, `old`, `new`, `all`
and `after_sha256`.
"""

import argparse
import hashlib
import json
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support.files import change, fill, greeted, serve
from tests.support.mcp import LineClient, npm_server, outcome

SIZES = {"4 KB": (4_000, 200), "1 MB": (1_000_000, 40)}


def source_text(size: int) -> bytes:
    """Real source code, which compresses as users' files do, with a line to edit in its middle."""
    sources = sorted(Path(json.__file__).parents[1].glob("*.py"))
    text = "".join(source.read_text() for source in sources).encode("ascii", "ignore")[:size]
    return text[: size // 2] + b"\nedited = 0;\n" + text[size // 2 :]


def timed(client: LineClient, tool: str, arguments: dict) -> float:
    start = time.perf_counter()
    result = client.call(tool, arguments)
    assert not result.get("isError"), result
    return (time.perf_counter() - start) * 1000


def compare(home: Path, ours: LineClient) -> None:
    theirs = LineClient([*npm_server("filesystem"), fill(home / "theirs", {})], home / "log")
    with closing(greeted(theirs)):
        print(f"{'file':<6}{'serve':>10}{'official':>12}{'ratio':>8}")
        for name, (size, rounds) in SIZES.items():
            own, other = (fill(home / side, {name: source_text(size)}) / name for side in ("ours", "theirs"))
            ours.call("read_file", {"path": name})
            pairs = []
            for number in range(rounds):
                old, new = f"edited = {number};", f"edited = {number + 1};\n# An inserted line."
                official = {"path": str(other), "edits": [{"oldText": old, "newText": new}]}
                mine = timed(ours, "edit_files", {"edits": [change(name, old, new)]})
                pairs.append((mine, timed(theirs, "edit_file", official)))
            assert own.read_bytes() == other.read_bytes()
            mine, peer = map(statistics.median, zip(*pairs, strict=True))
            print(f"{name:<6}{mine:>7.1f} ms{peer:>9.1f} ms{mine / peer:>8.2f}")


def send_twice(corpus: Path, root: Path, ours: LineClient) -> int:
    cases, right = [json.loads(line) for line in corpus.read_bytes().splitlines()], 0
    for number, case in enumerate(cases):
        path = f"{number}/{Path(case['name']).name}"
        fill(root, {path: case["before"]})
        ours.call("read_file", {"path": path})
        edits = {"edits": [change(path, case["old"], case["new"], all=case["all"])]}
        replies = [outcome(ours.call("edit_files", edits)) for _ in range(2)]
        ends = [(reply["status"], reply["data"].get("replayed")) for reply in replies]
        is_right = hashlib.sha256((root / path).read_bytes()).hexdigest() == case["after_sha256"]
        if is_right and ends == [("completed", False), ("completed", True)]:
            right += 1
        else:
            print(f"wrong: {path} {replies}")
    print(f"{right} of {len(cases)} edits, each sent twice, end with the right hash and no error")
    return int(right < len(cases))


def main() -> int | None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--corpus", type=Path)
    corpus = parser.parse_args().corpus
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory).resolve()
        with closing(serve(home / "store", home / "log", "--root", fill(home / "ours", {}))) as ours:
            return send_twice(corpus, home / "ours", ours) if corpus else compare(home, ours)


if __name__ == "__main__":
    raise SystemExit(main())
