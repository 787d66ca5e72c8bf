"""Why a reply stopped decides which of its calls run, and whether the session is done."""

import json
from contextlib import suppress
from typing import get_args, get_type_hints

import openai
import pytest
from anthropic.types import ContentBlock, ContentBlockParam, StopReason
from anthropic.types.beta import BetaContentBlock, BetaContentBlockParam, BetaStopReason
from openai.types.chat.chat_completion import Choice
from openai.types.responses import ResponseInputItemParam, ResponseOutputItem, ResponseStatus
from openai.types.responses.response import IncompleteDetails

import counterfoil
from counterfoil.formats import anthropic_blocks, responses_items, stops
from tests.support import chat
from tests.support.chat import user
from tests.support.dialects import reply, results, results_in
from tests.support.providers import Provider, Whole, check
from tests.support.replies import (
    client_for,
    completion,
    function_call,
    message,
    output_text,
    response,
    server_result,
    server_use,
    streamed_call,
    text,
    tool_use,
    whole,
)

pytestmark = pytest.mark.sqlite

ROWS = {"table": "orders", "where": "id = 7", "limit": 10}
CALL = ("a", "delete_rows", ROWS)
CUT_OFF = {
    "anthropic": [
        *("max_tokens", "refusal", "model_context_window_exceeded", "server_timeout", "stop_sequence"),
        *("schema_enforcement_failed", "pause_turn", "a_reason_yet_to_come"),
    ],
    "openai-chat": ["length", "content_filter", "model_length", "error", "MAX_TOKENS"],
    "openai-responses": ["max_output_tokens", "content_filter", "max_messages", "failed", "cancelled"],
}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def leaves(annotation):
    """The members of a union, or the values of a literal, at any depth."""
    parts = get_args(annotation)
    if hasattr(annotation, "__metadata__"):
        parts = parts[:1]
    return [leaf for part in parts for leaf in leaves(part)] if parts else [annotation]


def words_in(annotation):
    return {leaf for leaf in leaves(annotation) if isinstance(leaf, str)}


def types_in(*unions):
    found = set()
    for member in (member for union in unions for member in leaves(union)):
        fields = getattr(member, "model_fields", None)
        names = words_in(fields["type"].annotation if fields else get_type_hints(member)["type"])
        assert names, f"{member} has no type"
        found |= names
    return found


def test_every_block_item_and_stop_reason_of_the_sdks_has_a_meaning():
    fields = Choice.model_fields["finish_reason"], IncompleteDetails.model_fields["reason"]
    reasons = [StopReason, BetaStopReason, ResponseStatus, *(field.annotation for field in fields)]
    members = [
        (set().union(*map(words_in, reasons)), stops.ENDINGS),
        (
            types_in(ContentBlock, ContentBlockParam, BetaContentBlock, BetaContentBlockParam),
            anthropic_blocks.KINDS,
        ),
        (types_in(ResponseOutputItem, ResponseInputItemParam), responses_items.KINDS),
    ]
    for in_the_sdk, classified in members:
        assert len(in_the_sdk) > 20
        assert in_the_sdk - classified.keys() == set()


@pytest.mark.parametrize(("format", "stop"), [(name, stop) for name in CUT_OFF for stop in CUT_OFF[name]])
@pytest.mark.parametrize("way", ["run_pending", "call", "view"])
def test_no_call_of_a_reply_that_was_cut_off_runs_and_the_model_is_told_why(
    location, start, format, stop, way
):
    start(format).add(whole(format, stop, reply(format, CALL, ("b", "delete_rows", {}))))
    with counterfoil.open(location) as restarted:
        session = restarted.session("test")
        assert (session.pending(), session.done) == ([], False)
        if way == "run_pending":
            assert [each.code for each in session.run_pending({"delete_rows": pytest.fail})] == [
                "cut_off"
            ] * 2
        elif way == "call":
            assert session.call("delete_rows", pytest.fail, ROWS, id="a").code == "cut_off"

        check(format, view := session.view())
        assert [f"Not run: your reply was cut off ({stop})" in told for told in results_in(view)] == [
            True
        ] * 2
        assert {event.data.get("stop") for event in session.events(kinds=["message"])} == {None, stop}


def test_what_a_program_did_about_a_call_that_was_cut_off_is_still_recorded(start, format):
    session = start(format)
    session.add(whole(format, CUT_OFF[format][0], reply(format, CALL)), *results(format, ("a", "Deleted.")))

    assert results_in(session.view()) == ["Deleted."]


def test_a_bare_message_is_taken_to_be_whole(start, format):
    session = start(format)
    session.add(*reply(format, CALL))

    assert [call.arguments for call in session.pending()] == [ROWS]


