"""`max_tokens` is a hard budget."""

import base64
import random
from itertools import pairwise

import pytest

from counterfoil import CounterfoilError, Policy
from tests.support.chat import user
from tests.support.dialects import (
    HANDLE,
    image_block,
    is_stub,
    output,
    reply,
    results,
    results_in,
    step,
    stored,
    text_block,
    transitions,
)
from tests.support.providers import check, tokens
from tests.support.replies import message, output_text, response, server_result, server_use, text


def fitted(session):
    """The view, or None if it was refused for its size, in which case nothing may have been pruned."""
    before = len(transitions(session))
    try:
        return session.view()
    except CounterfoilError as refusal:
        assert refusal.code == "over_budget"
        assert session.policy.summarize or len(transitions(session)) == before
        return None


@pytest.mark.sqlite
def test_no_budget_from_tiny_to_whole_splits_a_call_from_its_result(store, format):
    history = [user("Do the task.")]
    for turn in range(4):
        ids = [f"c{turn}{n}" for n in range(3)]
        history += reply(format, *((id, "run", {"id": id}) for id in ids))
        history += results(format, *((id, output(id, 800)) for id in ids))
    pruned = []
    for budget in range(0, tokens(history) + 200, 100):
        session = store.session(str(budget), format=format, policy=Policy(max_tokens=budget, keep_turns=9))
        session.add(*history)
        if view := fitted(session):
            check(format, view)
            assert len(view) == len(history)
            assert tokens(view) <= budget
            assert not any(map(is_stub, results_in(view)[-3:]))
            pruned.append(sum(map(is_stub, results_in(view))))

    assert pruned == sorted(pruned, reverse=True)
    assert (pruned[0], pruned[-1]) == (9, 0)


def random_turn(rng, session, view, turn):
    format = session.format
    calls = [
        (rng.choice([f"call_{n}", f"c{turn}_{n}"]), rng.choice(["read", "run", "recall"]), arguments)
        for n in range(rng.choice([0, 1, 1, 2, 3]))
        for arguments in [{"path": f"{rng.randrange(3)}.py", "text": output(turn, rng.choice([0, 0, 900]))}]
    ]
    items = reply(format, *calls, text="So." if not calls else "", after=view if rng.random() < 0.6 else None)
    for batch in [[item] for item in items] if rng.random() < 0.5 else [items]:
        session.add(*batch)
    picture = [text_block(format, "See."), image_block(format, rng.randbytes(300))]
    for id, _, _ in rng.sample(calls, len(calls)):
        if rng.random() < 0.15:
            session.add({"role": "user", "content": rng.choice(["Hurry.", picture])})
        content = output(rng.randrange(20), rng.choice([0, 100, 1_000, 3_000, 7_000]))
        blocks = picture if format != "openai-chat" else [text_block(format, content)]
        if rng.random() < 0.1:
            session.deny(id, "No.")
        else:
            session.add(*results(format, (id, blocks if rng.random() < 0.2 else content)))
    if not calls:
        session.add(user("Go on."))


@pytest.mark.sqlite
@pytest.mark.parametrize("seed", range(30))
def test_no_view_is_invalid_in_any_format_at_any_budget(store, format, seed):
    rng = random.Random(seed)
    policy = Policy(
        inline_chars=5_000,
        max_tokens=rng.choice([None, int(2 ** rng.uniform(8, 14))]),
        keep_turns=rng.randrange(4),
        prune_over_tokens=rng.choice([None, None, 50]),
        archive_arguments=rng.random() < 0.5,
        thinking=rng.choice(["keep", "drop", "drop"]),
        cache_breakpoints=rng.random() < 0.3,
        summarize=rng.choice([None, lambda messages: check(format, messages) or "In short."]),
    )
    session = store.session("test", format=format, policy=policy)
    session.add(user("Do the task."))
    views = {}
    for turn in range(20):
        if rng.random() < 0.05:
            session.compact(lambda messages: "So far.", keep_turns=rng.randrange(3))
        if (view := fitted(session)) is None:
            session.compact(lambda messages: "Too long.", keep_turns=0)
            view = session.view(commit=False)
        else:
            assert tokens(view, marks=False) <= (policy.max_tokens or 10**9)
            assert session.view() == view
        check(format, view)
        for handle in HANDLE.findall(str(view)):
            store.artifacts.info(handle)
        views[session.position] = session.view(at=session.position)
        random_turn(rng, session, view, turn)

    for position, view in views.items():
        history = session.history(at=position)
        assert [entry.shown for entry in history if entry.shown] == view
        assert history[:] == list(history)
    assert store.check().problems == []


