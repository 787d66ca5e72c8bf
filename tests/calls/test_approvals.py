"""A call that needs an approval waits in the ledger, is decided once, and runs as it was approved."""

import asyncio
import threading

import pytest

import counterfoil
from counterfoil import CounterfoilError, Policy, Suspend, ToolPolicy, aio
from tests.support import crashes
from tests.support.chat import asks, assert_valid, result, results_in, says, user

POLICY = Policy(tools={"send": ToolPolicy(approval=True)})
TO_ANN = {"to": "ann"}


@pytest.fixture
def session(store):
    return store.session("test", policy=POLICY)


def raised_by(work, *arguments, **options):
    with pytest.raises(CounterfoilError) as raised:
        work(*arguments, **options)
    return raised.value


def code_of(work, *arguments, **options):
    return raised_by(work, *arguments, **options).code


def ask_to_send(session, mail, id="a"):
    session.add(user("Write to Ann."), asks((id, "send", TO_ANN)))
    [waiting] = session.run_pending({"send": mail})
    assert (waiting.status, mail.sent) == ("awaiting_approval", [])
    return waiting.key


def any_news(session, mail):
    """The user writes while the call waits, and the model answers."""
    session.add(user("Any news?"))
    session.run_pending({"send": mail})
    view = session.view()
    session.add(says("Not yet."))
    return view


def test_a_call_waits_through_a_restart_and_a_deploy_and_then_runs_once(store, session, location, mail):
    session.add(user("Write to both."), asks(("a", "send", TO_ANN), ("b", "look", {})))
    waiting, neighbour = session.run_pending({"send": mail, "look": lambda: "seen"})
    assert (waiting.status, neighbour.status) == ("awaiting_approval", "completed")

    with counterfoil.open(location) as restarted:
        again = restarted.session("test", policy=Policy())  # the deploy has dropped the setting
        assert [each.key for each in again.run_pending({"send": mail})] == [waiting.key]
        with pytest.raises(Suspend) as pause:
            again.view()
        assert (pause.value.code, again.pending(), mail.sent) == ("awaiting_approval", [], [])
        assert pause.value.calls == store.calls(status="awaiting_approval")
        [call] = pause.value.calls
        assert (call.key, call.id, call.arguments, call.waits) == (waiting.key, "a", TO_ANN, True)

        assert store.approve(call.key, by="Bo", note="Checked.").status == "approved"
        assert [(each.id, each.status) for each in again.pending()] == [("a", "approved")]
        assert raised_by(again.view).calls == store.calls(status="approved")
        again.run_pending({"send": mail})
        assert results_in(again.view()) == ["sent to ann", "seen"]

    assert session.call("send", mail, TO_ANN, id="a").replayed
    [call] = store.calls(tool="send")
    assert (call.status, call.attempt, mail.sent) == ("completed", 1, ["ann"])
    assert (call.approved, call.decided_by, call.note) == (True, "Bo", "Checked.")
    assert not store.check().problems


def test_a_denied_call_never_runs_and_the_model_is_told_why(store, session, mail):
    call = store.approve(ask_to_send(session, mail), granted=False, note="She has left.")
    assert (call.status, call.approved, call.decided_by) == ("denied", False, store.caller.name)
    assert session.run_pending({"send": mail}) == []
    [told] = results_in(session.view())
    assert told.startswith("Not run") and told.endswith("She has left.")
    assert session.call("send", mail, TO_ANN, id="a").code == "denied"

    assert ask_to_send(session, mail, "b") != call.key  # to ask again is to ask the person again
    assert store.calls(status="denied") == [call]


@pytest.mark.parametrize("granted", [True, False])
def test_a_call_still_waits_after_any_news_and_its_end_comes_as_a_notice(store, session, mail, granted):
    key = ask_to_send(session, mail)
    first = any_news(session, mail)
    assert "waits for a person's approval" in results_in(first)[0]
    session.add(user("Look it up."), asks(("a", "look", {})))  # which reuses the id
    session.run_pending({"look": lambda: "seen"})
    session.add(says("Still waiting."))
    assert session.done and store.calls(status="awaiting_approval")[0].key == key
    before = session.view()

    store.approve(key, granted=granted, note="Because.")
    assert not session.done
    assert [call.id for call in session.pending()] == [key] * granted
    session.run_pending({"send": mail})
    *same, notice = view = session.view()
    assert_valid(view)
    assert same == before and key in notice["content"]
    assert notice["content"].endswith("sent to ann" if granted else "Because.")
    assert session.view() == view

    session.add(says("That is dealt with."))
    assert session.done and not session.run_pending({"send": mail}) and not store.unfinished()
    assert mail.sent == ["ann"] * granted
    assert not store.check().problems


