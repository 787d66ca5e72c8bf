"""The first thing that a new process does with a session within a budget, at 1,000 steps and at 10,000.

Each figure is of a process of its own, which has imported Counterfoil and opened nothing: CPU time from
`open` to the answer, and the peak of Python's memory. A view swells until its next summary, and the cost
with it, so each figure is the mean of samples that are spread over more than one such cycle.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from pathlib import Path

import counterfoil
from benchmarks.steps import BUDGET_TOKENS, call, our_steps, results, source_text

POLICY = counterfoil.Policy(max_tokens=BUDGET_TOKENS, summarize=lambda messages: "Files were read.")
FILES, STEPS_PER_EDIT = 50, 5
SAMPLES, STEPS_BETWEEN = 8, 45
MUST_REACH = 2


def replay(session, name):
    id, tool, arguments = call(0)
    assert session.call(tool, sys.exit, arguments, id=id).replayed


def run_pending(session, name):
    function = {"name": "send", "arguments": f'{{"to": "{name}"}}'}
    session.add({"role": "assistant", "tool_calls": [{"id": name, "type": "function", "function": function}]})
    assert session.run_pending({"send": lambda to: "Sent."})


FIRST_THINGS = {
    "view": lambda session, name: session.view(),
    "add, with a key": lambda session, name: session.add({"role": "user", "content": "Go on."}, key=name),
    "call, with an id": lambda session, name: session.call("send", lambda to: "Sent.", {"to": name}, id=name),
    "call, with a key": lambda session, name: session.call("pay", lambda to: "Paid.", {"to": name}, key=name),
    "replay of the first call": replay,
    "a reply, and run_pending": run_pending,
    "read a file": lambda session, name: session.workspace().read("0.txt"),
    "edit a file": lambda session, name: session.workspace().append("1.txt", f"{name}\n"),
}


def first(location, what, name, in_memory, figure):
    """Sets `figure` to seconds, or bytes."""
    if in_memory:
        tracemalloc.start()
    start = time.process_time()
    with counterfoil.open(location) as store:
        FIRST_THINGS[what](store.session("run", policy=POLICY), name)
        figure.value = tracemalloc.get_traced_memory()[1] if in_memory else time.process_time() - start


def in_a_new_process(*arguments):
    context = multiprocessing.get_context("forkserver")
    # Or each process would pay for these imports, which would flatter the ratios.
    loaded = [name for name in sys.modules if name.startswith(("counterfoil", "benchmarks.steps"))]
    context.set_forkserver_preload([*loaded, "counterfoil.workspace.drift.survey"])
    figure = context.RawValue("d")
    process = context.Process(target=first, args=(*arguments, figure))
    process.start()
    process.join()
    assert process.exitcode == 0
    return figure.value


def sampled(directory, lengths):
    """By what is done, whether it is of memory, and length."""
    figures = defaultdict(list)
    offsets = [(number - SAMPLES // 2) * STEPS_BETWEEN for number in range(SAMPLES)]
    due = {length + offset: length for length in lengths for offset in offsets}
    location, files = directory / "store", directory / "files"
    files.mkdir()
    with counterfoil.open(location) as store:
        workspace = store.session("run", policy=POLICY).workspace({"/repo": files})
        for step, _ in enumerate(our_steps(store, "run", POLICY, results(source_text(), max(due))), 1):
            if step % STEPS_PER_EDIT == 0:
                workspace.write(f"{step // STEPS_PER_EDIT % FILES}.txt", f"Step {step}.\n")
            for number, what in enumerate(FIRST_THINGS if step in due else ()):
                for in_memory in (False, True):
                    figure = in_a_new_process(location, what, f"n{step}_{number}_{in_memory}", in_memory)
                    figures[what, in_memory, due[step]].append(figure)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=int, default=10_000, help="the length of the long session")
    lengths = (1_000, parser.parse_args().long)
    with tempfile.TemporaryDirectory() as directory:
        figures = sampled(Path(directory), lengths)
    print(
        f"Within {BUDGET_TOKENS:,} tokens, with an edit of one of {FILES} files each {STEPS_PER_EDIT} steps"
    )
    heads = "".join(f"{f'at {length:,}':>12}" for length in lengths) + f"{'ratio':>7}"
    print(f"{'a new process':<26}{heads}{heads}{'slowest':>12}")
    ratios = []
    for what in FIRST_THINGS:
        line = f"{what:<26}"
        for in_memory, scale, unit in ((False, 1e3, "ms"), (True, 1e-6, "MB")):
            short, long = (statistics.mean(figures[what, in_memory, length]) for length in lengths)
            ratios.append(long / short)
            line += f"{short * scale:>9.1f} {unit}{long * scale:>9.1f} {unit}{long / short:>7.2f}"
        print(f"{line}{max(figures[what, False, lengths[1]]) * 1e3:>9.1f} ms")
    print(f"must reach: {MUST_REACH}")
    return max(ratios) > MUST_REACH


if __name__ == "__main__":
    sys.exit(main())
