"""FUZZ_SEEDS=20000 runs longer. A failure shows its seed last."""

import io
import json
import os
import random

import pytest

import counterfoil
from tests.support import logs
from tests.support.mutations import damaged, mutated
from tests.support.upkeep import contents

SEEDS = int(os.environ.get("FUZZ_SEEDS", "60"))
RESULTS = ("one", [logs.text("two")], "three")
SAMPLES = {
    "claude-code": [
        *logs.claude_log(RESULTS),
        logs.claude("system", subtype="compact_boundary"),
        *logs.claude_log(),
    ],
    "codex": [*logs.codex_log(RESULTS), logs.codex("compacted", message="So far."), *logs.codex_log()],
    **{name: logs.conversation(name, RESULTS) for name in ("openai-chat", "openai-responses", "anthropic")},
}


def spoiled(records, chance):
    for _ in range(chance.randint(0, 4)):
        records = mutated(records, chance) if isinstance(records, list) else records
    if isinstance(records, list) and chance.random() < 0.3:
        records = chance.choices(records, k=len(records))
    as_lines = isinstance(records, list) and chance.random() < 0.6
    data = (
        logs.lines(*records) if as_lines else json.dumps(records, indent=chance.choice((None, 1)))
    ).encode()
    return damaged(data, chance) if chance.random() < 0.5 else data


@pytest.mark.parametrize("kind", SAMPLES)
def test_any_file_is_refused_cleanly_or_makes_a_session_with_no_call_left_to_run(store, kind):
    made = 0
    for seed in range(SEEDS):
        print(f"seed {seed}")
        data = spoiled(SAMPLES[kind], random.Random(seed))
        try:
            report, view = logs.imported(store, data)
        except counterfoil.CounterfoilError as error:
            assert error.code == "bad_transcript"
            continue
        made += 1
        session = store.session(report.session)
        assert (session.pending(), session.view()) == ([], view)
        json.dumps(view, allow_nan=False, ensure_ascii=False).encode()
        assert session.export(io.BytesIO(), history=True) == report.messages
        if seed % 20 == 0 and session.steps():
            assert counterfoil.replay(io.BytesIO(data), {"default": counterfoil.Policy()})[0].steps
    assert contents(store)["sessions"] == made > SEEDS / 2
    assert store.check().problems == []