def test_a_postponed_call_outlasts_a_summary_of_its_message(store, session, location, mail):
    key = ask_to_send(session, mail)
    any_news(session, mail)
    for number in range(150):  # enough for a new process to start from a checkpoint
        session.add(user(f"Question {number}."), says("An answer."))
    assert session.compact(lambda _: "They have talked.", keep_turns=1)
    session.add(user("Bye."), says("Bye."))
    store.approve(key)
    with counterfoil.open(location) as restarted:
        again = restarted.session("test")
        assert not again.done and again.run_pending({"send": mail})[0].key == key
        assert again.view()[-1]["content"].endswith("sent to ann")


def test_a_model_that_asks_again_makes_no_second_request_and_no_second_run(store, session, mail):
    key = ask_to_send(session, mail)
    session.add(user("Any news?"), asks(("b", "send", TO_ANN)))
    session.run_pending({"send": mail})
    assert "already been put to a person" in results_in(session.view())[1]
    assert [call.key for call in store.calls()] == [key]

    store.approve(key)
    session.add(asks(("c", "send", TO_ANN)))
    assert session.call("send", mail, TO_ANN, id="c").key == key
    assert session.run_pending({"send": mail}) == []
    assert session.view()[-1]["content"] == "sent to ann"  # and no notice says it again
    session.add(says("Sent."))
    assert session.done and mail.sent == ["ann"]


def test_an_approval_that_is_asked_for_twice_in_one_turn_is_used_once(store, session, mail):
    key = ask_to_send(session, mail)
    any_news(session, mail)
    store.approve(key)
    session.add(user("Well?"), asks(("b", "send", TO_ANN)))
    session.run_pending({"send": mail})
    assert mail.sent == ["ann"] and not store.calls(status="awaiting_approval")
    assert results_in(session.view())[-1].endswith("sent to ann")


def test_a_loop_that_adds_each_result_itself_can_neither_lose_nor_answer_the_call(store, session, mail):
    def step():
        for call in session.pending():
            session.add(result(call.id, session.call(call.tool, mail, call.arguments, id=call.id).text))

    session.add(user("Write to Ann."), asks(("a", "send", TO_ANN)))
    waiting = session.call("send", mail, TO_ANN, id="a")
    assert code_of(session.add, result("a", "Sent.")) == "awaiting_approval"
    session.add(result("a", waiting.text))
    assert results_in(session.view()) == [waiting.text]
    session.add(says("It waits."))

    store.approve(waiting.key)
    step()
    assert session.view()[-1]["content"].endswith("sent to ann") and mail.sent == ["ann"]


def test_the_record_keeps_who_approved_a_call_that_the_program_ran_itself(store, session, mail):
    store.approve(ask_to_send(session, mail), by="Bo")
    session.add(result("a", "Sent."))
    assert [(call.status, call.decided_by) for call in store.calls()] == [("completed", "Bo")]


def test_of_rivals_one_decides_and_one_runs_the_call(store, session, location, mail, threads):
    key, start = ask_to_send(session, mail), threading.Barrier(4)
    session.fork("fork")

    def decide(number):
        with counterfoil.open(location) as own:
            start.wait(60)
            try:
                outcome = own.approve(key, granted=True, by=f"person {number}").decided_by
            except CounterfoilError as error:
                outcome = error
            start.wait(60)
            return outcome, own.session(("test", "fork")[number % 2]).call("send", mail, TO_ANN, id="a")

    outcomes, results = zip(*threads.map(decide, range(4)), strict=True)
    [winner] = [each for each in outcomes if isinstance(each, str)]
    refusals = [each for each in outcomes if each != winner]
    assert all(each.code == "already_decided" and f"approved by {winner}" in str(each) for each in refusals)
    assert mail.sent == ["ann"] and {each.value for each in results} == {"sent to ann"}

    assert code_of(store.approve, key, granted=False) == "already_decided"
    denial, *grants = store.audit.entries(limit=5)
    assert (denial.action, denial.outcome) == ("deny", "already_decided")
    [entry] = [each for each in grants if each.outcome == "ok"]
    assert (entry.action, entry.id, entry.who) == ("approve", key, f"{winner} via {store.caller.name}")