@pytest.mark.parametrize("stop", [None, "eos"])
def test_with_no_known_reason_a_call_runs_only_if_its_text_is_whole(start, stop):
    session = start()
    said = chat.asks(CALL, ("b", "delete_rows", ""), ("c", "delete_rows", '{"a": {"b": 1}'))
    said["tool_calls"].append({"id": "d", "type": "custom", "custom": {"name": "sql", "input": "DELETE {}"}})
    session.add(completion(stop, said))

    assert [call.id for call in session.pending()] == ["a"]


def test_an_item_that_says_it_is_incomplete_does_not_run(start):
    session = start("openai-responses")
    session.add(
        function_call(*CALL, status="completed"), function_call("b", "purge", "", status="incomplete")
    )

    assert [call.id for call in session.pending()] == ["a"]


def test_a_call_that_is_in_progress_in_a_completed_response_runs(start):
    session = start("openai-responses")
    custom = {"type": "custom_tool_call", "call_id": "b", "name": "sql", "input": "SELECT 1"}
    calls = [call | {"status": "in_progress"} for call in (function_call("a", "look", ""), custom)]
    session.add(response("completed", *calls))

    assert [call.id for call in session.pending()] == ["a", "b"]


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_shell_call_that_is_in_progress_waits_for_its_output(start, is_bare):
    session = start("openai-responses")
    call = {"type": "shell_call", "call_id": "a", "status": "in_progress", "action": {"commands": ["ls"]}}
    session.add(call if is_bare else response("completed", call))
    with pytest.raises(counterfoil.CounterfoilError, match="no output was added for a"):
        session.view()
    session.add(output := {"type": "shell_call_output", "call_id": "a", "output": []})

    assert session.view()[1:] == [call, output]


def test_a_message_that_came_in_one_piece_is_whole_though_its_server_gives_no_reason(start):
    session, said = start("anthropic"), Whole(message(None, tool_use(*CALL)))
    with Provider(lambda *_: said) as provider, client_for("anthropic", provider) as client:
        session.add(client.messages.create(model="scripted", max_tokens=20, messages=session.view()))

    assert [call.arguments for call in session.pending()] == [ROWS]


def final_reply(format, client, betas):
    """All that a program can get out of each SDK's helper, however the stream ends."""
    request = {"model": "scripted"}
    if format == "anthropic":
        request |= {"messages": [user("Go.")], "max_tokens": 20}
        api = (
            client.beta.messages.stream(betas=betas, **request)
            if betas
            else client.messages.stream(**request)
        )
        with api as stream:
            return stream.get_final_message()
    if format == "openai-chat":
        with client.chat.completions.stream(messages=[user("Go.")], **request) as stream:
            with suppress(openai.LengthFinishReasonError, openai.ContentFilterFinishReasonError):
                return stream.get_final_completion()
            return stream.current_completion_snapshot
    with client.responses.stream(input=[user("Go.")], **request) as stream:
        events = list(stream)
    if hasattr(events[-1], "response"):
        return events[-1].response
    return [event.item for event in events if event.type == "response.output_item.added"][:1]


@pytest.mark.parametrize(
    ("format", "stops", "how"),
    [
        ("anthropic", ("tool_use", "max_tokens", "refusal", None), {}),
        (
            "anthropic",
            ("tool_use", "max_tokens", None),
            {"betas": ["fine-grained-tool-streaming-2025-05-14"]},
        ),
        ("openai-chat", ("tool_calls", "length", "content_filter", None), {}),
        ("openai-responses", ("completed", "max_output_tokens", "failed", None), {}),
        ("openai-responses", ("completed", "max_output_tokens", "content_filter"), {"custom": True}),
    ],
)
def test_wherever_a_stream_is_cut_no_call_runs_with_less_than_its_whole_arguments(start, format, stops, how):
    finished, *cut_off = stops
    written, custom = json.dumps(ROWS), how.get("custom", False)
    cuts = [(written[:length], stop) for stop in cut_off for length in range(len(written) + 1)]
    streams = iter(streamed_call(format, "rm", *cut, custom=custom) for cut in [*cuts, (written, finished)])
    session, ran = start(format, prune=False), []
    with Provider(lambda *_: next(streams)) as provider, client_for(format, provider) as client:

        def ask():
            session.add(final_reply(format, client, how.get("betas")))
            session.run_pending({"rm": lambda **arguments: ran.append(arguments)})
            session.view()

        for cut in cuts:
            ask()
            assert ran == [] or (ran.pop(), cut, ran) == (ROWS, (written, None), [])
        ask()

    assert ran == [{"input": written} if custom else ROWS]
    check(format, session.view())