def test_a_budget_that_cannot_be_met_is_refused_with_the_ways_out(start):
    session = start(max_tokens=300)
    step(session, 0)
    with pytest.raises(
        CounterfoilError, match=r"about \d+ tokens, and max_tokens is 300.*compact"
    ) as refusal:
        session.view()

    assert refusal.value.code == "over_budget"
    assert results_in(session.view(commit=False)) == [output(0)]


def test_a_budget_is_held_without_pruning_by_refusing(start):
    session = start(max_tokens=900, prune=False)
    step(session, 0)
    step(session, 1)

    assert fitted(session) is None


def test_a_view_at_its_budget_is_cut_with_room_to_spare(start):
    session = start(max_tokens=8_000, cache_read=0)
    views = [step(session, number) for number in range(40)]
    rewrites = sum(after[: len(before)] != before for before, after in pairwise(views))

    assert 1 <= rewrites <= 4


@pytest.mark.parametrize("overhead", [0, 2_000])
def test_reported_usage_corrects_the_estimate(start, format, overhead):
    def billed(view):
        return overhead + 2 * tokens(view)

    session = start(format, max_tokens=9_000, cache_read=0)
    for number in range(20):
        view = session.view()
        assert billed(view) <= 9_000
        *_, last = items = reply(format, (f"c{number}", "run", {"n": number}))
        last["usage"] = {"prompt_tokens" if format == "openai-chat" else "input_tokens": billed(view)}
        session.add(*items, *results(format, (f"c{number}", output(number))))

    assert max(step.reported_tokens for step in session.steps()) > 7_500


@pytest.mark.parametrize("together", [True, False])
def test_recalled_results_that_do_not_fit_together_start_no_loop(store, start, format, together):
    session = start(format, max_tokens=5_500)
    handles = [store.artifacts.put(output(number, 8_000)).handle for number in range(3)]
    asked = 0
    while "Not shown" not in str(view := session.view()):
        check(format, view)
        missing = [
            handle for n, handle in enumerate(handles) if output(n, 8_000) not in "".join(results_in(view))
        ]
        assert missing
        wanted = missing if together else missing[:1]
        session.add(*reply(format, *((f"r{asked}{h}", "recall", {"handle": h}) for h in wanted)))
        session.run_pending({})
        asked += len(wanted)
        assert asked <= 4

    assert tokens(view) <= 5_500
    assert "does not fit" in results_in(view)[-1]
    assert sum(len(text) > 8_000 for text in results_in(view)) == 2


def test_a_long_artifact_can_be_paged_through_under_a_small_budget(store, start):
    session = start(max_tokens=5_500)
    handle = store.artifacts.put(output(0, 64_000)).handle
    for offset in range(0, 64_000, 8_000):
        page = {"handle": handle, "offset": offset, "limit": 8_000}
        session.add(*reply(session.format, (f"r{offset}", "recall", page)))
        session.run_pending({})
        assert output(0, 64_000)[offset : offset + 8_000] in results_in(session.view())[-1]


@pytest.mark.parametrize(("count", "chars"), [(8, 21_000), (60, 21_000), (150, 1_500), (12, 60_000)])
@pytest.mark.parametrize("summarize", [None, lambda messages: "So far."])
def test_new_results_that_do_not_fit_together_become_previews(store, start, format, count, chars, summarize):
    budget = 32_000 if chars < 24_000 else 6_000
    session = start(format, max_tokens=budget, summarize=summarize)
    calls = [(f"c{n}", "log", {"n": n}) for n in range(count)]
    session.add(*reply(format, *calls, after=session.view()))
    session.run_pending({"log": lambda n: output(n, chars)})

    check(format, view := session.view())
    assert 0.5 * budget < tokens(view) <= budget
    for n, shown in enumerate(results_in(view)):
        assert shown == output(n, chars) or stored(store, shown) == output(n, chars)
        assert f"output {n}, line 0" in shown