def test_only_an_owner_of_its_tenant_decides_and_only_a_call_that_waits(store, session, location, mail):
    key = ask_to_send(session, mail)
    viewer = store.authenticate(store.tokens.create("viewer").secret)
    for granted in (True, False):
        assert {code_of(each.approve, key, granted=granted) for each in (store.as_agent(), viewer)} == {
            "denied"
        }
    with counterfoil.open(location, tenant="other") as other:
        assert code_of(other.approve, key) == "not_found"
    for bad in ({"granted": "false"}, {"granted": None}, {"by": " "}, {"by": 7}, {"note": "x" * 10_001}):
        assert code_of(store.approve, key, **bad) == "invalid_input"
    assert {code_of(store.approve, name) for name in ("a", None, "call-" + "0" * 20)} == {"not_found"}
    assert code_of(store.approve, session.call("look", str).key) == "not_awaiting_approval"
    assert code_of(store.resolve, key, happened=False) == "not_unknown"
    assert code_of(ToolPolicy, approval="no") == "bad_policy"
    assert [call.key for call in store.calls(status="awaiting_approval")] == [key]


def test_a_grant_covers_its_own_arguments_and_key_alone(store, mail):
    session = store.session("s", policy=Policy(tools={"send": {"approval": True, "identity": "to"}}))
    small, large = TO_ANN | {"sum": 1}, TO_ANN | {"sum": 1_000}
    key = session.call("send", mail, small).key
    assert session.call("send", mail, small).key == key
    store.approve(key)

    others = [session.call("send", mail, large), session.call("send", mail, small, key="another")]
    assert all(each.status == "awaiting_approval" and each.key != key for each in others)
    assert code_of(session.call, "send", mail, large, id=key) == "identity_mismatch"
    assert mail.sent == []

    assert session.call("send", mail, small).key == key  # whatever else waits
    assert mail.sent == ["ann"]


def test_a_call_whose_arguments_are_rewritten_after_the_grant_is_denied(store, session):
    session.add(asks(("a", "send", TO_ANN)))
    key = session.begin("send", TO_ANN, id="a", rewritten={"to": "bo"}).key
    assert store.approve(key).arguments == {"to": "bo"}
    assert session.begin("send", TO_ANN, id="a", rewritten={"to": "cy"}).result.code == "arguments_changed"
    assert [(call.status, call.arguments) for call in store.calls()] == [("denied", {"to": "bo"})]


def test_a_once_tool_gets_no_second_approval_for_the_same_thing(store, mail):
    policy = Policy(tools={"send": {"approval": True, "identity": "to", "once": True}})
    session = store.session("s", policy=policy)
    store.approve(key := session.call("send", mail, TO_ANN).key)
    assert session.call("send", mail, TO_ANN | {"sum": 2}).key == key
    assert mail.sent == [] and len(store.calls()) == 1


def test_a_caller_with_no_messages_hears_of_a_denial_once(store, session, mail):
    key = session.call("send", mail, TO_ANN, id="1").key
    store.approve(key, granted=False, note="No.")
    assert [call.key for call in store.calls(status="denied")] == [key]
    told, anew = (session.call("send", mail, TO_ANN, id=id) for id in "23")
    assert (told.key, told.code, anew.status) == (key, "denied", "awaiting_approval")
    assert [call.key for call in store.calls(status="denied")] == [key] and not store.check().problems


def test_a_call_that_began_before_the_policy_asks_before_it_goes_on(store, mail):
    mail.then = TimeoutError()
    key = store.session("s").call("send", mail, TO_ANN, id="a").key
    store.resolve(key, happened=False)
    session = store.session("s", policy=POLICY)
    assert session.call("send", mail, TO_ANN, id="a").status == "awaiting_approval"
    store.approve(key)
    assert session.call("send", mail, TO_ANN, id="a").status == "completed"


