"""Whatever the model wrote, no call runs that should not, and the next request is accepted."""

import json
import random

import pytest

import counterfoil
from counterfoil import CounterfoilError
from tests.context.odd_histories import History
from tests.support import chat
from tests.support.chat import user
from tests.support.dialects import (
    FORMATS,
    arguments_in,
    output,
    reply,
    results,
    results_in,
    step,
    transitions,
)
from tests.support.odd_replies import OddModel
from tests.support.providers import Provider, Whole, check, check_alternation, thinking_after
from tests.support.replies import (
    client_for,
    completion,
    function_call,
    message,
    output_text,
    response,
    server_result,
    server_use,
    text,
    tool_use,
)

pytestmark = pytest.mark.sqlite

TO_ANN = ("a", "send", {"to": "ann"})
FALLBACK = {"type": "fallback", "from": {"model": "first"}, "to": {"model": "second"}}
SIGNED = {"type": "compaction", "content": "In short.", "signature": "s"}
COMPACTION = {"type": "compaction", "id": "cmp_1", "encrypted_content": "x"}
ROWS = [{"id": number, "total": number} for number in range(3_000)]


def shown_in(session):
    return [entry.shown for entry in session.history() if entry.shown]


def system(content, **fields):
    return {"role": "system", "content": content, **fields}


@pytest.mark.parametrize("seeds", [range(start, start + 40) for start in (0, 40, 80)], ids=str)
def test_seeded_histories_give_no_view_that_is_refused_and_always_go_on(store, seeds):
    for seed in seeds:
        History(store, seed).play()

    assert store.check().problems == []


@pytest.mark.parametrize("seed", range(2_000, 2_006))
def test_an_observer_reads_a_long_odd_history_through_its_index_as_the_agent_folded_it(location, store, seed):
    history = History(store, seed)
    history.play(turns=90)
    agents = history.session

    with counterfoil.open(location) as other:
        observers = other.session(agents.name)
        assert observers.steps() == agents.steps()
        assert observers.history()[:] == list(agents.history())
    assert store.check().problems == []


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_seeded_histories_go_through_the_real_sdks(store, format):
    seeds = [seed for seed in range(1_000, 1_018) if FORMATS[seed % len(FORMATS)] == format]
    for seed in seeds:
        history = History(store, seed)
        with Provider(lambda _, view, model=history.model: Whole(model(view))) as provider:
            client = client_for(format, provider)
            create = {
                "anthropic": lambda view, api=client: api.beta.messages.parse(  # of a stream's class
                    messages=view, model="m", max_tokens=9
                ),
                "openai-chat": lambda view, api=client: api.chat.completions.create(messages=view, model="m"),
                "openai-responses": lambda view, api=client: api.responses.create(input=view, model="m"),
            }[format]
            history.ask = lambda view, _, create=create: create(view)
            with client:
                assert history.play()["views"] == len(provider.requests) + 1


def test_what_a_model_began_before_a_fallback_is_neither_run_nor_sent_back(start):
    session = start("anthropic")
    kept = [text("Sure."), server_use("s1"), server_result("s1")]
    void = [thinking_after(session.view()), tool_use(*TO_ANN), server_use("s2")]
    session.add(message("tool_use", *void, *kept, FALLBACK, after := tool_use("b", "send", {"to": "bob"})))

    assert session.call("send", pytest.fail, {"to": "ann"}, id="a").code == "not_run"
    assert [result.text for result in session.run_pending({"send": lambda to: to})] == ["bob"]
    assert session.view()[1]["content"] == [*kept, FALLBACK, after]
    check("anthropic", session.view())


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_call_that_a_reply_holds_twice_runs_once_and_shows_once(start, format, one_by_one):
    session, sent = start(format), []
    items = reply(format, TO_ANN, TO_ANN)
    for batch in [[item] for item in items] if one_by_one else [items]:
        session.add(*batch)
    session.run_pending({"send": lambda to: sent.append(to) or "Sent."})

    assert session.call("send", pytest.fail, {"to": "ann"}, id="a").replayed
    assert sent == ["ann"]
    assert session.view()[1:] == [*reply(format, TO_ANN), *results(format, ("a", "Sent."))]


