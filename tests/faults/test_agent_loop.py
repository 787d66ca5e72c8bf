"""The library's loop, stopped at every durable step and run again."""

import re
from collections import Counter

import pytest

import counterfoil
from tests.support.chat import asks, assert_valid, results_in, says, user
from tests.support.crashes import FAULTS, crashes, store_of

LOG = "".join(f"line {n}\n" for n in range(20_000))
POLICY = counterfoil.Policy(prune=False, tools={"read_log": {"effect": "read"}})  # so views only grow


def model(view):
    """It reads a log, searches it, and sends two mails. When it is told "unknown", it asks once more."""
    turn = sum(message["role"] == "assistant" for message in view)
    seen = results_in(view)
    if turn == 0:
        return asks(("call_0", "send", {"to": "ann"}), ("call_1", "read_log", {}))
    if turn == 1:
        handle = re.search(r"cf_\w+", seen[1])[0]
        return asks(("call_0", "recall", {"handle": handle, "search": "line 13007"}))
    if turn == 2:
        return asks(("call_0", "send", {"to": "bob"}))
    if turn == 3 and "unknown" in seen[-1]:
        return asks(("call_0", "send", {"to": "bob"}))
    return says("Done.")


def agent(root, note):
    def send(to):
        note(["sent", to])
        return f"sent to {to}"

    with counterfoil.open(store_of(root)) as store:
        session = store.session("run", policy=POLICY)
        session.add(user("Tell Ann and Bob."), key="task")
        while not session.done:
            session.run_pending({"send": send, "read_log": lambda: LOG})
            view = session.view()
            assert_valid(view)
            note(["saw", view])
            session.add(model(view))
        return session.view()


@pytest.mark.parametrize("fault", FAULTS)
def test_the_loop_finishes_after_a_fault_at_any_step_and_repeats_no_effect(tmp_path, fault):
    finishes_every_time(tmp_path, fault)


@pytest.mark.postgresql
def test_the_loop_on_postgresql_finishes_after_a_kill_at_any_commit(tmp_path, postgres):
    finishes_every_time(tmp_path, "kill", postgres)


def finishes_every_time(tmp_path, fault, postgres=None):
    endings = Counter()
    for crash in crashes(tmp_path, agent, fault=fault, postgres=postgres):
        notes = list(crash.notes)
        view = agent(crash.root, notes.append)

        assert view[-1] == says("Done.")
        assert view.count(user("Tell Ann and Bob.")) == 1
        assert "13007" in results_in(view)[2]
        for kind, seen in notes:
            assert kind != "saw" or view[: len(seen)] == seen
        for to, told in (("ann", results_in(view)[0]), ("bob", results_in(view)[3])):
            sends = notes.count(["sent", to])
            is_unknown = "unknown" in told
            assert sends <= 1 if is_unknown else (sends, told) == (1, f"sent to {to}")
            endings[is_unknown, sends] += 1
    assert endings[False, 1]
    assert endings[True, 1] or fault == "io"  # one I/O error is retried
