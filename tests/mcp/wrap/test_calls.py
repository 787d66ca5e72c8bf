"""No effect is repeated blindly."""

import pytest

from tests.support.cli import cli
from tests.support.mcp import eventually, outcome, text_of

KEY = {"counterfoil/key": "invoice-7"}
ANN = {"to": "ann"}
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def statuses(store):
    return [call.status for call in store.calls()]


def is_replay(result, of="done"):
    return outcome(result)["data"].get("replayed") and of in text_of(result) and "ago" in text_of(result)


def cut_off(gateway, *flags, arguments=ANN, tool="send", **options):
    wrap = gateway(*flags, **options)
    wrap.start(tool, arguments)
    wrap.client.kill()


def test_the_intent_is_recorded_before_the_server_hears_and_the_outcome_before_the_client(gateway, store):
    wrap = gateway()
    request = wrap.start("send", ANN)
    assert [(call.tool, call.arguments, call.status) for call in store.calls()] == [("send", ANN, "running")]
    wrap.finish(request)
    assert statuses(store) == ["completed"]


def test_a_repeat_runs_however_quickly_it_follows_the_reply(gateway):
    wrap = gateway()
    for number in range(200):
        assert text_of(wrap.run("send", ANN, result=str(number))) == str(number)


def test_a_kill_just_after_a_reply_does_not_turn_the_next_identical_call_into_a_replay(gateway):
    wrap = gateway()
    wrap.run("send", ANN)
    wrap.assert_nothing_is_on_its_way()
    wrap.client.kill()
    gateway().run("send", ANN)


@pytest.mark.parametrize("name", ["claudecode/toolUseId", "callId"])
def test_a_hosts_call_id_replays_and_a_new_one_does_not_lift_a_hold(gateway, name):
    wrap = gateway()
    wrap.run("send", ANN, {name: "a"})
    assert is_replay(wrap.answered_here("send", ANN, {name: "a"}))
    wrap.start("send", ANN, {name: "b"})
    wrap.client.kill()
    assert outcome(gateway().answered_here("send", ANN, {name: "c"}))["status"] == "unknown"


def test_a_session_is_named_by_the_request_then_the_flag_then_the_host(gateway, store):
    env = {"CLAUDE_CODE_SESSION_ID": "claude"}
    flagged, plain = gateway("--session", "flag", env=env), gateway(env=env)
    flagged.run("send", {"in": "own"}, {"counterfoil/session": "own", "threadId": "codex"})
    flagged.run("send", {"in": "flag"}, {"threadId": "codex"})
    plain.run("send", {"in": "codex"}, {"threadId": "codex"})
    plain.run("send", {"in": "claude"})
    assert [call.session for call in store.calls()] == [call.arguments["in"] for call in store.calls()]


def test_a_key_counts_within_its_server(gateway):
    gateway("--server", "staging").run("send", ANN, KEY)
    gateway("--server", "production").run("send", ANN, KEY)
    assert is_replay(gateway("--server", "staging").answered_here("send", ANN, KEY))


def test_a_replayed_stub_keeps_its_handle_and_its_bound(gateway):
    wrap = gateway()
    first = wrap.run("send", ANN, KEY, result="a line of text\n" * 50_000)
    again = wrap.answered_here("send", ANN, KEY)
    assert outcome(again)["data"] == outcome(first)["data"] | {"replayed": True}
    assert len(text_of(again)) <= 4_000


def test_a_failed_write_replays_and_a_failed_read_runs_again(gateway):
    wrap = gateway()
    failure = {"content": [{"type": "text", "text": "No such box."}], "isError": True}
    wrap.run("send", ANN, KEY, result=failure)
    again = wrap.answered_here("send", ANN, KEY)
    assert is_replay(again, "No such box.")
    assert (again["isError"], outcome(again)["status"]) == (True, "failed")
    wrap.run("look", ANN, KEY, result=failure)
    wrap.run("look", ANN, KEY)


def test_a_protocol_error_passes_unchanged_and_is_replayed_as_one(gateway, store):
    wrap = gateway()
    error = {"code": -32602, "message": "Bad address.", "data": {"field": "to"}}
    wrap.server.reply(wrap.start("send", ANN, KEY), error=error)
    assert wrap.client.receive()["error"] == error
    assert statuses(store) == ["failed"]
    wrap.client.ask("send", ANN, KEY)
    again = wrap.client.receive()["error"]
    assert again["code"] == -32602
    assert "Bad address." in again["message"]
    assert "Replayed" in again["message"]


