import io
import json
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
        "replay", *sorted(tmp_path.iterdir()), "--chart", tmp_path / "cost.svg", store=tmp_path / "store"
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
