"""An agent is stopped at each durable step in turn, and then run again."""

from collections import Counter

import pytest

import counterfoil
from tests.support.chat import assert_valid
from tests.support.crashes import crashes
from tests.support.frameworks import agent_class, prompts_in, steps

SCRIPT = steps([("pay", {})], "Done.")


@pytest.mark.parametrize(
    ("framework", "fault"),
    [
        *(("openai-agents", "kill"), ("langgraph", "kill"), ("pydantic-ai", "kill")),
        *(("openai-agents", "io"), ("langgraph-by-hand", "power"), ("pydantic-ai", "full")),
    ],
)
def test_no_fault_repeats_an_effect_or_a_message(tmp_path, start, framework, fault):
    def workload(root, note):
        def pay() -> str:
            note("paid")
            return "paid"

        with counterfoil.open(root / "store") as store:
            session = store.session("run")
            assert agent_class(framework)(script=SCRIPT, tools=[pay], session=session).run() == "Done."
            return session.view()

    def prepare(root):
        with counterfoil.open(root / "store") as store:
            store.session("run")

    payments = Counter()
    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        paid = list(crash.notes)
        view = workload(crash.root, paid.append)
        assert_valid(view)
        assert prompts_in(view) == ["Go."], crash.step
        assert paid == ["paid"] or (paid == [] and "is unknown" in view[2]["content"]), crash.step
        payments[len(crash.notes)] += 1
    assert payments[0] and payments[1]
