"""The inspector's pages for a 10,000-step session and a 1 GiB artifact, beside those a hundredth the size."""

import argparse
import statistics
import tempfile
import time

import counterfoil
from benchmarks.recall import log
from tests.support.chat import asks, user
from tests.support.inspector import chromium, serving

LOADS = 5


def run(store, steps):
    """Results of 2 KB, each 50th of 40 KB, pruned as the run goes."""
    session = store.session(f"{steps}-steps")
    session.add(user("Work through the queue."))
    for n in range(steps):
        if n % 50 == 0:
            session.view()
        session.add(asks(("call_0", "work", {"n": n})))
        session.run_pending({"work": lambda n: f"item {n:>10} is done\n" * (1_700 if n % 50 == 49 else 85)})
    return session


def pages(session, artifact):
    named, stored = {"session": session.name}, {"handle": artifact.handle}
    return {
        "timeline, start": ("/timeline", named),
        "timeline, middle": ("/timeline", {**named, "after": session.position // 2}),
        "timeline, end": ("/timeline", {**named, "until": "end"}),
        "what the model saw": ("/view", {**named, "step": len(session.steps())}),
        "cost": ("/cost", named),
        "list of artifacts": ("/artifacts", named),
        "edits": ("/edits", named),
        "drift": ("/drift", named),
        "artifact, start": ("/artifact", stored),
        "artifact, middle": ("/artifact", {**stored, "line": artifact.lines // 2}),
    }


def timed(load, address):
    start = time.perf_counter()
    load(address)
    return 1000 * (time.perf_counter() - start)


def medians(load, addresses):
    """In turn, so that both meet the same load."""
    rounds = [[timed(load, address) for address in addresses] for _ in range(LOADS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--mebibytes", type=int, default=1024)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        wanted = []
        for location, share in ((small, 100), (large, 1)):
            with counterfoil.open(location) as store:
                artifact = store.artifacts.put(log(max(options.mebibytes // share, 1)))
                wanted.append(pages(run(store, options.steps // share), artifact))
        with serving(small) as first, serving(large) as second, chromium() as browser:
            compare((first, second), wanted, browser.new_page())


def compare(inspectors, wanted, page):
    for inspector in inspectors:
        page.goto(inspector.link)

    def fetch(address):
        reply = page.request.get(address)
        assert reply.ok, address

    columns = "".join(f"{'small':>9}{'large':>7}{'ratio':>7}" for _ in range(3))
    print(
        f"{'ms; must reach 2':<20}{'loaded in Chromium':>23}{'its HTML alone':>23}{'the first request':>23}"
    )
    print(f"{'':<20}{columns}")
    for name in wanted[0]:
        addresses = [
            each.url(of[name][0], **of[name][1]) for each, of in zip(inspectors, wanted, strict=True)
        ]
        cold = [timed(fetch, address) for address in addresses]
        pairs = (medians(page.goto, addresses), medians(fetch, addresses), cold)
        print(f"{name:<20}" + "".join(f"{a:>9.0f}{b:>7.0f}{b / a:>7.2f}" for a, b in pairs))


if __name__ == "__main__":
    main()
