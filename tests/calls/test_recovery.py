"""Finding the runs that are unfinished, and pausing one at an unknown call."""

import pytest

import counterfoil
from counterfoil import CounterfoilError, Policy, Suspend
from tests.support.chat import asks, result, results_in, says, user

TO_ANN = {"to": "ann"}
CALLS = {
    "openai-chat": asks(("a", "send", TO_ANN)),
    "anthropic": {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "a", "name": "send", "input": {}}],
    },
    "openai-responses": {"type": "function_call", "call_id": "a", "name": "send", "arguments": "{}"},
}


@pytest.mark.parametrize("format", CALLS)
def test_a_run_is_listed_until_the_model_has_had_the_last_word(store, mail, format):
    session = store.session("s", format=format)
    session.add({"role": "system", "content": "Be brief."})
    assert store.unfinished() == []
    for message in (user("Hello."), says("Hello."), user("Write to Ann."), CALLS[format], says("Sent.")):
        session.add(message)
        session.run_pending({"send": mail})
        session.view()
        assert [info.name for info in store.unfinished()] == ["s"] * (not session.done)
    assert session.done


def test_a_new_process_resumes_what_is_listed_and_nothing_else(store, location, mail):
    for name, labels in {"cut": {"user": "ann"}, "gone": {}, "coding agent": {"host": "codex"}}.items():
        store.session(name, labels=labels).add(user("Write to Ann."), CALLS["openai-chat"])
    store.session("cut").child("helper").add(user("Look."))
    store.session("cut").fork("copy", at=3)
    store.delete("gone", wipe=False)
    assert not store.check(reindex=True).problems

    with counterfoil.open(location) as restarted, counterfoil.open(location, tenant="other") as other:
        assert other.unfinished() == restarted.unfinished(labels={"user": "bo"}) == []
        assert {info.name for info in restarted.unfinished()} == {"cut", "copy"}
        while found := restarted.unfinished(limit=1):
            session = restarted.session(found[0].name)
            session.run_pending({"send": mail})
            session.add(says(f"Of {len(session.view())} messages."))
    assert mail.sent == ["ann"]
    with pytest.raises(CounterfoilError, match="may not use inspect"):
        store.as_agent().unfinished()


def test_a_sweep_can_leave_out_the_runs_that_would_only_pause(store, mail):
    def ready():
        return [info.name for info in store.unfinished(waiting=False)]

    session = store.session("s", policy=Policy(tools={"send": {"approval": True}}))
    session.add(user("Write to Ann."), CALLS["openai-chat"])
    assert ready() == ["s"]
    [waiting] = session.run_pending({"send": mail})
    assert ready() == []
    session.add(user("Any news?"))
    assert ready() == ["s"]
    session.add(says("Not yet."))
    assert ready() == [] and len(store.unfinished()) == 1
    store.approve(waiting.key)
    assert ready() == ["s"]

    session.add(user("And to Bo."), asks(("b", "send", {"to": "bo"})))
    session.call("send", mail, {"to": "bo"}, id="b")
    assert ready() == ["s"]  # the second wait does not hold up the first grant
    session.run_pending({"send": mail})
    assert (ready(), mail.sent) == ([], ["ann"])


@pytest.mark.parametrize("recipients", [["ann"], ["ann", "bo"]])
def test_a_run_is_listed_until_the_model_has_answered_the_notice_of_a_calls_end(store, mail, recipients):
    session = store.session("s", policy=Policy(tools={"send": {"approval": True}}))
    session.add(asks(*((to, "send", {"to": to}) for to in recipients)))
    first, *others = session.run_pending({"send": mail})
    session.add(user("Any news?"), says("Not yet."))
    store.approve(first.key)
    session.run_pending({"send": mail})
    session.view()  # and then the worker dies
    assert not store.check(reindex=True).problems and len(store.unfinished(waiting=False)) == 1
    session.add(says("Sent to Ann."))
    assert store.unfinished(waiting=False) == [] and len(store.unfinished()) == len(others)


@pytest.mark.parametrize("happened", [True, False])
def test_a_run_pauses_at_an_unknown_call_and_its_model_never_hears_of_it(store, mail, happened):
    session = store.session("s", policy=Policy(on_unknown="pause"))
    session.add(user("Write to Ann."), asks(("a", "send", TO_ANN)))
    mail.then = TimeoutError()
    [cut_off] = session.run_pending({"send": mail})

    session = store.session("s")  # which remembers the policy
    session.add(user("Any news?"))
    session.run_pending({"send": mail})
    with pytest.raises(Suspend) as pause:
        session.view()
    assert (pause.value.code, pause.value.calls) == ("outcome_unknown", store.calls(status="unknown"))

    store.resolve(cut_off.key, happened=happened, result="sent to ann" if happened else None)
    session.run_pending({"send": mail})
    assert results_in(session.view()) == ["sent to ann"] and len(session.view()) == 4
    assert len(mail.sent) == (1 if happened else 2)


def test_a_result_that_only_begins_as_the_report_of_an_unknown_call_does_is_kept(store, mail):
    session, mail.then = store.session("s"), TimeoutError()
    session.add(asks(("a", "send", TO_ANN)))
    session.run_pending({"send": mail})
    session.add(result("a", text := "This call to Ann went through."))
    assert results_in(session.view()) == [text]


def test_the_owner_words_what_the_model_is_to_do_about_an_unknown_call(store, mail):
    def told(name, **settings):
        session = store.session(name, policy=Policy(**settings))
        mail.then = TimeoutError()
        first, held = (session.call("send", mail, TO_ANN) for _ in range(2))
        advice = first.text.partition("taken effect.")[2]
        assert held.text.endswith(advice)
        return advice.replace(first.key, "KEY")

    assert told("own", unknown_advice="Say that {tool} {is} case {key}.") == " Say that send {is} case KEY."
    assert told("none", unknown_advice="") == ""
    assert 'resolve_call(call="KEY"' in told("claims", resolve_call=True)
    plain = told("plain")
    assert "KEY" in plain and "resolve" not in plain


def test_without_recall_the_model_gets_neither_that_tool_nor_a_stub(store):
    store.session("s")
    session = store.session("s", policy=Policy(recall=False, inline_chars=100, prune_over_tokens=10))
    for number in range(5):
        session.add(asks((f"c{number}", "look", {})))
        session.run_pending({"look": lambda: "word " * 2_000})
    assert session.tools() == [] and session.functions() == {}
    assert results_in(session.view()) == ["word " * 2_000] * 5
