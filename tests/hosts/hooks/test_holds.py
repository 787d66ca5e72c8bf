import os
import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import counterfoil
from counterfoil.calls import hosted
from counterfoil.ledger.events import Outcome, Output
from tests.support.played import PLAYED

pytestmark = [pytest.mark.sqlite, pytest.mark.postgresql]

APPEND = "echo once >> effects; sleep 987"
with_log = pytest.mark.parametrize("host", ["claude-code", "codex", "gemini"], indirect=True)
with_agents = pytest.mark.parametrize("host", ["claude-code", "codex", "opencode"], indirect=True)
claude_code = pytest.mark.parametrize("host", ["claude-code"], indirect=True)
codex = pytest.mark.parametrize("host", ["codex"], indirect=True)


def claim(host, text, happened):
    ref = re.search(r"call-[a-z0-9]{20}", text)[0]
    host.store.session(host.conversation).resolve(ref, happened=happened, claim=True)


def test_a_call_is_running_while_its_host_lives_and_unknown_once_it_is_killed(host):
    host.shell(APPEND)
    assert host.statuses() == ["running"]
    with pytest.raises(counterfoil.CounterfoilError, match="still running"):
        host.store.delete(host.conversation)
    host.kill()
    assert host.statuses() == ["unknown"]


@claude_code
def test_another_process_under_the_hosts_id_is_not_taken_for_it(host):
    now = hosted.process_of(host.process.pid)
    assert hosted.is_alive(now)
    for earlier in ({"started": now.started - 1}, {"boot": "another"}):
        assert not hosted.is_alive(msgspec.structs.replace(now, **earlier))


def test_a_command_that_was_cut_off_is_refused_once_and_then_runs_as_the_models_claim(host):
    host.shell(APPEND, description="Append")
    assert APPEND in host.resume()

    assert host.shell("echo other").refusal is None
    assert "outcome is unknown" in host.shell(APPEND, description="Append again").refusal
    host.finish(host.shell(APPEND))

    assert [call.status for call in host.store.calls(where={"command": APPEND})] == [
        "not_run",
        "denied",
        "completed",
    ]
    assert [event["by"] for event in host.events("settled")] == ["model"]
    assert host.shell(APPEND).refusal is None


def test_a_command_is_held_even_if_no_hook_saw_the_resume(host):
    host.shell(APPEND)
    host.kill()
    host.new_process()
    assert host.shell(APPEND).refusal


@pytest.mark.parametrize("wrapper", ["{}", "true && eval {quoted} < /dev/null && true"])
@claude_code
def test_a_command_that_outlives_its_host_is_running_until_it_ends(host, wrapper):
    command = f"echo 'a b' > started; sleep 9{host.process.pid}"
    host.shell(command)
    text = wrapper.format(command, quoted=shlex.quote(command))
    survivor = host.spawn("bash", "-c", text, start_new_session=True)
    try:
        briefing = host.resume()
        assert host.statuses() == ["running"]
        assert f"as process {survivor.pid}" in briefing
        assert f"still running, as process {survivor.pid}" in host.shell(command).refusal
    finally:
        os.killpg(survivor.pid, signal.SIGKILL)
        survivor.wait()
    assert host.statuses() == ["unknown", "denied"]
    assert "cut off" in host.prompt()


def test_a_mail_that_was_cut_off_is_held_until_the_model_settles_it_with_a_tool_that_it_has(host):
    host.mail()
    host.resume()

    refusals = [host.mail().refusal for _ in range(3)]
    assert all(host.host.mcp_tool_name("counterfoil", "resolve_call") in refusal for refusal in refusals)
    assert host.mail("other@b").refusal is None
    claim(host, refusals[0], happened=False)
    assert host.mail().refusal is None


def test_a_mail_that_the_owner_confirms_is_reported_and_not_sent_again_unawares(host):
    host.mail()
    host.resume()
    host.store.resolve(host.store.calls()[0].key, happened=True, result="Sent as 17.")

    assert "Sent as 17." in host.prompt()
    assert "Sent as 17." in host.mail().refusal
    assert host.mail().refusal is None


