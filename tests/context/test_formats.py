"""What goes in comes out, in a form that its provider accepts."""

import json

import pytest

from counterfoil import CounterfoilError
from tests.support.chat import user
from tests.support.dialects import arguments_in, reply, results, results_in
from tests.support.providers import check

TWO_CALLS = ("a", "read", {"path": "a"}), ("b", "read", {"path": "b"})
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def with_unknown_fields(value):
    if isinstance(value, list):
        return [with_unknown_fields(item) for item in value]
    if isinstance(value, dict):
        lists = {name: with_unknown_fields(item) for name, item in value.items() if isinstance(item, list)}
        return value | lists | {"x_future": {"kept": [1, None]}}
    return value


def test_unknown_fields_and_blocks_are_kept(store, format):
    messages = with_unknown_fields(
        [
            {"role": "user", "content": [{"type": "hologram", "beams": 3}]},
            *reply(format, *TWO_CALLS, text="Reading."),
            *results(format, ("a", "A"), ("b", [{"type": "hologram", "beams": 4}])),
            *reply(format, text="Done."),
        ]
    )
    session = store.session("test", format=format)
    session.add(*messages)

    assert session.view() == messages
    assert [entry.message for entry in session.history()] == messages
    assert session.done


@pytest.mark.parametrize("one_by_one", [False, True])
def test_calls_are_run_and_answered_in_order(start, format, one_by_one):
    session = start(format)
    items = reply(format, *TWO_CALLS, text="Reading.", after=session.view())
    for batch in [[item] for item in items] if one_by_one else [items]:
        session.add(*batch)

    assert [call.id for call in session.pending()] == ["a", "b"]
    session.call("read", lambda path: path.upper(), {"path": "b"}, id="b")
    session.run_pending({"read": lambda path: path.upper()})
    assert session.view() == [user("Do the task."), *items, *results(format, ("a", "A"), ("b", "B"))]


def test_a_user_message_in_mid_round_follows_the_results(start, format):
    session = start(format)
    session.add(*reply(format, *TWO_CALLS), *results(format, ("a", "A")), user("Hurry."))
    session.add(*results(format, ("b", "B")))

    check(format, session.view())
    assert session.view()[-1] == user("Hurry.")


def test_calls_that_the_conversation_left_behind_are_answered(start, format):
    session = start(format)
    session.add(*reply(format, *TWO_CALLS), user("Stop."), *reply(format, text="Stopped."))

    check(format, session.view())
    assert [text[:7] for text in results_in(session.view())] == ["Not run"] * 2


def test_a_reused_id_is_a_call_of_its_own_each_time(start, format):
    session = start(format)
    for n in range(3):
        session.add(*reply(format, ("call_0", "count", {"n": n})))
        session.run_pending({"count": lambda n: str(n)})

    assert results_in(session.view()) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("format", "item"),
    [
        (
            "openai-responses",
            {"type": "function_call", "call_id": "a", "name": "rm", "arguments": '{"p": "a'},
        ),
        (
            "anthropic",
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "a", "name": "rm", "input": '{"p": "a'}],
            },
        ),
    ],
)
def test_arguments_that_were_cut_off_run_nothing_and_leave_a_valid_view(start, format, item):
    session = start(format)
    session.add(item)
    session.run_pending({"rm": pytest.fail})

    check(format, session.view())
    assert arguments_in(session.view()) == [{"invalid_arguments": '{"p": "a'}]
    assert "not valid JSON" in results_in(session.view())[0]


def test_a_view_is_valid_unicode_and_strict_json(start, format):
    session = start(format)
    odd = {"role": "user", "content": "left\x00\ud83d", "score": float("inf")}
    session.add(*reply(format, ("a", "read", {})), *results(format, ("a", "\udc00")), odd)

    json.dumps(session.view(), allow_nan=False, ensure_ascii=False).encode()
    assert session.history()[-1].message == odd