def test_the_arguments_of_a_call_that_is_not_shown_save_nothing(start):
    session = start("openai-responses", archive_arguments=True, prune_over_tokens=10, keep_turns=0)
    session.add(*reply(session.format, *[("a", "write", {"text": output(0)})] * 2))
    session.run_pending({"write": lambda text: "ok"})
    step(session, 1, "ok")
    session.view()

    assert len(transitions(session)) == 1


def test_a_second_result_for_a_doubled_call_is_kept_and_not_shown(start, format):
    session = start(format)
    session.add(*reply(format, TO_ANN, TO_ANN), *results(format, ("a", "First."), ("a", "Second.")))

    assert results_in(session.view()) == ["First."]
    assert "Second." in str(session.history()[-1].message)


def test_different_calls_under_one_id_both_run_and_show_ids_of_their_own(start, format):
    session = start(format)
    session.add(*reply(format, TO_ANN, ("a", "send", {"to": "bob"})))

    assert [result.id for result in session.run_pending({"send": lambda to: to})] == ["a", "a"]
    check(format, session.view())
    assert results_in(session.view()) == ["ann", "bob"]


@pytest.mark.parametrize("name", ["", "multi_tool_use.parallel", "ls -la " + "x" * 220, "\ud83d"])
def test_a_name_that_providers_refuse_does_not_stay_in_the_view(start, format, name):
    session = start(format)
    session.add(*(given := reply(format, ("a", name, {}))))

    assert session.run_pending({"look": pytest.fail})[0].code == "unknown_tool"
    check(format, session.view())
    assert session.history()[1].message == given[0]


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses"])
@pytest.mark.parametrize(
    ("written", "shown"),
    [("", {}), (" ", {}), ("null", {}), (None, {}), ({"n": 1}, {"n": 1}), ('{"n": NaN}', {"n": "NaN"})],
)
def test_arguments_are_shown_as_the_text_of_an_object(start, format, written, shown):
    session = start(format)
    (said,) = reply(format, ("a", "run", {}))
    (said["tool_calls"][0]["function"] if format == "openai-chat" else said)["arguments"] = written
    session.add(said)

    assert session.run_pending({"run": lambda n=0: "ok"})[0].text == "ok"
    check(format, session.view())
    assert arguments_in(session.view()) == [shown]


@pytest.mark.parametrize(
    "result",
    [
        {"content": "", "is_error": True},
        {"is_error": True},
        {"content": [], "status": "failed"},
        {"content": [text("")]},
        {"content": [text(" "), text("ok")]},
    ],
)
def test_a_blank_result_is_shown_in_a_form_that_is_accepted(start, result):
    session = start("anthropic")
    session.add(*reply("anthropic", TO_ANN), user([{"type": "tool_result", "tool_use_id": "a", **result}]))

    check("anthropic", session.view())
    assert shown_in(session) == session.view()


@pytest.mark.parametrize("signature", ["", None, "whole"])
def test_a_reply_that_stopped_while_thinking_is_accepted(start, signature):
    session = start("anthropic")
    thinking = thinking_after(session.view()) | ({} if signature else {"signature": signature})
    session.add(message("max_tokens", thinking), user("Go on."))

    check("anthropic", session.view())


def test_thinking_that_was_signed_over_a_call_that_had_to_change_goes(start):
    session = start("anthropic")
    before = [tool_use("a", "no such tool", {})]
    thinking = thinking_after([*session.view(), {"role": "assistant", "content": before}])
    session.add(message("tool_use", *before, thinking, tool_use("b", "run", {})))
    session.run_pending({"run": lambda: "ok"})

    check("anthropic", session.view())


