"""The bill: each reply once, at its list price, and where the money went."""

import asyncio
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import genai_prices
import pytest

import counterfoil
from counterfoil.usage import UsageRow, totals
from tests.support import chat, logs
from tests.support.cli import cli
from tests.support.privacy import refused
from tests.support.upkeep import rows_in

REAL = Path(__file__).parents[2].parent / "shared/data/native"
TABLES = ("usage_totals", "usage_requests")
SONNET, HAIKU = "claude-sonnet-4-5", "claude-haiku-4-5"
# Sonnet's dollars for a token
PLAIN, READ, WRITTEN, OUTPUT = 3e-6, 0.3e-6, 3.75e-6, 15e-6


def used(plain=0, read=0, written=0, output=10, **more):
    cache = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"input_tokens": plain, **cache, "output_tokens": output, **more}


def reply(id, usage, model=SONNET, block=None):
    content = [block or logs.text("Done.")]
    return {
        "id": id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "usage": usage,
    }


def talk(store, name, *replies, **labels):
    session = store.session(name, format="anthropic", labels=labels)
    for each in replies:
        session.add(chat.user("Go on."), each)
    return session


def counts(row):
    return row.requests, row.input_tokens, row.cache_read_tokens, row.cache_write_tokens, row.output_tokens


def at(minute, record):
    return record | {"timestamp": f"2026-03-01T10:{minute:02}:00Z"}


def logged(minute, *arguments, **options):
    return at(minute, logs.claude("assistant", message=reply(*arguments, **options)))


def synced(store, path, name, *records):
    store.sync_logs(logs.saved(path / f"{name}.jsonl", *(record | {"sessionId": name} for record in records)))


def test_each_format_gives_the_same_counts(store):
    talk(store, "anthropic", reply("a", used(100, 2_000, 300, 40)))
    details = {"cached_tokens": 2_000, "cache_write_tokens": 300}
    store.session("chat").add(
        chat.user("Hi."),
        {
            "choices": [{"message": chat.says("Done.")}],
            "usage": {"prompt_tokens": 2_400, "completion_tokens": 40, "prompt_tokens_details": details},
        },
    )
    store.session("responses", format="openai-responses").add(
        chat.user("Hi."),
        {
            "output": [logs.said("assistant", "One."), logs.said("assistant", "Two.")],
            "usage": {"input_tokens": 2_400, "output_tokens": 40, "input_tokens_details": details},
        },
    )
    assert [counts(row) for row in store.usage(by="session").rows] == [(1, 100, 2_000, 300, 40)] * 3


@pytest.mark.parametrize("model", [SONNET, "claude-opus-4-1-20250805", "gpt-5", "gemini-2.5-pro"])
@pytest.mark.parametrize("read", [5_000, 250_000])
def test_dollars_are_what_the_price_librarys_own_sum_gives(store, model, read):
    written, for_an_hour = (700, 200) if "claude" in model else (0, 0)
    usage = used(90, read, written, 1_234, cache_creation={"ephemeral_1h_input_tokens": for_an_hour})
    theirs = genai_prices.Usage(
        input_tokens=90 + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=for_an_hour,
        output_tokens=1_234,
    )
    expected = pytest.approx(float(genai_prices.calc_price(theirs, model).total_price))
    assert talk(store, "bare", reply("a", usage, model)).usage().total.dollars == expected
    assert talk(store, "routed", reply("b", usage, f"my-router/{model}")).usage().total.dollars == expected


def test_a_model_without_a_price_is_named_and_never_free(store, location):
    talk(
        store,
        "work",
        reply("a", used(1_000), "home-made"),
        reply("b", used(1_000)),
        reply("c", used(5), None),
    )
    report = store.usage(by="model")
    assert report.total.unpriced == {"home-made": 1, "(not recorded)": 1}
    price = pytest.approx(1_000 * PLAIN + 10 * OUTPUT)
    assert {row.key: row.dollars for row in report.rows} == {SONNET: price, "home-made": None, None: None}
    assert (report.total.dollars, report.total.models) == (price, {SONNET: price})
    ran = cli("usage", "--by", "model", store=location)
    assert "home-made\t1\t1000\t0\t0\t10\tno price" in ran.out
    assert "or more" in ran.out
    assert "as estimates" in ran.out
    assert "No price is known for the model home-made" in ran.err