def test_text_that_came_with_anthropic_results_stays_in_their_message(start):
    session = start("anthropic")
    (message,) = results("anthropic", ("a", "A"), ("b", "B"))
    message["content"][1]["is_error"] = True
    message["content"].append({"type": "text", "text": "And hurry."})
    session.add(*reply("anthropic", *TWO_CALLS), message)

    assert session.view()[2:] == [message]
    assert session.history()[-1].message == message


def test_a_failure_is_marked_as_an_error_for_anthropic(start):
    session = start("anthropic")
    session.add(*reply("anthropic", ("a", "divide", {})))
    session.run_pending({"divide": lambda: 1 / 0})

    assert session.view()[-1]["content"][0]["is_error"] is True


@pytest.mark.parametrize("content", [[], "", None, [{"type": "text", "text": "\n"}]])
def test_an_empty_anthropic_reply_does_not_spoil_later_requests(start, content):
    session = start("anthropic")
    session.add({"role": "assistant", "content": content}, user("Go on."))

    check("anthropic", session.view())


def test_a_turn_that_the_provider_paused_is_not_done(start):
    session = start("anthropic")
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    session.add({"role": "assistant", "content": [search], "stop_reason": "pause_turn"})

    assert (session.done, session.pending()) == (False, [])


def test_reasoning_that_lost_its_sequel_is_left_out_and_the_model_is_asked_again(start):
    session = start("openai-responses")
    session.add(REASONING)
    assert not session.done
    assert session.view() == [user("Do the task.")]

    again = reply("openai-responses", text="Done.", after=[])
    session.add(*again)
    assert session.view() == [user("Do the task."), *again]
    assert [(entry.message, entry.shown) for entry in session.history()][1] == (REASONING, None)


def test_custom_tools_are_run_and_other_tools_items_pass_through(start):
    session = start("openai-responses")
    items = [
        REASONING,
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "*** Begin"},
        {"type": "shell_call", "call_id": "b", "action": {"commands": ["ls"]}},
    ]
    shell = {"type": "shell_call_output", "call_id": "b", "output": [{"stdout": "a.py"}]}
    session.add(items, shell)
    session.run_pending({"patch": lambda input: input.lower()})

    patched = {"type": "custom_tool_call_output", "call_id": "a", "output": "*** begin"}
    assert session.view()[1:] == [*items, patched, shell]


@pytest.mark.parametrize(
    "message",
    [
        "text",
        {},
        {"role": "robot", "content": "x"},
        {"role": "user", "content": 7},
        {"role": "assistant", "content": [{"type": "tool_use"}], "tool_calls": [{}], "type": "function_call"},
    ],
)
def test_a_bad_message_is_refused_with_all_that_came_with_it(start, format, message):
    session = start(format)
    with pytest.raises(CounterfoilError) as refusal:
        session.add(user("Fine."), message)

    assert refusal.value.code == "bad_message"
    assert session.view() == [user("Do the task.")]


def test_a_note_is_stored_with_its_messages_and_never_shown(start):
    session = start()
    session.add(user("Hello."), note={"native": [1]})

    assert [event.data for event in session.events(kinds=["note"])] == [{"data": {"native": [1]}}]
    assert "native" not in str(session.view())


@pytest.mark.parametrize("tool", ["shell", "local_shell", "apply_patch", "computer"])
def test_no_view_holds_a_call_to_the_providers_tool_without_its_output(start, tool):
    session = start("openai-responses", max_tokens=2_000)
    session.add({"type": f"{tool}_call", "call_id": "a"}, {"role": "assistant", "content": "One moment."})
    with pytest.raises(CounterfoilError, match="no output was added for a") as refusal:
        session.view()
    assert (refusal.value.code, session.done) == ("calls_pending", False)

    screenshot = {"type": "computer_screenshot", "image_url": "data:image/png;base64," + "A" * 100_000}
    id = {"id" if tool == "local_shell" else "call_id": "a"}
    session.add({"type": f"{tool}_call_output", **id, "output": screenshot if tool == "computer" else "ok"})
    assert len(session.view()) == 4