@pytest.mark.parametrize("is_postponed", [False, True])
def test_a_model_cannot_settle_its_way_to_a_second_run(store, mail, is_postponed):
    session = store.session("s", policy=Policy(tools={"*": {"approval": True}}, resolve_call=True))
    key = ask_to_send(session, mail)
    if is_postponed:
        any_news(session, mail)
    store.approve(key)
    mail.then = TimeoutError()
    session.run_pending({"send": mail})
    told = session.view()[-1]["content"]
    assert "is unknown" in told and "resolve_call" not in told

    session.add(asks(("b", "resolve_call", {"call": key, "happened": False}), ("c", "send", TO_ANN)))
    claim, retry = session.run_pending({"send": mail})
    assert (claim.status, retry.code, mail.sent) == ("failed", "held_back", ["ann"])

    session.view()
    store.resolve(key, happened=True)
    assert "It is now completed" in session.view()[-1]["content"]


def test_a_repeatable_call_that_times_out_after_its_wait_is_left_to_the_model(store, mail):
    session = store.session("s", policy=Policy(tools={"send": {"approval": True, "effect": "idempotent"}}))
    key = ask_to_send(session, mail)
    any_news(session, mail)
    store.approve(key)
    mail.then = TimeoutError()
    session.run_pending({"send": mail})
    assert session.pending() == [] and "safe to call it again" in session.view()[-1]["content"]

    session.add(asks(("b", "send", TO_ANN)))
    assert [(each.key, each.status) for each in session.run_pending({"send": mail})] == [(key, "completed")]


def test_the_program_can_withdraw_a_call_that_waits(store, session, mail):
    key = ask_to_send(session, mail)
    any_news(session, mail)
    session.deny("a", "The customer has cancelled.")
    assert code_of(store.approve, key) == "not_awaiting_approval"
    assert session.view()[-1]["content"].endswith("The customer has cancelled.")


@pytest.mark.parametrize("user_writes", [False, True])
def test_a_sub_agents_approval_pauses_its_parent_and_outlasts_the_parents_talk(
    store, session, mail, user_writes
):
    def delegate():
        child = session.child("clerk")
        child.add(user("Write to Ann."), asks(("x", "send", TO_ANN)), key="task")
        child.run_pending({"send": mail})
        return results_in(child.view())[0]

    session.add(user("Have it sent."), asks(("a", "delegate", {})))
    [call] = raised_by(session.run_pending, {"delegate": delegate}).calls
    assert raised_by(session.view).calls == [call]
    if user_writes:
        any_news(session, mail)
    assert [info.name for info in store.unfinished()] == ["test"]

    store.approve(call.key)
    session.run_pending({"delegate": delegate})
    assert session.view()[-1]["content"].endswith("sent to ann") and mail.sent == ["ann"]


def test_to_withdraw_a_call_withdraws_what_its_sub_agent_waits_for(store, session, mail):
    def delegate():
        ask_to_send(child := session.child("clerk"), mail)
        child.view()

    session.add(user("Have it sent."), asks(("a", "delegate", {})))
    [call] = raised_by(session.run_pending, {"delegate": delegate}).calls
    session.deny("a", "The customer has cancelled.")
    assert store.calls(waits=True) == [] and code_of(store.approve, call.key) == "not_awaiting_approval"


@pytest.mark.parametrize(("named", "called"), [("send", "mail.send"), ("mail.*", "send")])
def test_a_namespace_is_no_way_round_an_approval(store, mail, named, called):
    session = store.session("s", format="openai-responses", policy=Policy(tools={named: {"approval": True}}))
    item = {"type": "function_call", "call_id": "a", "name": "send", "arguments": '{"to": "ann"}'}
    session.add(item | {"namespace": "mail"})
    store.approve(session.call(called, mail, TO_ANN, id="a").key)
    assert mail.sent == [] and session.call(called, mail, TO_ANN, id="a").value == "sent to ann"


def test_a_pattern_passes_over_the_built_in_recall_alone(store):
    session = store.session("s", policy=Policy(tools={"*": {"approval": True}}))
    assert session.call("recall", str).status == "completed"
    assert session.begin("recall", {"product": 7}, declared={}).result.status == "awaiting_approval"


def test_a_file_tool_waits_too(store, tmp_path):
    session = store.session("s", policy=Policy(tools={"write_file": {"approval": True}}))
    (root := tmp_path / "repo").mkdir()
    assert "approve its own" in str(raised_by(session.workspace, {"/repo": root}, allow_commands=True))
    files, write = session.workspace({"/repo": root}), ("write_file", {"path": "new", "content": "text"})
    assert files.call(*write).status == "awaiting_approval" and not any(root.iterdir())
    store.approve(store.calls()[0].key)
    assert files.call(*write).status == "completed" and (root / "new").read_text() == "text"


