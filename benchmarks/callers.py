"""The same work for Counterfoil and for DBOS: durable calls of a tool that returns 1 KB.

Each is a context manager that yields `make(first, count)`. Both have full durability on, and both could
replay every call: Counterfoil's by its id, a DBOS step by its place in its workflow. One workflow holds all
of a batch's steps, which is DBOS's cheapest way.

A step that is cut off runs again, as an `idempotent` call does. A `write` does not, and takes one more
transaction to record that its result was delivered.
"""

import random
from contextlib import contextmanager

from dbos import DBOS

import counterfoil

RESULT = random.Random(0).randbytes(512).hex()


def tool(number):
    return RESULT


@contextmanager
def counterfoil_calls(location, worker, effect="write"):
    with counterfoil.open(location) as store:
        session = store.session(worker)

        def make(first, count):
            for number in range(first, first + count):
                result = session.call("tool", tool, {"number": number}, id=f"call_{number}", effect=effect)
                assert result.value == RESULT and not result.replayed

        yield make


@contextmanager
def dbos_steps(url, worker):
    quiet = {"log_level": "ERROR", "enable_otlp": False}
    DBOS(config={"name": "benchmark", "system_database_url": url, "executor_id": worker, **quiet})
    step = DBOS.step()(tool)

    @DBOS.workflow()
    def make(first, count):
        for number in range(first, first + count):
            assert step(number) == RESULT

    DBOS.launch()
    try:
        yield make
    finally:
        DBOS.destroy(destroy_registry=True)