def test_a_model_that_sees_only_structured_content_is_told_of_a_replay(gateway):
    wrap, result = gateway("--once", "send"), {"content": [], "structuredContent": {"id": 7}}
    wrap.run("send", ANN, KEY, result=result)
    assert wrap.answered_here("send", ANN, KEY)["structuredContent"] == {"id": 7}
    again = wrap.answered_here("send", ANN)["structuredContent"]
    assert "Replayed" in again.pop("counterfoil/notice")
    assert again == {"id": 7}


def test_a_finished_call_keeps_its_result_when_the_kill_comes_during_the_next(gateway):
    wrap = gateway()
    first = wrap.start("send", ANN, KEY)
    wrap.start("send", {"to": "bob"})
    wrap.finish(first)
    wrap.client.kill()
    resumed = gateway()
    assert is_replay(resumed.answered_here("send", ANN, KEY))
    assert outcome(resumed.answered_here("send", {"to": "bob"}))["status"] == "unknown"


def test_a_second_gateway_waits_for_the_result_of_a_running_call(gateway):
    first, second = gateway(), gateway()
    request = first.start("send", ANN, KEY)
    asked = second.client.ask("send", ANN, KEY)
    second.assert_nothing_is_on_its_way()
    first.finish(request)
    assert is_replay(second.client.result(asked))


def test_a_send_that_is_cancelled_and_then_succeeds_gives_the_retry_its_late_result_once(gateway, store):
    wrap = gateway("--set-limit", "late_reply_seconds=300")
    request = wrap.start("send", ANN, {"callId": "a"})
    wrap.cancel(request)
    eventually(lambda: statuses(store) == ["unknown"])
    retry = wrap.client.ask("send", ANN, {"callId": "b"})
    wrap.assert_nothing_is_on_its_way()
    wrap.server.reply(request, {"content": [{"type": "text", "text": "done"}]})
    answers = {answer["id"]: answer["result"] for answer in (wrap.client.receive(), wrap.client.receive())}
    assert is_replay(answers[retry])
    wrap.run("send", ANN, {"callId": "c"})


def test_a_cancelled_send_that_the_server_never_answers_is_held_and_a_late_result_still_counts(gateway):
    wrap = gateway("--set-limit", "late_reply_seconds=0.1")
    request = wrap.start("send", ANN)
    wrap.cancel(request)
    assert outcome(wrap.answered_here("send", ANN))["status"] == "unknown"
    wrap.finish(request)
    assert is_replay(wrap.answered_here("send", ANN))


def test_an_error_in_answer_to_a_cancellation_leaves_the_outcome_unknown(gateway, store):
    wrap = gateway()
    request = wrap.start("send", ANN)
    wrap.cancel(request)
    wrap.server.reply(request, error={"code": 0, "message": "Request cancelled"})
    wrap.client.receive()
    assert outcome(wrap.answered_here("send", ANN))["status"] == "unknown"


def test_a_cancelled_read_runs_again_at_once(gateway):
    wrap = gateway()
    wrap.cancel(wrap.start("look", ANN, KEY))
    wrap.run("look", ANN, KEY)


def test_a_result_that_could_not_be_flushed_goes_to_the_next_identical_call_once(gateway, store):
    wrap = gateway()
    request = wrap.start("send", ANN)
    wrap.client.process.stdout.close()
    wrap.server.reply(request, {"content": [{"type": "text", "text": "done"}]})
    eventually(lambda: statuses(store) == ["completed"])
    wrap.client.kill()
    resumed = gateway()
    assert is_replay(resumed.answered_here("send", ANN))
    resumed.run("send", ANN)


@pytest.mark.parametrize("tool", ["look", "put"])
def test_a_repeatable_call_that_was_cut_off_runs_again(gateway, tool):
    cut_off(gateway, tool=tool)
    gateway().run(tool, ANN)


def test_a_hold_does_not_reach_another_server_or_directory(gateway, tmp_path):
    cut_off(gateway)
    gateway("--server", "other").run("send", ANN)
    gateway(cwd=tmp_path).run("send", ANN)


def test_a_reworded_call_is_held_back_if_its_identity_is_the_same(gateway):
    flags = "--identity", "send=to,subject"
    cut_off(gateway, *flags, arguments={"to": "ann", "subject": "Hi", "body": "Hello."})
    wrap = gateway(*flags)
    held = wrap.answered_here("send", {"to": "ann", "subject": "Hi", "body": "Good day."})
    assert outcome(held)["status"] == "unknown"
    wrap.run("send", {"to": "ann", "subject": "Bye", "body": "Hello."})