def test_no_fork_snapshot_or_deletion_brings_a_used_grant_back(store, session, location, mail, tmp_path):
    key, file = ask_to_send(session, mail), tmp_path / "snapshot"
    undecided = session.position
    store.approve(key)
    session.snapshot(file)
    early = session.fork("early", at=undecided)
    assert code_of(store.approve, key, granted=False) == "already_decided"

    early.run_pending({"send": mail})
    session.run_pending({"send": mail})
    store.delete("test", "early", wipe=False)
    assert store.restore(file).run_pending({"send": mail})[0].replayed

    with counterfoil.open(location, tenant="elsewhere") as other:
        assert other.restore(file).run_pending({"send": mail})[0].status == "awaiting_approval"
        assert other.approve(key, granted=False, by="Cy").decided_by == "Cy"
    assert mail.sent == ["ann"] and not store.check(all_tenants=True).problems


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_waiting_call_goes_with_its_session_and_its_key_stays_spent(store, session, mail, is_granted):
    key = session.call("send", mail, TO_ANN, key="k").key
    if is_granted:
        store.approve(key)
    assert store.delete("test", dry_run=True).withdrawn == store.delete("test", wipe=False).withdrawn == [key]
    assert store.calls(status="awaiting_approval") == store.calls(status="approved") == []
    assert code_of(store.approve, key) == "not_awaiting_approval"
    assert store.session("new").call("send", mail, TO_ANN, key="k").code == "deleted"


@pytest.mark.parametrize("is_postponed", [False, True])
def test_a_call_whose_arguments_were_scrubbed_never_runs(store, session, mail, is_postponed):
    session.add(asks(*((id, "send", {"to": f"hunter2-secret {id}"}) for id in "ab")))
    granted, waiting = session.run_pending({"send": mail})
    if is_postponed:
        any_news(session, mail)
    store.approve(granted.key, note="hunter2-secret is hers")
    store.scrub("hunter2-secret")
    assert code_of(store.approve, waiting.key) == "scrubbed"
    session.run_pending({"send": mail})
    [call] = store.calls(status="denied")
    assert (call.key, call.note, mail.sent) == (granted.key, "[counterfoil:scrubbed] is hers", [])


def test_the_async_twins_wait_and_decide_alike(store, session, mail):
    async def run():
        twin, its = aio.Store(store), aio.Session(session)
        await its.add(user("Write to Ann."), asks(("a", "send", TO_ANN)))
        [waiting] = await its.run_pending({"send": mail})
        with pytest.raises(Suspend):
            await its.view()
        assert [info.name for info in await twin.unfinished()] == ["test"]
        await twin.approve(waiting.key)
        return await its.run_pending({"send": mail})

    assert [each.value for each in asyncio.run(run())] == ["sent to ann"]


@pytest.mark.sqlite
def test_a_kill_at_any_step_loses_no_decision_and_repeats_no_effect(tmp_path):
    def serve(store, send, note):
        session = store.session("s", policy=POLICY)
        session.add(user("Write to Ann."), asks(("a", "send", TO_ANN)), user("Any news?"), key="start")
        session.run_pending({"send": send})
        session.view()
        session.add(says("Not yet."), key="reply")
        for call in store.calls(status="awaiting_approval"):
            store.approve(call.key)
            note("approved")
        session.run_pending({"send": send})
        return session.view()

    def workload(root, note):
        with counterfoil.open(crashes.store_of(root)) as store:
            serve(store, lambda to: note("sent"), note)

    def prepare(root):
        counterfoil.open(crashes.store_of(root)).close()

    for crash in crashes.crashes(tmp_path, workload, prepare=prepare):
        with counterfoil.open(crash.location) as store:
            notes = list(crash.notes)
            view = serve(store, lambda to, notes=notes: notes.append("sent"), notes.append)
            [call] = store.calls()
        assert call.approved and notes.count("approved") <= 1
        assert notes.count("sent") == 1 or (call.status == "unknown" and "sent" not in notes)
        assert sum("which was waiting" in str(message) for message in view) == 1
