"""Pages of 10,000 sessions, a 10,000-step session and a 1 GiB artifact, and of a hundredth of each."""

import argparse
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import counterfoil
from benchmarks.recall import log
from tests.support.chat import asks, result, says, user
from tests.support.inspector import chromium, serving
from tests.support.unknown import cut_off

LOADS = 5
STEPS_TO_AN_EDIT, STEPS_TO_A_VIEW = 10, 50
PROJECTS, RARE_SESSIONS, WAITING = 3, 25, 3


def fill(store, sessions):
    """Short sessions with a title, a host and reported usage, in few projects, so that each page is full."""
    usage, apart = {"prompt_tokens": 9_000, "completion_tokens": 300}, max(sessions // RARE_SESSIONS, 1)
    for n in range(sessions):
        task = f"Mend the {'axolotl' if n % apart == 0 else 'checkout'} test, case {n}."
        labels = {"project": f"/srv/project-{n % PROJECTS}", "host": "codex", "title": task}
        reply = {
            "id": f"r{n}",
            "model": "gpt-5",
            "choices": [{"message": says("It passes.")}],
            "usage": usage,
        }
        session = store.session(f"session-{n}", labels=labels)
        session.add(user(task), asks(("a", "shell", {"command": "make"})), result("a", f"built {n}"), reply)
        if n < WAITING:
            cut_off(session)
    assert store.usage().total.dollars  # These two fill their indexes, which is done once for a store.
    assert len(store.search("axolotl", limit=None)) == len(range(0, sessions, apart))
    return {
        "home": ("/", {}),
        "home, one project": ("/", {"project": "/srv/project-0"}),
        "search, a rare word": ("/", {"q": "axolotl"}),
        "search, a word in every session": ("/", {"q": "passes"}),
    }


def run(store, steps, directory):
    """Results of 2 KB, each 50th of 40 KB, pruned as the run goes, with an edit after each 10th."""
    directory.mkdir()
    session = store.session(f"{steps}-steps")
    workspace = session.workspace({"/repo": directory})
    workspace.write("progress.txt", "nothing yet\n")
    session.add(user("Work through the queue."))
    for first in range(0, steps, STEPS_TO_AN_EDIT):
        if first % STEPS_TO_A_VIEW == 0:
            session.view()
        session.add(*(message for n in range(first, first + STEPS_TO_AN_EDIT) for message in step(n)))
        workspace.write("progress.txt", f"done up to {first}\n")
    return session


def step(n):
    output = f"item {n:>10} is done\n" * (1_700 if n % 50 == 49 else 85)
    return asks(("call_0", "work", {"n": n})), result("call_0", output)


def pages(session, artifact):
    named, stored = {"session": session.name}, {"handle": artifact.handle}
    return {
        "edits": ("/edits", named),
        "drift": ("/drift", named),
        "what the model saw": ("/view", {**named, "step": len(session.steps())}),
        "cost": ("/cost", named),
        "list of artifacts": ("/artifacts", named),
        "artifact, start": ("/artifact", stored),
        "artifact, middle": ("/artifact", {**stored, "line": artifact.lines // 2}),
        "timeline, start": ("/timeline", named),
        "timeline, middle": ("/timeline", {**named, "after": session.position // 2}),
        "timeline, end": ("/timeline", {**named, "until": "end"}),
    }


@contextmanager
def fresh(stores, tabs):
    """A new inspector for each store, each in its tab. Gives each page's two addresses, by its name."""
    (small, of_small), (large, of_large) = stores.items()
    with serving(small) as first, serving(large) as second:
        both = ((first, of_small), (second, of_large))
        for tab, (inspector, _) in zip(tabs, both, strict=True):
            tab.goto(inspector.link.replace("/?", "/audit?"))  # a page that is not measured
        yield {name: [each.url(of[name][0], **of[name][1]) for each, of in both] for name in of_small}
        for tab in tabs:
            tab.goto("about:blank")


def load(tab, address):
    """The ms until the page has loaded, and until its HTML had arrived."""
    start = time.perf_counter()
    reply = tab.goto(address)
    taken = 1000 * (time.perf_counter() - start)
    assert reply.ok, address
    reply.finished()
    return taken, reply.request.timing["responseEnd"]


def timed(tabs, addresses, times=1):
    """Both of those as medians, small and large. Loads go in turn, so that both meet the same machine."""
    rounds = [list(map(load, tabs, addresses)) for _ in range(times)]
    return [
        [statistics.median(loads[side][until] for loads in rounds) for side in (0, 1)] for until in (0, 1)
    ]


def measure(stores, tabs):
    """Each page's first load by a direct link to an inspector that has just started, and later loads."""
    rows = {}
    for name in next(iter(stores.values())):
        with fresh(stores, tabs) as addresses:
            rows[name] = timed(tabs, addresses[name]) + timed(tabs, addresses[name], LOADS)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--mebibytes", type=int, default=1024)
    parser.add_argument("--sessions", type=int, default=10_000)
    parser.add_argument("--only", choices=("sessions", "steps"), help="the pages of a store, or of a session")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stores = {}
        for share in (100, 1):
            with counterfoil.open(location := Path(scratch, f"store-{share}")) as store:
                stores[location] = {}
                if options.only != "sessions":
                    artifact = store.artifacts.put(log(max(options.mebibytes // share, 1)))
                    session = run(store, options.steps // share, Path(scratch, f"files-{share}"))
                    stores[location] |= pages(session, artifact)
                if options.only != "steps":  # last, so that these are the sessions on the home page
                    stores[location] |= fill(store, options.sessions // share)
        with chromium() as browser:
            rows = measure(stores, [browser.new_page(), browser.new_page()])
    headings = ("first load", "its HTML alone", "later loads", "their HTML alone")
    print(f"{'ms in Chromium; must reach 2':<32}" + "".join(f"{heading:>20}" for heading in headings))
    print(" " * 32 + f"{'small':>8}{'large':>6}{'ratio':>6}" * len(headings))
    for name, pairs in rows.items():
        print(f"{name:<32}" + "".join(f"{a:>8.0f}{b:>6.0f}{b / a:>6.1f}" for a, b in pairs))


if __name__ == "__main__":
    main()