@pytest.mark.parametrize(
    ("format", "said", "is_done"),
    [
        ("anthropic", message("end_turn", text("Done.")), True),
        ("anthropic", message("end_turn"), True),
        ("anthropic", message("refusal"), True),
        ("anthropic", message("max_tokens", text("Half")), True),
        ("anthropic", message("max_tokens", server_use("s")), True),
        ("anthropic", message("end_turn", server_use("s"), server_result("s")), True),
        ("anthropic", message("pause_turn", text("Searching.")), False),
        ("anthropic", message("pause_turn", server_use("s"), server_result("s")), False),
        ("anthropic", message("pause_turn", {"type": "mcp_tool_use", "id": "m", "input": {}}), False),
        ("anthropic", message("compaction", {"type": "compaction", "content": "In short."}), False),
        ("anthropic", message("compaction", {"type": "compaction", "content": None}), False),
        ("anthropic", {"role": "assistant", "content": [server_use("s"), text("Wait.")]}, False),
        ("anthropic", {"role": "assistant", "content": [server_use("s"), server_result("s")]}, False),
        ("openai-chat", completion("length", chat.says("Half")), True),
        ("openai-chat", completion("stop", {"role": "assistant", "refusal": "No."}), True),
        ("openai-responses", response("completed"), True),
        ("openai-responses", response("content_filter"), True),
        ("openai-responses", response("max_output_tokens", output_text("Half", status="incomplete")), True),
        ("openai-responses", response("completed", {"type": "image_generation_call", "result": "AA"}), True),
        ("openai-responses", {"type": "image_generation_call", "status": "completed", "result": "AA"}, True),
        ("openai-responses", [output_text("Bye."), {"type": "compaction", "encrypted_content": "x"}], True),
        ("openai-responses", response("completed", output_text("Looking.", phase="commentary")), False),
        ("openai-responses", response("completed", {"type": "program_output", "call_id": "p"}), False),
        ("openai-responses", response("max_output_tokens", REASONING), False),
        ("openai-responses", response("steered", output_text("So far.")), False),
        ("openai-responses", response("failed"), False),
    ],
)
def test_a_session_is_done_when_the_provider_says_that_the_turn_is(start, format, said, is_done):
    session = start(format)
    session.add(said)

    assert (session.done, session.pending()) == (is_done, [])
    session.add(user("Go on."))
    check(format, session.view())


@pytest.mark.parametrize("name", ["web_search", "bash_code_execution", "tool_search_tool_regex"])
def test_a_server_call_that_was_cut_off_is_closed_so_that_the_provider_does_not_run_it(start, name):
    session = start("anthropic")
    session.add(message("max_tokens", server_use("s", name), tool_use(*CALL)))

    check("anthropic", view := session.view())
    closing = view[1]["content"][1]
    assert closing["type"] in anthropic_blocks.KINDS
    assert (closing["tool_use_id"], closing["content"]["error_code"]) == ("s", "unavailable")


def test_what_is_said_while_the_provider_has_paused_waits_for_the_end_of_its_call(start):
    session = start("anthropic")
    session.add(message("pause_turn", server_use("s")), user("And hurry."))
    assert [each["role"] for each in session.view()] == ["user", "assistant"]

    session.add(message("end_turn", server_result("s"), text("Found.")))
    assert not session.done
    assert session.view()[-1] == session.history()[-1].shown == user("And hurry.")


def test_a_summary_of_a_paused_turn_keeps_what_was_waiting(start):
    session = start("anthropic")
    session.add(message("pause_turn", server_use("s")), user("And hurry."))
    session.add(message("pause_turn", text("Still searching.")))
    assert not session.compact(pytest.fail, keep_turns=1)
    assert session.compact(lambda messages: "So far.", keep_turns=0)

    assert session.view()[1:] == [user("And hurry.")]


@pytest.mark.parametrize(
    ("format", "said"),
    [
        (
            "anthropic",
            message("max_tokens", text("So."), incomplete_content=[{"type": "incomplete_tool_use"}]),
        ),
        (
            "openai-responses",
            response("max_output_tokens", REASONING, {"type": "shell_call", "call_id": "a"}),
        ),
    ],
)
def test_the_model_hears_of_a_call_that_was_cut_off_and_can_have_no_result(start, format, said):
    session = start(format)
    session.add(said)

    check(format, view := session.view())
    assert not session.done
    assert "cut off (max_" in view[-1]["content"]


def test_a_shell_call_that_was_cut_off_and_run_all_the_same_is_shown_with_its_output(start):
    session, call = start("openai-responses"), {"type": "shell_call", "call_id": "a"}
    session.add(response("max_output_tokens", call))
    session.add(output := {"type": "shell_call_output", "call_id": "a", "output": []})

    assert session.view()[1:3] == [call, output]


def test_a_request_for_approval_waits_for_the_caller(start):
    session = start("openai-responses")
    session.add(response("completed", {"type": "mcp_approval_request", "id": "ask"}, output_text("May I?")))
    with pytest.raises(counterfoil.CounterfoilError, match="no output was added for ask"):
        session.view()

    assert not session.done
    session.add({"type": "mcp_approval_response", "approval_request_id": "ask", "approve": True})
    check("openai-responses", session.view())