def test_a_preview_is_pruned_like_any_result_once_it_is_old(start):
    session = start(max_tokens=2_000, keep_turns=0)
    for number in range(10):
        step(session, number, output(number, 20_000))

    *old, new = results_in(session.view())
    assert max(map(len, old[:-1])) < 100 < len(new)


def searched(usage):
    return message("end_turn", server_use("s"), server_result("s"), text("Found."), usage=usage)


PASSES = [{"type": "message", "input_tokens": count} for count in (3_000, 12_000, 21_000, 30_000, 39_000)]
ADVISOR = {"type": "advisor_message", "input_tokens": 200_000}


@pytest.mark.parametrize(
    ("format", "said"),
    [
        ("anthropic", searched({"input_tokens": 105_000, "iterations": [*PASSES, ADVISOR]})),
        ("anthropic", searched({"input_tokens": 105_000})),
        (
            "openai-responses",
            response(
                "completed",
                {"type": "web_search_call"},
                output_text("Found."),
                usage={"input_tokens": 105_000},
            ),
        ),
    ],
)
def test_usage_that_was_summed_over_a_providers_loop_is_not_taken_for_the_context(start, format, said):
    session = start(format, max_tokens=100_000)
    session.add(said, user("More?"))

    assert fitted(session)


def test_the_last_pass_of_a_loop_counts_and_a_summary_gets_past_it(start):
    session = start("anthropic", max_tokens=30_000)
    session.add(searched({"input_tokens": 105_000, "iterations": PASSES}), user("More?"))
    assert session.steps()[-1].reported_tokens == 39_000
    with pytest.raises(CounterfoilError, match=r"about 39,0\d\d tokens.*keep_turns=0"):
        session.view()

    session.compact(lambda messages: "So far.", keep_turns=0)
    assert session.view()[-1] == user("More?")


def test_a_system_prompt_that_is_over_the_budget_starts_no_loop_of_summaries(start):
    session = start(max_tokens=1_000, summarize=lambda messages: "So far.")
    with pytest.raises(CounterfoilError, match="raise max_tokens") as refusal:
        for _ in range(3):
            session.view()
            session.add(
                reply(session.format, text="So.")[0] | {"usage": {"prompt_tokens": 5_000}}, user("Hm.")
            )

    assert "compact" not in refusal.value.message


def test_a_refusal_names_only_the_ways_out_that_work(store, start):
    session = start(max_tokens=1_000, summarize=pytest.fail)
    session.add(user(output(0, 20_000)))
    with pytest.raises(CounterfoilError, match=r"To go on, raise max_tokens to ([\d,]+)\.$") as refusal:
        session.view()

    needed = int(refusal.value.message.split()[-1].strip(".").replace(",", ""))
    assert fitted(store.session("test", policy=Policy(max_tokens=needed)))
    assert not fitted(store.session("test", policy=Policy(max_tokens=needed - 1)))


DATA = base64.b64encode(bytes(range(250)) * 2_400).decode()
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": DATA}}


@pytest.mark.parametrize(
    ("format", "messages"),
    [
        ("anthropic", [user([PDF])]),
        ("anthropic", [*reply("anthropic", ("a", "scan", {})), *results("anthropic", ("a", [PDF]))]),
        (
            "openai-chat",
            [user([{"type": "file", "file": {"file_data": f"data:application/pdf;base64,{DATA}"}}])],
        ),
        ("openai-chat", [user([{"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}}])]),
        ("openai-chat", [{"role": "assistant", "audio": {"id": "a", "data": DATA}}]),
        ("openai-responses", [user([{"type": "input_file", "file_data": DATA}])]),
        ("openai-responses", [user([{"type": "input_audio", "audio_url": f"data:audio/wav;base64,{DATA}"}])]),
        ("openai-responses", [{"type": "image_generation_call", "status": "completed", "result": DATA}]),
    ],
    ids=range(8),
)
def test_an_attachment_is_not_priced_as_text(start, format, messages):
    session = start(format, max_tokens=4_000)
    session.add(*messages)
    assert fitted(session)

    session.add(*reply(format, text="Seen."))
    assert session.steps()[-1].tokens < 4_000


def test_a_text_file_is_priced_as_text_however_it_is_attached(start):
    session = start("openai-responses", max_tokens=100_000)
    session.add(user([{"type": "input_file", "file_data": f"data:text/plain;base64,{DATA}"}]))

    assert fitted(session) is None