def test_a_reply_that_is_split_or_copied_into_a_resumed_log_counts_once(store, tmp_path):
    start = [at(0, logs.claude_user("Fix it.")), logged(1, "a", used(100, output=1), block=logs.text("Hm."))]
    synced(store, tmp_path, "first", *start)
    start.append(logged(1, "a", used(100, output=50)))
    synced(store, tmp_path, "first", *start)
    synced(store, tmp_path, "resumed", *start, at(2, logs.claude_user("More.")), logged(3, "b", used(7)))
    rows = {row.key: counts(row) for row in store.usage(by="session").rows}
    assert rows == {"first": (1, 100, 0, 0, 50), "resumed": (1, 7, 0, 0, 10)}
    assert counts(store.usage(session="resumed").total) == (2, 107, 0, 0, 60)
    assert counts(store.usage(since=datetime(2026, 3, 1, 10, 2, tzinfo=UTC)).total) == (1, 7, 0, 0, 10)


@pytest.mark.parametrize("id", ["a", None])
def test_what_forks_share_counts_once(store, id):
    talk(store, "trunk", reply(id, used(100))).fork("branch")
    talk(store, "branch", reply(id, used(200)))
    assert {row.key: row.input_tokens for row in store.usage(by="session").rows} == {
        "trunk": 100,
        "branch": 200,
    }


def test_the_total_equals_a_plain_count_of_the_logs(store, tmp_path):
    chance, last = random.Random(1), {}
    for name in ("one", "two"):
        records = []
        for number in range(30):
            records.append(at(number, logs.claude_user("Next.")))
            sizes = [chance.randrange(1, 9_000) for _ in range(3)]
            for part in range(1, chance.randrange(2, 5)):
                last[name, number] = (1, *sizes, part * 7)
                usage = used(*sizes, part * 7)
                records.append(logged(number, f"{name}{number}", usage, block=logs.text(f"Part {part}.")))
        synced(store, tmp_path, name, *records)
    assert counts(store.usage().total) == tuple(map(sum, zip(*last.values(), strict=True)))


@pytest.mark.parametrize("spelled", [float, str])
def test_counts_that_another_tool_has_rewritten_still_count(store, tmp_path, spelled):
    usage = {name: spelled(count) for name, count in used(1, 20, 300).items()}
    synced(store, tmp_path, "work", logs.claude_user("Go."), logged(1, "a", usage))
    assert counts(store.usage().total) == (1, 1, 20, 300, 10)


@pytest.mark.skipif(not REAL.exists(), reason="the real logs are not beside this checkout")
def test_the_total_of_each_real_log_equals_a_plain_count(store):
    for log in REAL.glob("claude-code-*.jsonl"):
        replies = [json.loads(line).get("message", {}) for line in log.read_bytes().splitlines()]
        last = {each["id"]: each["usage"] for each in replies if "usage" in each}
        (name,) = store.sync_logs(log).sessions
        sums = [sum(usage[count] for usage in last.values()) for count in used()]
        assert counts(store.costs(name)[name]) == (len(last), *sums)


def test_a_providers_own_compaction_is_billed_beside_its_reply(store):
    passes = [used(9_000, output=500) | {"type": "compaction"}, used(600) | {"type": "message"}]
    session = talk(store, "work", reply("a", used(600, iterations=passes)))
    assert counts(session.usage().total) == (2, 9_600, 0, 0, 510)


def test_rows_follow_labels_and_a_session_includes_its_sub_agents(store, location):
    talk(store, "a", reply("a", used(1)), user="ann").child("helper").add(
        chat.user("Go."), reply("b", used(20))
    )
    talk(store, "b", reply("c", used(300)), user="bo", project="/shop")
    assert [(row.key, row.input_tokens) for row in store.usage(by="label:user").rows] == [
        ("bo", 300),
        ("ann", 21),
    ]
    assert [row.key for row in store.usage(by="project").rows] == ["/shop", None]
    assert store.usage(labels={"user": "bo"}).total.input_tokens == 300
    assert cli("usage", "--session", "a", "--json", store=location).json["total"]["input_tokens"] == 21
    assert asyncio.run(counterfoil.aio.Store(store).usage()) == store.usage()
    for by in ("week", "label:", 7):
        with refused("invalid_input"):
            store.usage(by=by)


def test_cache_misses_are_told_apart_by_cause(store, tmp_path):
    def turn(minute, usage, model=SONNET):
        return at(minute, logs.claude_user("Go on.")), logged(minute, f"m{minute}", usage, model)

    synced(
        *(store, tmp_path, "work"),
        *turn(0, used(written=10_000)),
        *turn(1, used(read=10_000, written=20_000)),
        *turn(20, used(written=31_000)),
        at(21, logs.claude("system", subtype="compact_boundary")),
        at(21, logs.claude_user("So far, so good.", isCompactSummary=True)),
        *turn(22, used(read=10_000, written=2_000)),
        *turn(23, used(written=13_000), HAIKU),
        *turn(24, used(read=13_000, written=50), HAIKU),
    )
    estimates = store.usage().estimates
    misses = {cause: share.tokens for cause, share in estimates.cache_misses.items()}
    assert misses == {"pause": 30_000, "compaction": 2_000, "model": 12_000}
    assert estimates.cache_misses["pause"].dollars == pytest.approx(30_000 * (WRITTEN - READ))
    assert (estimates.fixed_start.count, estimates.fixed_start.tokens) == (6, 60_000)
    assert estimates.fixed_start.dollars == pytest.approx(10_000 * (WRITTEN + 3 * READ + 2 * READ / 3))


