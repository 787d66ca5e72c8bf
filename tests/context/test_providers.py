"""The real SDKs, against a loopback server that holds requests to the providers' rules."""

from itertools import pairwise

import anthropic
import openai
import pytest

import counterfoil
from counterfoil import CounterfoilError
from tests.support.chat import user
from tests.support.dialects import is_stub, output, reply, results_in, step, transitions
from tests.support.providers import Provider, Rejected, check, flat

pytestmark = pytest.mark.sqlite

ROUNDS_A_TURN = 4


class Model:
    """Makes some rounds of calls, and then has its last word."""

    def __init__(self, thinks, calls=2):
        self.thinks, self.calls, self.replies = thinks, calls, 0

    def __call__(self, format, messages):
        self.replies += 1
        count = self.calls if self.replies % (ROUNDS_A_TURN + 1) else 0
        calls = [(f"c{self.replies}_{n}", "run", {"n": f"{self.replies}.{n}"}) for n in range(count)]
        items = reply(format, *calls, text="So.", after=messages if self.thinks else None)
        return (
            items
            if format == "openai-responses"
            else items[0]["content"]
            if format == "anthropic"
            else items[0]
        )


def converse(session, model, turns=5, between_turns=None):
    with Provider(model) as provider:
        options = {"api_key": "dummy", "max_retries": 0}
        if session.format == "anthropic":
            client = anthropic.Anthropic(base_url=provider.url, **options)
        else:
            client = openai.OpenAI(base_url=f"{provider.url}/v1", **options)
        request = {"model": "scripted", "tools": session.tools()}
        ask = {
            "anthropic": lambda view: client.messages.create(messages=view, max_tokens=99, **request),
            "openai-chat": lambda view: client.chat.completions.create(messages=view, **request),
            "openai-responses": lambda view: client.responses.create(input=view, **request),
        }[session.format]
        with client:
            for _ in range(turns):
                while not session.done:
                    session.run_pending({"run": lambda n: output(n)})
                    session.add(ask(session.view()))
                session.add(user("Go on."))
                if between_turns:
                    between_turns()
    return provider


def is_append_only(requests):
    blocks = [flat(request) for request in requests]
    return all(later[: len(earlier)] == earlier for earlier, later in pairwise(blocks))


def test_an_sdks_replies_go_in_as_they_are_and_pruned_views_are_accepted(start, format):
    session = start(format)
    provider = converse(session, Model(thinks=format == "openai-responses"))

    assert provider.requests[-1] == session.view(at=session.steps()[-1].position - 2)
    assert sum(map(is_stub, results_in(provider.requests[-1]))) > 20
    assert all(step.reported_tokens for step in session.steps())


def test_the_mock_notices_a_stale_signature():
    view = [user("Do the task.")]
    view += reply("anthropic", text="Done.", after=view)
    check("anthropic", view)
    with pytest.raises(Rejected, match="stale signature"):
        check("anthropic", [user("Do another task."), *view[1:]])


def test_signed_thinking_is_kept_by_rewriting_nothing(start):
    session = start("anthropic", prune_over_tokens=10)

    assert is_append_only(converse(session, Model(thinks=True)).requests)
    assert transitions(session) == []


def test_dropping_thinking_lets_old_results_go_at_a_turns_edge(start):
    session = start("anthropic", thinking="drop")
    requests = converse(session, Model(thinks=True)).requests

    assert sum(map(is_stub, results_in(requests[-1]))) > 20
    for start_of_turn in range(0, len(requests), ROUNDS_A_TURN + 1):
        assert is_append_only(requests[start_of_turn : start_of_turn + ROUNDS_A_TURN + 1])


def test_a_caller_whose_provider_drops_stale_blocks_can_prune_within_a_turn(start):
    session = start("anthropic", thinking="drop_block", prune_over_tokens=10)
    for number in range(4):
        step(session, number, thinks=True)

    assert [is_stub(text) for text in results_in(session.view())] == [True, True, False, False]
    assert str(session.view()).count("signature") == 4


@pytest.mark.parametrize("thinking", ["keep", "drop"])
def test_no_summary_leaves_a_stale_signature(start, thinking):
    session = start("anthropic", thinking=thinking, max_tokens=3_500, summarize=lambda messages: "So far.")
    converse(session, Model(thinks=True), between_turns=session.compact)

    assert sum(made["part"] == "history" for made in transitions(session)) > 5


def test_a_reply_to_a_view_that_was_rewritten_meanwhile_loses_its_thinking(location, start):
    session = start("anthropic")
    step(session, 0)
    step(session, 1)
    view = session.view()
    with counterfoil.open(location) as rival:
        rival.session("test").compact(lambda messages: "So far.", keep_turns=1)
    session.add(*reply("anthropic", ("a", "run", {}), after=view))
    session.run_pending({"run": lambda: "ok"})

    check("anthropic", session.view())
    assert "Go on with your task" in session.view()[-1]["content"]


def test_thinking_that_will_be_dropped_does_not_count_against_a_budget(start):
    session = start("anthropic", thinking="drop", max_tokens=1_000)
    step(session, 0)
    (message,) = reply("anthropic", text="Done.", after=session.view())
    message["content"][0]["thinking"] = output(1, 20_000)
    session.add(message, user("Go on."))

    assert session.view()[-2] == reply("anthropic", text="Done.")[0]


def test_a_budget_that_signed_thinking_blocks_names_the_way_out(start):
    session = start("anthropic", max_tokens=1_500)
    with pytest.raises(CounterfoilError, match='thinking="drop"'):
        for number in range(5):
            step(session, number, thinks=True)


def test_thinking_that_a_gateway_carries_in_a_chat_message_counts_as_signed(start):
    def view_after_a_turn(thinking):
        session = start(name=thinking, thinking=thinking, prune_over_tokens=10, keep_turns=1)
        step(session, 0)
        signed = {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]}
        session.add(reply(session.format, text="Done.")[0] | signed, user("Go on."))
        view = session.view()
        return is_stub(results_in(view)[0]), "thinking_blocks" in view[-2]

    assert (view_after_a_turn("keep"), view_after_a_turn("drop")) == ((False, True), (True, False))


@pytest.mark.parametrize("calls", [1, 15])
def test_breakpoints_make_the_cache_hit_as_the_cost_model_expects(start, calls):
    session = start("anthropic", cache_breakpoints=True)
    provider = converse(session, Model(thinks=False, calls=calls), turns=3)
    read = sum(usage["cache_read_input_tokens"] for usage in provider.usages)
    written = sum(usage["cache_creation_input_tokens"] for usage in provider.usages)

    assert transitions(session)
    assert all(usage["cache_read_input_tokens"] for usage in provider.usages[1:])
    assert 0.1 * read + 1.25 * written == pytest.approx(session.steps()[-1].total_cost, rel=0.2)


def test_breakpoints_replace_the_callers_marks_at_any_depth_and_keep_their_lifetime(start):
    session, mark = start("anthropic", cache_breakpoints=True), {"type": "ephemeral", "ttl": "1h"}
    for number in range(5):
        step(session, number, [{"type": "text", "text": "Done.", "cache_control": mark}])

    text = str(session.view())
    assert text.count("cache_control") == text.count(str(mark)) == 2
