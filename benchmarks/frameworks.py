"""Each framework with and without Counterfoil: the effects repeated after a kill, and the cost of a step.

A bare agent is resumed in two ways: by running it again, and from the framework's own saved history, which is
written as early as the framework allows. The scripted model asks only for calls that have no result yet.

A step is one reply and one call of a write, with a result of 900 characters, under the default policy. Its
cost is the mean CPU time of all threads over 30 steps, after 5 that are not timed. The two sides take
turns, and a figure is the median of 5 rounds.
"""

import argparse
import gc
import statistics
import tempfile
import time
from pathlib import Path

import counterfoil
from tests.support.crashes import in_child
from tests.support.frameworks import FRAMEWORKS, agent_class, warm
from tests.support.frameworks.kills import SCRIPTS, Shop, killed, within_a_batch
from tests.support.frameworks.long_runs import LONG_RUNS

WAYS = ("run again", "own history", "Counterfoil", "both")
UNTIMED_STEPS, TIMED_STEPS, ROUNDS = 5, 30, 5


def repeated_effects(kind, place, way):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        shop = Shop(directory)

        def start(**hooks):
            session = counterfoil.open(directory / "store").session("run") if way in WAYS[2:] else None
            saves_in = directory if way in ("own history", "both") else None
            return kind(script=SCRIPTS[place], tools=shop.tools, session=session, saves_in=saves_in, **hooks)

        def resume():
            assert (start().go_on() if way == "own history" else start().run()) == "Done."

        # A framework that saves each finished call of a batch is given the time to.
        grace = {"grace_seconds": 1} if place is within_a_batch and way == "own history" else {}
        killed(lambda: start(**place(shop, **grace)).run())
        assert in_child(resume) == 0
        return len(shop.effects) - len(set(shop.effects))


def step_ms(run, steps, is_guarded):
    done, times = steps - UNTIMED_STEPS, []

    def next_step():
        if not times:
            gc.collect()
            gc.freeze()  # a full collection would fall among one side's few steps, and not the other's
        times.append(time.process_time())
        return done + len(times) - 1 if len(times) <= UNTIMED_STEPS + TIMED_STEPS else None

    with tempfile.TemporaryDirectory() as directory, counterfoil.open(Path(directory) / "store") as store:
        run(store.session("run") if is_guarded else None, done, next_step)
    return (times[-1] - times[UNTIMED_STEPS]) * 1000 / TIMED_STEPS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--steps", type=int, default=1_000, help="the length of the run at which to time a step"
    )
    parser.add_argument("--only", choices=["effects", "steps"])
    given = parser.parse_args()
    if given.only != "steps":
        print_effects()
    if given.only != "effects":
        print_steps(given.steps)


def print_steps(steps):
    print(f"{f'ms of CPU for a step, at {steps:,}':<40}{'bare':>13}{'Counterfoil':>13}{'ratio':>13}")
    for framework, run in LONG_RUNS.items():
        rounds = [(step_ms(run, steps, False), step_ms(run, steps, True)) for _ in range(ROUNDS)]
        bare, guarded = map(statistics.median, zip(*rounds, strict=True))
        print(f"{framework:<40}{bare:>13.1f}{guarded:>13.1f}{guarded / bare:>13.2f}", flush=True)


def print_effects():
    print(f"{'repeated effects':<40}" + "".join(f"{way:>13}" for way in WAYS))
    for framework in FRAMEWORKS:
        warm(framework)
        for place in SCRIPTS:
            counts = [repeated_effects(agent_class(framework), place, way) for way in WAYS]
            where = place.__name__.replace("_", " ")
            print(f"{framework:<20}{where:<20}" + "".join(f"{count:>13}" for count in counts), flush=True)


if __name__ == "__main__":
    main()