def test_a_result_costs_what_every_request_that_held_it_paid(store, tmp_path):
    synced(
        *(store, tmp_path, "work"),
        at(0, logs.claude_user("Look.")),
        logged(0, "a", used(written=5_000), block=logs.use("t1", "Read", file_path="/a")),
        at(1, logs.claude_user([logs.outcome("t1", "x" * 2_800)])),
        logged(1, "b", used(read=5_000, written=1_100), block=logs.use("t2", command="ls")),
        at(2, logs.claude_user([logs.outcome("t2", "y" * 280)])),
        logged(2, "c", used(read=6_100, written=150)),
    )
    report = store.usage()
    assert {tool: share.tokens for tool, share in report.estimates.results.items()} == {
        "Read": 1_000,
        "Bash": 100,
    }
    largest = report.estimates.largest_results[0]
    assert largest.dollars == pytest.approx(1_000 * (WRITTEN + READ))
    (event,) = store.session("work").events(after=largest.position - 1, until=largest.position)
    assert event.data["output"]["text"] == "x" * 2_800


def test_totals_that_were_kept_equal_a_plain_count_whatever_is_added_copied_or_deleted(store):
    chance, held, teams = random.Random(2), {}, {}

    def expected(names):
        outputs = {}
        for id, output in (each for name in names for each in held[name]):
            outputs[id] = max(output, outputs.get(id, 0))
        return len(outputs), sum(outputs.values())

    def family(eldest):
        return [name for name in held if name.partition("/")[0] == eldest]

    for _ in range(50):
        name = chance.choice("abcde")
        if name in held and chance.random() < 0.15:
            store.delete(name, wipe=False)
            held = {each: held[each] for each in held.keys() - family(name)}
        else:
            session = talk(store, name, team=teams.setdefault(name, chance.choice("xy")))
            held.setdefault(name, [])
            session = session.child("helper") if chance.random() < 0.3 else session
            id, output = chance.randrange(10), chance.randrange(1, 4)
            session.add(chat.user("Go on."), reply(f"m{id}", used(100, output=output)))
            held.setdefault(session.name, []).append((id, output))
        team = [each for each in held if teams[each[0]] == "x"]
        match chance.randrange(3):
            case 0:
                total, names = store.usage().total, held
            case 1:
                total, names = store.usage(labels={"team": "x"}).total, team
            case 2:
                total, names = store.costs(name, "a").get(name, UsageRow()), family(name)
        assert (total.requests, total.output_tokens) == expected(names)


def test_a_query_reads_only_the_sessions_that_have_grown_and_no_call_writes_totals(store, monkeypatch):
    talk(store, "old", reply("a", used(1))).fork("branch")
    talk(store, "live", reply("b", used(20)))
    assert not any(rows_in(store, *TABLES).values())
    store.usage()
    read, requests_in = [], totals.requests_in
    monkeypatch.setattr(totals, "requests_in", lambda *given: read.append(1) or requests_in(*given))
    talk(store, "live", reply("c", used(300)))
    assert store.usage().total.input_tokens == 321
    costs = store.costs("branch", "live", "gone")
    assert costs == {name: store.usage(session=name).total for name in ("branch", "live")}
    assert (costs["branch"].input_tokens, len(read)) == (1, 1)
    monkeypatch.setattr(totals, "_METHOD", 0)  # as when the table of prices is upgraded
    assert (store.usage().total.input_tokens, len(read)) == (321, 4)
    with store._ledger.db.write() as tx:
        tx.run("UPDATE usage_totals SET data = ?", b"damaged")
    assert store.usage().total.input_tokens == 321
    talk(store, "live", reply("d", used(4_000)))
    with store._ledger.db.write() as tx:
        tx.run("UPDATE events SET checksum = 0 WHERE position = 7")
    assert store.usage().damaged == ["live"]


@pytest.mark.parametrize("how", ["scrub", "delete", "reindex"])
def test_totals_go_with_what_they_were_made_from(store, how):
    talk(store, "work", reply("a", used(1), "QZXJKWVBHM"))
    store.usage()
    assert all(rows_in(store, *TABLES).values())
    {
        "scrub": lambda: store.scrub("QZXJKWVBHM"),
        "delete": lambda: store.delete("work"),
        "reindex": lambda: store.check(reindex=True),
    }[how]()
    assert not any(rows_in(store, *TABLES).values())