def test_once_replays_an_identical_call_with_no_key_until_the_window_ends(gateway):
    wrap = gateway("--once", "send")
    wrap.run("send", ANN)
    assert is_replay(wrap.answered_here("send", ANN))
    assert is_replay(gateway("--once", "send").answered_here("send", ANN))
    wrap.run("send", {"to": "bob"})
    gateway("--once", "send", "--set-limit", "retry_window_seconds=0").run("send", ANN)


def test_a_model_cannot_settle_a_once_call_or_one_that_it_was_not_told_of(gateway, store):
    cut_off(gateway, "--once", "send")
    cut_off(gateway, arguments={"to": "bob"})
    wrap = gateway("--once", "send")
    wrap.answered_here("send", ANN)
    for call in store.calls(status="unknown"):
        assert wrap.answered_here("resolve_call", {"call": call.key, "happened": False})["isError"]
    assert len(store.calls(status="unknown")) == 2


@pytest.mark.parametrize(
    "arguments", [{}, {"call": 1, "happened": True}, {"call": "call-a", "happened": "no"}]
)
def test_resolve_call_refuses_to_guess(gateway, arguments):
    assert outcome(gateway().answered_here("resolve_call", arguments))["status"] == "invalid_input"


@pytest.mark.parametrize("identity", [{}, KEY, {"callId": "a"}])
def test_input_required_continues_one_call(gateway, store, identity):
    wrap = gateway("--once", "send")
    question = {"resultType": "input_required", "requestState": "s1"}
    assert wrap.run("send", ANN, MODERN | identity, result=question) == question
    assert statuses(store) == ["suspended"]
    wrap.run("send", ANN, MODERN | identity, requestState="s1", result=question | {"requestState": "s2"})
    wrap.run("send", ANN, MODERN | identity, requestState="s2", inputResponses={})
    assert statuses(store) == ["completed"]


def test_a_payment_replays_when_a_run_pauses_for_a_question_and_resumes(gateway):
    wrap = gateway()
    wrap.run("send", ANN, KEY)
    wrap.run("put", meta=MODERN, result={"resultType": "input_required", "requestState": "s"})
    wrap.client.kill()
    resumed = gateway()
    assert is_replay(resumed.answered_here("send", ANN, KEY))
    resumed.run("put", meta=MODERN, requestState="s")


def test_a_call_that_must_first_send_the_user_to_a_url_runs_when_retried_with_its_key(gateway):
    wrap = gateway()
    wrap.server.reply(wrap.start("send", ANN, KEY), error={"code": -32042, "message": "Sign in."})
    assert wrap.client.receive()["error"]["code"] == -32042
    wrap.run("send", ANN, KEY)


def test_what_the_gateway_makes_fits_the_revision_of_each_request(gateway):
    wrap = gateway(tools=None)
    stamp = {"io.modelcontextprotocol/serverInfo": {"name": "mail", "version": "1"}}
    wrap.client.ask("send", ANN, MODERN | KEY | {"progressToken": 1})
    listing = wrap.server.receive("tools/list")
    assert listing["params"] == {"_meta": MODERN}
    wrap.server.reply(listing, {"tools": [{"name": "send"}], "_meta": stamp})
    wrap.finish(wrap.server.receive(), {"content": [], "structuredContent": [1], "resultType": "complete"})

    refused = wrap.answered_here("send", {"to": "bob"}, MODERN | KEY)
    assert refused["resultType"] == "complete"
    assert stamp.items() < refused["_meta"].items()
    older = wrap.answered_here("send", ANN, KEY)
    assert "resultType" not in older
    assert older["structuredContent"] == {"result": [1]}


def test_a_session_that_is_deleted_under_a_gateway_starts_anew(gateway, location, store):
    wrap = gateway("--session", "run")
    wrap.run("send", ANN)
    store.delete("run")
    wrap.run("send", {"to": "bob"})
    assert [call.arguments for call in store.calls()] == [{"to": "bob"}]


@pytest.mark.postgresql
def test_gateways_on_postgresql_share_keys_stubs_and_holds(gateway, location):
    first, second = gateway(), gateway()
    request = first.start("send", ANN, KEY)
    asked = second.client.ask("send", ANN, KEY)
    handle = outcome(first.finish(request, "a line\n" * 300_000 + "the end"))["data"]["handle"]
    assert is_replay(second.client.result(asked), handle)
    first.start("send", {"to": "bob"})
    first.client.kill()
    assert "the end" in text_of(second.answered_here("recall", {"handle": handle, "search": "end"}))
    held = outcome(second.answered_here("send", {"to": "bob"}))
    assert held["status"] == "unknown"
    second.answered_here("resolve_call", {"call": held["data"]["call"], "happened": False})
    second.run("send", {"to": "bob"})
    cli("check", store=location)
