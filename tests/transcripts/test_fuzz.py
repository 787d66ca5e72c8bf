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
from tests.transcripts.test_readers import EXPORTED
from tests.transcripts.test_sync import GROWING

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
    children = sum(bool(info.parent) for info in store.sessions())
    assert contents(store)["sessions"] - children == made > SEEDS / 2
    assert store.check().problems == []


@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini", "opencode"])
def test_any_log_is_named_or_synced_once_and_leaves_a_sound_store(store, home, host):
    export = [{"info": {"id": "s-1"}, "messages": EXPORTED[:end]} for end in (0, 1, 2, 2)]
    sample, made = GROWING[host][0] if host in GROWING else export, 0
    for seed in range(SEEDS):
        print(f"seed {seed}")
        log = home / f"{seed}.jsonl"
        log.write_bytes(spoiled(sample, random.Random(seed)).replace(b"s-1", b"s-%d" % seed))
        report = store.sync_logs(log)
        made += bool(report.sessions)
        for name in report.sessions:
            json.dumps(store.session(name).view(commit=False), allow_nan=False, ensure_ascii=False).encode()
        log.touch()
        assert store.sync_logs(log).sessions == []
    assert made > SEEDS / 3
    assert store.check().problems == []
