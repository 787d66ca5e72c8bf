import io
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import counterfoil
from counterfoil import Policy
from tests.support import logs
from tests.support.cli import cli
from tests.support.upkeep import code_of, noise

RESULTS = [noise(n, 9000) for n in range(25)]


def one(transcript, policy):
    data = io.BytesIO(transcript.encode()) if isinstance(transcript, str) else transcript
    return counterfoil.replay(data, {"only": policy})[0]


def test_unpruned_each_request_reads_the_last_from_the_cache_and_writes_the_rest():
    messages = logs.conversation("openai-chat", RESULTS[:5])
    replay = one(messages, Policy(prune=False, cache_read=0.2, cache_write=2))
    sizes = [len(json.dumps(messages[:end], separators=(",", ":"))) / 4 for end in range(1, 12, 2)]
    assert replay.cost == pytest.approx(0.2 * sum(sizes[:-1]) + 2 * sizes[-1], rel=0.01)
    assert (replay.ratio, len(replay.steps)) == (1, 6)


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic"])
def test_the_price_is_what_a_real_session_would_have_paid(store, format):
    messages = logs.conversation(format, RESULTS)
    session = store.session("live", format=format)
    for at, message in enumerate(messages):
        if at % 2:
            session.view()
        session.add(message)
    replay = one(json.dumps(messages), Policy())
    assert replay.cost == pytest.approx(sum(step.cost for step in session.steps()))
    assert replay.ratio < 0.9


def test_the_baseline_holds_large_results_whole():
    replay = one(logs.conversation("openai-chat", [noise(0, 200_000)]), Policy(prune=False))
    assert replay.steps[-1].tokens < 1_500
    assert replay.steps[-1].unpruned_tokens > 50_000


def test_the_context_starts_anew_where_the_log_was_compacted():
    after = [
        logs.claude_user("So far, nothing.", isCompactSummary=True),
        logs.claude_reply("z", logs.text("On.")),
    ]
    log = logs.lines(*logs.claude_log(RESULTS[:3]), logs.claude("system", subtype="compact_boundary"), *after)
    *_, before, first = one(log, Policy(prune=False)).steps
    assert first.tokens < 50 < 6_000 < before.tokens


def test_what_cannot_be_priced_is_refused():
    assert code_of(one, [{"role": "user", "content": "Hello?"}], Policy()) == "bad_transcript"
    assert code_of(counterfoil.replay, [], [Policy()]) == "bad_policy"


def test_the_command_gives_a_table_a_chart_and_its_caveat_and_writes_no_store(tmp_path):
    (tmp_path / "a.jsonl").write_text(logs.lines(*logs.claude_log(RESULTS[:12]), "{torn"))
    (tmp_path / "b.jsonl").write_text(logs.lines(logs.claude("summary")))
    ran = cli(
        "replay",
        *sorted(tmp_path.glob("*.jsonl")),
        "--chart",
        tmp_path / "cost.svg",
        store=tmp_path / "store",
    )
    rows = {line.split("\t")[0]: line.split("\t")[1:] for line in ran.out.splitlines()}
    assert rows["unpruned"][3] == "100%"
    assert int(rows["default"][0]) < int(rows["unpruned"][0])
    assert len(rows["default"][4]) < len(rows["unpruned"][4])
    assert "price, not task success" in ran.out
    assert "Passed over" in ran.err
    assert "a.jsonl, line 39: text that is not a whole JSON record" in ran.err
    assert "default" in ElementTree.parse(tmp_path / "cost.svg").getroot().itertext()
    assert not (tmp_path / "store").exists()


def test_the_command_prices_a_stored_session(session, location):
    session.add(*logs.conversation("openai-chat"))
    answer = cli("replay", "--session", "test", "--json", store=location).json
    assert (answer["requests"], answer["policies"][0]["ratio"]) == (2, 1)


def test_a_harnesss_own_fields_are_not_priced(store):
    messages = logs.conversation("openai-chat", RESULTS[:3])
    extra = {"extra": {"raw_output": RESULTS[0], "response": {"usage": {"prompt_tokens": 70}}}}
    noted = [message | extra | {"thought": RESULTS[1]} for message in messages]
    assert one(noted, Policy()).cost == one(messages, Policy()).cost
    report, view = logs.imported(store, json.dumps([message | extra for message in messages]))
    assert (view, store.session(report.session).steps()[0].reported_tokens) == (messages, 70)


def billed(records, **usage):
    for record in records:
        if record["type"] == "assistant":
            record["message"]["usage"] = usage
    return records


def compacted_log(keeps=False):
    earlier = logs.claude_log(RESULTS[:12])
    kept = {"preservedSegment": {"anchorUuid": "s", "headUuid": earlier[-4]["uuid"]}} if keeps else {}
    mark = [
        logs.claude("system", subtype="compact_boundary", compactMetadata=kept),
        logs.claude_user("So far.", isCompactSummary=True),
    ]
    later = json.loads(re.sub(r'"([mc]\d+)"', r'"later-\1"', json.dumps(logs.claude_log(RESULTS[12:])[1:])))
    usage = {"input_tokens": 100, "cache_read_input_tokens": 50_000, "cache_creation_input_tokens": 4_000}
    return billed([*earlier, *mark, *later], **usage)


def test_a_saving_is_given_as_a_share_of_the_reported_bill(tmp_path):
    log = logs.saved(tmp_path / "log.jsonl", *compacted_log())
    replay = one(log, Policy())
    assert replay.reported_cost == pytest.approx(27 * (100 + 0.1 * 50_000 + 1.25 * 4_000))
    saved = replay.steps[-1].total_unpruned_cost - replay.cost
    assert replay.saved_share == pytest.approx(saved / replay.reported_cost)
    assert 0 < replay.saved_share < 1 - replay.ratio
    assert f"saves {replay.saved_share:.1%}" in cli("replay", log).out
    assert one(logs.conversation("anthropic"), Policy()).saved_share is None


@pytest.mark.parametrize(("way", "keeps"), [("sync_logs", True), ("import_", False)])
def test_the_steps_of_a_log_follow_its_compactions_and_agree_with_replay(store, tmp_path, way, keeps):
    log = logs.saved(tmp_path / "s-1.jsonl", *compacted_log(keeps))
    getattr(store, way)(log)
    session, whole = store.session("s-1"), one(log, Policy(prune=False, inline_chars=2**62))
    steps = session.steps()
    assert (steps[13].tokens > 100) == keeps
    assert steps[13].tokens < steps[12].tokens / 5
    assert [step.cost for step in steps] == pytest.approx([step.cost for step in whole.steps], abs=2)
    assert steps[-1].total_unpruned_cost == pytest.approx(steps[-1].total_cost)
    assert (steps.reported_cost, steps.saved_share) == pytest.approx((whole.reported_cost, whole.saved_share))
    assert one(session, Policy()) == replace(one(log, Policy()), omissions=[])


def test_a_session_that_has_pruned_states_the_same_saving_in_its_steps_as_in_replay(store):
    session = store.session("live")
    for at, message in enumerate(logs.conversation("openai-chat", RESULTS)):
        if at % 2:
            message = message | {"usage": {"prompt_tokens": 9_000 + len(json.dumps(session.view())) // 4}}
        session.add(message)
    assert 0 < session.steps().saved_share == pytest.approx(one(session, Policy()).saved_share)