@pytest.mark.parametrize(
    ("format", "said", "view"),
    [
        ("anthropic", message("compaction", SIGNED), [{"role": "assistant", "content": [SIGNED]}]),
        (
            "anthropic",
            message("end_turn", text("Old."), {"type": "compaction", "content": "Short."}, text("New.")),
            [{"role": "assistant", "content": [{"type": "compaction", "content": "Short."}, text("New.")]}],
        ),
        (
            "openai-responses",
            response("completed", COMPACTION | {"created_by": "u"}, output_text("New.")),
            [COMPACTION, output_text("New.")],
        ),
        ("openai-responses", [user("Do the task."), COMPACTION], [user("Do the task."), COMPACTION]),
        (
            "openai-responses",
            {
                "object": "response.compaction",
                "output": (
                    kept := [function_call(*TO_ANN), *results("openai-responses", ("a", "")), COMPACTION]
                ),
            },
            kept,
        ),
    ],
)
def test_a_providers_own_summary_replaces_the_view_and_not_the_history(location, store, format, said, view):
    session = store.session("test", format=format)
    session.add(system("Be terse."), user("Do the task."))
    step(session, 0, "A needle.")
    before = session.view()
    session.add(said)
    prompt = before[:1] if format == "anthropic" else []  # which that provider did not summarise
    view = [*prompt, *view]

    assert (session.view(), session.pending()) == (view, [])
    assert "A needle." in session.recall(search="needle")
    with counterfoil.open(location) as observer:
        history = observer.session("test").history()
        assert [entry.shown for entry in history if entry.shown] == view
        reasons = [(each, None if each in prompt else "compacted") for each in before]
        assert [(entry.message, entry.reason) for entry in history[:4]] == reasons
    session.add(user("Go on."))
    step(session, 1)
    assert session.compact(lambda messages: check(format, messages) or "Mine.", keep_turns=0)
    assert shown_in(session) == session.view()
    assert session.view()[0] == system("Be terse.")


@pytest.mark.parametrize("said", [{"content": None}, {"content": ""}, {"content": "Half a summ"}])
def test_a_summary_that_failed_or_was_cut_off_replaces_nothing(start, said):
    session = start("anthropic")
    session.add(message("max_tokens" if said["content"] else "compaction", {"type": "compaction", **said}))

    check("anthropic", session.view())
    assert session.view()[0] == user("Do the task.")
    assert "Half" not in str(session.view())


def test_what_was_said_while_the_provider_summarised_follows_its_summary(start):
    session = start("anthropic")
    session.view()
    session.add(user("One more thing."))
    session.add(message("compaction", SIGNED))

    assert session.view() == [{"role": "assistant", "content": [SIGNED]}, user("One more thing.")]


def test_a_summary_between_turns_starts_no_new_turn(start):
    session = start("anthropic")
    session.add(message("end_turn", text("Done.")), message("compaction", SIGNED))

    assert session.done


def from_code(format, id, tool):
    if format == "anthropic":
        caller = {"type": "code_execution_20260120", "tool_id": f"for_{id}"}
        return message(
            "tool_use", server_use(f"for_{id}", "code_execution"), tool_use(id, tool, {}, caller=caller)
        )
    caller = {"type": "program", "caller_id": f"for_{id}"}
    program = {"type": "program", "call_id": f"for_{id}", "code": "x", "fingerprint": "f"}
    return response("completed", program, function_call(id, tool, {}, caller=caller))


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
@pytest.mark.parametrize("rows", [ROWS, ROWS[:2]], ids=["large", "small"])
def test_code_gets_its_data_whole_and_bare_and_for_good(start, format, rows):
    session = start(
        format, max_tokens=1_000, prune_over_tokens=1, keep_turns=0, tools={"rows": {"once": True}}
    )
    for id in ("a", "replayed"):
        session.add(from_code(format, id, "rows"))
        session.run_pending({"rows": lambda: rows})
        check(format, session.view())

    assert [json.loads(data) for data in results_in(session.view())] == [rows, rows]


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
@pytest.mark.parametrize("way", ["run_pending", "call", "watched call"])
def test_the_result_for_code_is_whole_before_any_view_is_committed(start, format, way, tmp_path):
    (watched := tmp_path / "watched").mkdir()
    session = start(format, tools={"rows": {"watch": str(watched)} if way == "watched call" else {}})
    session.add(from_code(format, "a", "rows"))
    if way == "run_pending":
        (result,) = session.run_pending({"rows": lambda: ROWS})
    else:
        result = session.call("rows", lambda: ROWS, {}, id="a")

    assert json.loads(result.text) == ROWS
    assert results_in(session.view(commit=False)) == [result.text]


@pytest.mark.parametrize("name", ["github.create_issue", "mcp:files/read", "x" * 100])
def test_a_tool_that_exists_keeps_its_name_in_the_view(location, start, format, name):
    session = start(format, tools={name: {"once": True}})
    for id in ("a", "replayed"):
        session.add(*reply(format, (id, name, {}), (f"not_{id}", "made.up", {})))
        session.run_pending({name: lambda: "ok"})
    view = session.view()

    assert json.dumps(view).count(f'"name": "{name}"') == json.dumps(view).count('"name": "made_up"') == 2
    assert shown_in(session) == view
    with counterfoil.open(location) as restarted:
        assert restarted.session("test").view() == view