def test_a_mail_is_held_in_a_new_conversation_of_the_project_and_a_command_is_not(host, tmp_path):
    host.mail()
    host.shell(APPEND)
    host.conversation = "new"
    assert host.resume() == ""

    assert host.shell(APPEND).refusal is None
    claim(host, host.mail().refusal, happened=False)
    assert host.mail().refusal is None
    (tmp_path / "elsewhere").mkdir()
    host.kill()
    with PLAYED[host.name](host.store, tmp_path / "elsewhere") as other:
        assert other.mail().refusal is None


@with_agents
def test_a_mail_that_the_person_stopped_is_refused_once_in_a_new_conversation_too(host):
    host.interrupt(host.mail())
    host.conversation = "cleared"
    assert "stopped by the user" in host.mail().refusal
    assert host.mail().refusal is None


@with_agents
def test_a_call_that_ran_because_its_refusal_came_too_late_is_recorded_as_completed(host):
    host.mail()
    host.resume()
    use = host.mail()
    assert use.refusal
    host.after(use, "Sent as 18.")
    assert host.statuses() == ["unknown", "completed"]
    assert "Sent as 18." in host.store.session(host.conversation).recall(search="Sent as")
    assert host.store.check().problems == []


def test_a_mail_that_timed_out_is_held_and_one_that_was_turned_down_is_not(host):
    host.fail(host.mail("nobody"), "nobody is not an address.")
    host.fail(host.mail(), "MCP error -32001: Request timed out")

    assert host.mail("nobody").refusal is None
    assert "held back" in host.mail().refusal
    assert host.statuses()[:2] == ["failed", "unknown"]


def test_a_call_that_the_person_stopped_is_refused_once_and_does_not_wait_for_the_owner(host):
    ask = (lambda: host.shell(APPEND)) if host.name == "gemini" else host.mail
    host.interrupt(ask())

    assert "stopped by the user" in ask().refusal
    assert ask().refusal is None
    assert host.store.calls(status="unknown") == []


@claude_code
def test_a_result_that_comes_after_an_interrupt_counts(host):
    use = host.mail()
    host.interrupt(use)
    host.finish(use, "Sent.")
    assert host.statuses() == ["completed"]
    assert host.prompt() == ""


def test_calls_that_are_repeated_on_purpose_or_at_once_all_run(host):
    for ask in (host.mail, lambda: host.shell("make")):
        host.finish(ask())
        host.finish(ask())
        if host.name == "codex":
            host.open_script()
        for use in [ask(), ask()]:
            host.finish(use)
        if host.name == "codex":
            host.close_script()
    host.stop()

    assert host.resume() == ""
    assert host.mail().refusal is None
    assert host.statuses() == ["completed"] * 8 + ["running"]


def test_a_read_that_was_cut_off_holds_nothing_and_is_not_mentioned(host):
    host.shell("cat notes.txt")
    assert host.resume() == ""
    assert host.shell("cat notes.txt").refusal is None
    assert host.statuses()[0] == "interrupted"


@with_log
def test_a_result_that_the_model_never_got_is_given_once_in_place_of_a_second_effect(host):
    host.finish(host.mail("heard@b"), "Sent first.")
    host.finish(host.mail(), "Sent second.", is_logged=False)

    briefing = host.resume()
    assert "Sent second." in briefing
    assert "heard@b" not in briefing
    assert host.mail("heard@b").refusal is None
    assert "Sent second." in host.mail().refusal
    assert host.mail().refusal is None


@with_log
def test_a_call_whose_hook_was_lost_is_settled_from_the_log(host):
    use = host.mail()
    if host.name == "codex":
        host.log_item(use, "Sent.")
    host.log_result(use, "Sent.")

    assert host.resume() == ""
    assert host.statuses() == ["completed"]


@codex
def test_a_script_that_threw_is_told_once_of_all_that_it_had_done(host):
    host.open_script()
    host.finish(host.mail("a@b"), "Sent to a@b.")
    host.finish(host.mail("c@d"), "Sent to c@d.")
    host.close_script("TypeError: x is not a function")
    host.stop()

    refusal = host.mail("a@b").refusal
    assert "Sent to a@b." in refusal
    assert "c@d" in refusal
    assert [host.mail(to).refusal for to in ("a@b", "c@d")] == [None, None]


