"""Effects that are repeated when an agent is killed and resumed, with and without Counterfoil.

A bare agent is resumed in two ways: by running it again, and from the framework's own saved history, which is
written as early as the framework allows. The scripted model asks only for calls that have no result yet.
"""

import argparse
import tempfile
from pathlib import Path

import counterfoil
from tests.support.crashes import in_child
from tests.support.frameworks import FRAMEWORKS, agent_class, warm
from tests.support.frameworks.kills import SCRIPTS, Shop, killed, within_a_batch

WAYS = ("run again", "own history", "Counterfoil", "both")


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


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{'repeated effects':<40}" + "".join(f"{way:>13}" for way in WAYS))
    for framework in FRAMEWORKS:
        warm(framework)
        for place in SCRIPTS:
            counts = [repeated_effects(agent_class(framework), place, way) for way in WAYS]
            where = place.__name__.replace("_", " ")
            print(f"{framework:<20}{where:<20}" + "".join(f"{count:>13}" for count in counts), flush=True)


if __name__ == "__main__":
    main()