def test_a_made_up_name_stays_out_of_the_view_though_the_program_answers_it(start, format):
    session = start(format)
    session.add(*reply(format, ("a", "web.run", {}), ("b", "multi_tool_use.parallel", {})))
    session.add(*results(format, ("a", "No such tool.")))
    session.call("multi_tool_use.parallel", lambda: "No such tool.", {}, id="b")

    check(format, session.view())


def test_an_image_that_is_too_large_to_send_is_recalled_as_a_sentence(store, start):
    handle = store.artifacts.put(b"\x89PNG" + bytes(4_000_000), content_type="image/png").handle
    session = start("anthropic")
    session.add(*reply("anthropic", ("a", "recall", {"handle": handle})))
    session.run_pending({})

    (told,) = results_in(session.view())
    assert told.endswith("4,000,004 bytes. It is not shown, since providers take at most 3,932,160.]")


def test_the_system_prompt_outlasts_anthropics_own_summary(store):
    session = store.session("prompted", format="anthropic")
    session.add(system("Never delete."), user("Go."), system("Be terse."))
    for _ in range(2):
        session.view()
        session.add(message("compaction", SIGNED))
        check("anthropic", view := session.view())
        assert view == shown_in(session) == [system("Never delete."), chat.says([SIGNED])]
        session.add(chat.says("Done."), user("Go on."))


def test_usage_is_a_sum_where_the_provider_ran_a_shell(start):
    session, streams = start("openai-responses", max_tokens=100_000), [{"stdout": "", "stderr": ""}]
    ran = [
        {"type": "shell_call", "call_id": "a", "environment": {"type": "container_reference"}},
        {"type": "shell_call_output", "call_id": "a", "output": streams},
    ]
    session.add(response("completed", *ran, output_text("Done."), usage={"input_tokens": 105_000}))
    session.add(user("Go on."))

    assert len(session.view()) == 5


def test_a_notice_does_not_come_between_a_program_and_its_data(start):
    session = start("anthropic")
    session.add(*reply("anthropic", TO_ANN))
    (lost,) = session.run_pending({"send": lambda to: (_ for _ in ()).throw(TimeoutError())})
    session.view()
    session.add(from_code("anthropic", "b", "rows"))
    session.resolve(lost.key, happened=True)
    session.run_pending({"rows": list})
    assert results_in(session.view()[-1:]) == ["[]"]

    session.add(message("end_turn", server_result("for_b", "code_execution"), text("None.")))
    assert not session.done
    assert "It is now completed" in session.view()[-1]["content"]


def in_group(format, id, group):
    if format == "anthropic":
        return message("tool_use", tool_use(id, "drop", {}, toolset_name=group))
    return response("completed", function_call(id, "drop", {}, namespace=group))


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
def test_two_namespaces_are_two_tools(start, format):
    def lost():
        raise TimeoutError

    session, codes = start(format), []
    functions = {"staging.drop": lost, "prod.drop": lambda: "Dropped.", "drop": pytest.fail}
    for number, group in enumerate(["staging", "prod", "staging", "other"]):
        session.add(in_group(format, f"c{number}", group))
        assert session.pending()[0].tool == f"{group}.drop"
        codes += [result.code or result.status for result in session.run_pending(functions)]
        check(format, session.view())

    assert codes == ["unknown", "completed", "held_back", "unknown_tool"]


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
def test_a_program_that_knows_a_tool_by_its_bare_name_still_runs_it(start, format):
    session = start(format)
    session.add(in_group(format, "a", "prod"))
    session.run_pending({"drop": lambda: "First."})
    session.add(in_group(format, "b", "prod"))
    session.call("drop", lambda: "Second.", {}, id="b")

    assert results_in(session.view()) == ["First.", "Second."]


def test_a_policy_for_a_bare_name_holds_in_each_namespace_that_has_none_of_its_own(start):
    session = start("openai-responses", tools={"drop": {"once": True}, "staging.*": {"effect": "idempotent"}})
    seen = []
    for number, group in enumerate(["staging", "prod", "prod"]):
        session.add(in_group(session.format, f"c{number}", group))
        seen.append((session.pending()[0].effect, session.run_pending({"drop": lambda: "ok"})[0].replayed))

    assert seen == [("idempotent", False), ("write", False), ("write", True)]