@codex
def test_a_denied_command_and_a_failed_patch_are_not_unknown_after_a_kill(host):
    host.shell("touch forbidden")
    host.close_script('exec_command failed: CreateProcess { message: "Rejected" }')
    host.begin("apply_patch", host.edit_arguments("a.txt"))
    host.close_script("apply_patch verification failed: Failed to find expected lines")

    assert host.resume() == ""
    assert host.statuses() == ["denied", "failed"]


@claude_code
def test_a_mail_in_the_background_is_not_sent_again_while_it_runs(host):
    use = host.mail()
    host.after(use, 'MCP tool "mail/send" is still running, and was moved to the background as task k7.')
    host.stop()

    assert "still running" in host.mail().refusal
    done = "<task-notification><task-id>k7</task-id><status>completed</status></task-notification>"
    assert host.hook("UserPromptSubmit", prompt=done) == {}
    assert host.statuses() == ["completed", "denied"]


@with_agents
def test_what_was_cut_off_in_a_sub_agent_is_told_to_its_parent_and_held_for_its_successor(host):
    host.prompt()
    host.shell(APPEND, agent="first")
    host.mail(agent="first")

    briefing = host.resume()
    assert APPEND in briefing
    assert host.shell(APPEND, agent="second").refusal
    assert host.mail(agent="second").refusal
    claim(host, briefing, happened=False)
    assert host.mail(agent="second").refusal is None


@with_agents
def test_a_turns_end_leaves_a_sub_agents_call_running(host):
    host.prompt()
    host.shell(APPEND, agent="helper")
    host.stop()
    assert host.statuses() == ["running"]


@claude_code
def test_of_many_hooks_at_once_for_a_held_mail_none_gets_through(host):
    host.mail()
    host.resume()
    with ThreadPoolExecutor(4) as pool:
        assert all(use.refusal for use in pool.map(lambda _: host.mail(), range(8)))


@pytest.mark.parametrize("host", ["opencode"], indirect=True)
def test_an_id_that_a_provider_reuses_names_a_new_call(host):
    for command in ("make", "make", "make test"):
        host.finish(host.begin("bash", {"command": command}, id="call_0"))
    assert host.statuses() == ["completed"] * 3


@codex
def test_a_command_that_a_script_left_running_ends_when_the_log_says_so(host):
    use = host.shell("make all")
    host.close_script()
    host.finish(host.shell("ls"))
    host.stop()
    assert host.statuses() == ["running", "completed"]

    host.log_item(use, "Error 2", "failed")
    assert host.prompt() == ""
    assert host.statuses() == ["failed", "completed"]


@claude_code
def test_a_denied_command_is_not_unknown_though_the_host_is_killed_in_the_same_turn(host):
    denial = "Permission to use Bash with command touch forbidden has been denied."
    host.log_result(host.shell("touch forbidden"), denial, is_error=True)
    assert host.resume() == ""
    assert host.statuses() == ["denied"]


@with_log
def test_a_result_does_not_count_as_delivered_because_a_prompt_or_a_compaction_came_meanwhile(host):
    host.finish(host.mail(), "Sent.", is_logged=False)
    host.prompt()
    host.start("compact")
    host.resume()
    assert "Sent." in host.mail().refusal


@claude_code
def test_a_mail_that_went_out_just_before_an_interrupt_is_not_sent_again(host):
    use = host.mail()
    host.finish(use, "Sent.", is_logged=False)
    host.interrupt(use)
    host.write_log({"type": "call-started", "toolUseId": use.id, "name": use.tool, "input": use.arguments})
    host.log_result(use, "[Request interrupted by user for tool use]", is_error=True)
    host.prompt()
    assert "Sent." in host.mail().refusal


@with_agents
def test_a_call_that_wrap_answered_from_the_record_is_not_listed_as_a_second_effect(host):
    use = host.mail()
    [call] = host.store.calls()
    with host.store.session(host.conversation)._journal.write() as writer:
        writer.append(Outcome(ref=call.key, status="denied", output=Output(text="Not run.", code="replayed")))
    host.finish(use, "[Replayed] Sent.")
    assert host.statuses() == ["denied"]