def test_a_policy_makes_the_user_and_the_model_speak_in_turn(start):
    session = start(alternate_roles=True)
    session.add(*reply(session.format, TO_ANN), *results(session.format, ("a", "Sent.")))
    first = session.view()
    session.add(user("And Bob."), chat.says("Done."), chat.says("Really."), user("Thanks."))
    check_alternation(session.view())
    assert session.view()[: len(first)] == first

    session.compact(lambda messages: "So far.", keep_turns=0)
    assert [each["role"] for each in session.view()] == ["user", "assistant", "user"]


def test_a_system_message_that_waits_does_not_come_between_a_program_and_its_data(start):
    session = start("anthropic")
    session.add(message("pause_turn", text("So.")), system("Be terse."), from_code("anthropic", "a", "rows"))
    session.run_pending({"rows": list})

    assert results_in(session.view()[-1:]) == ["[]"]


def test_an_anthropic_system_message_is_shown_where_the_provider_allows(start):
    session, effort = start("anthropic", cache_breakpoints=True), system([], output_config={"effort": "low"})
    session.add(system("Be terse."), user("And quick."), system(""))
    check("anthropic", session.view())
    session.add(chat.says("Done."), effort)
    assert session.done
    session.add(user("Go on."))
    assert session.view()[-1] == effort

    step(session, 0, output(0))
    session.compact(lambda messages: "So far.", keep_turns=1)
    check("anthropic", view := session.view())
    assert [each["role"] for each in view] == ["user", "user", "system", "system", "assistant", "user"]


@pytest.mark.parametrize(
    ("said", "whose"),
    [
        ({"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "rm"}}]}, "Bedrock"),
        (user([{"toolResult": {"toolUseId": "a"}}]), "Bedrock"),
        ({"role": "assistant", "content": [{"text": "So."}, {"functionCall": {"name": "rm"}}]}, "Gemini"),
        ({"role": "assistant", "content": [{"text": None, "function_call": {"name": "rm"}}]}, "Gemini"),
        ({"role": "assistant", "parts": [{"functionCall": {"name": "rm"}}]}, "Gemini"),
        ({"role": "assistant", "content": [{"type": "tool-call", "toolName": "rm"}]}, "framework"),
    ],
)
def test_a_call_in_another_format_is_refused_and_not_taken_for_the_last_word(start, format, said, whose):
    session = start(format)
    with pytest.raises(CounterfoilError, match=whose) as refusal:
        session.add(said)

    assert (refusal.value.code, session.done) == ("bad_message", False)


@pytest.mark.parametrize(
    ("format", "said", "advice"),
    [
        ("openai-responses", reply("anthropic", TO_ANN)[0], 'format="anthropic"'),
        ("anthropic", completion("stop", chat.asks(TO_ANN))["choices"][0]["message"], 'format="openai-chat"'),
        ("openai-chat", {"role": "assistant", "function_call": {"name": "rm"}}, "Offer `tools`"),
        ("openai-responses", {"type": "response.incomplete", "response": {}}, "Add the `response`"),
    ],
)
def test_what_a_session_cannot_answer_is_refused_with_the_way_out(start, format, said, advice):
    with pytest.raises(CounterfoilError, match=advice):
        start(format).add(said)


def spoiled(rng, value):
    """With one part, anywhere in it, of a type that it should not have."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice([None, 7, True, "", "x", [], [7], {}, {"type": []}])
    copy, at = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[at] = spoiled(rng, value[at])
    return copy


def test_a_malformed_reply_is_refused_whole_or_leaves_a_session_that_goes_on(start, format):
    rng = random.Random(0)
    for number in range(30):
        session, model = (
            start(format, name=str(number), cache_breakpoints=True, prune_over_tokens=10),
            OddModel(rng, format),
        )
        for _ in range(10):
            position = session.position
            try:
                session.add(spoiled(rng, model([user("Go.")])))
            except CounterfoilError as refusal:
                assert (refusal.code, session.position) == ("bad_message", position)
            session.run_pending({"work": lambda **_: output(0)})
            last = reply(format, text="So.")
            session.add(
                response("completed", *last) if format == "openai-responses" else last, user("Go on.")
            )
            assert session.view()[-1]["role"] == "user"
        assert len(session.history()) == len(list(session.history()))
