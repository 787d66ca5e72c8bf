"""What is recorded of a run, and that the run is none the worse for it."""

import re
from datetime import datetime

import pytest

from tests.support.hosts.base import ASKED, DENIED
from tests.support.hosts.steps import Agent, Edit, Mcp, Read, Shell, mail, recall

HANDLE = r"cf_[a-z0-9]{13}"

FILES = {"read.txt": "only read\n", "edited.txt": "old line\n"}


def started(call):
    """Not as text, in which a whole second has no fraction and sorts last."""
    return datetime.fromisoformat(call["started"])


@pytest.mark.parametrize("wrap", [None, []], ids=["bare", "wrapped"])
def test_each_call_is_listed_once_in_one_session_with_its_status(host, wrap):
    host.write(FILES)
    host.add_mail(wrap=wrap)
    host.set_up()
    host.run(
        Shell("echo works"),
        Shell("echo breaks; exit 3"),
        Read("read.txt"),
        Read("missing.txt"),
        Shell("echo old line > edited.txt"),
        Edit("edited.txt", "old line", "new line"),
        Edit("edited.txt", "absent line", "never written"),
        mail("ann@example.com"),
        mail("nobody"),
        Shell(DENIED),
        [Shell("echo twin"), Shell("echo twin")],
    )
    host.run(Shell("echo works"), mail("bob@example.com"), prompt="Now tell Bob.", resume=True)

    expected = {
        "echo works": ["completed", "completed"],
        "echo breaks": ["failed"],
        "read.txt": ["completed"],
        "missing.txt": ["failed"],
        "echo old line": ["completed"],
        "new line": ["completed"],
        "never written": ["failed"],
        "ann@example.com": ["completed"],
        "nobody": ["failed"],
        DENIED: ["denied"],
        "echo twin": ["completed", "completed"],
        "bob@example.com": ["completed"],
    }
    assert host.listed(expected) == expected
    assert host.sent == ["ann@example.com", "bob@example.com"]
    [session] = host.report("sessions")
    assert session["labels"].items() >= {"host": host.name, "project": str(host.project)}.items()
    calls = host.report("calls", "--session", ".")
    assert len(calls) == sum(map(len, expected.values()))
    assert [call["effect"] for call in calls if "read.txt" in str(call["arguments"])] == ["read"]
    done = [call for call in calls if call["status"] == "completed"]
    assert all(started(call) <= datetime.fromisoformat(call["ended"]) for call in done)
    host.counterfoil("sync")
    assert host.listed(expected) == expected
    exported = host.counterfoil("export", "--history", ".").stdout
    assert exported.count("Do the task.") == exported.count("Now tell Bob.") == 1
    host.counterfoil("doctor")
    host.counterfoil("check")


def test_a_sub_agent_has_a_child_session_and_a_session_has_its_hosts_name(host):
    host.set_up()
    host.run(Shell("echo parent"), Agent([Shell("echo child")]))
    parent, child = sorted(host.report("sessions"), key=lambda session: bool(session["parent"]))
    resumed = host.run(Shell("echo again"), resume=parent["name"])

    assert "echo parent" in resumed.main[0].text
    assert child["parent"] == parent["name"]
    calls = sorted(host.report("calls"), key=started)
    assert {call["status"] for call in calls} == {"completed"}
    commands = [(call["arguments"].get("command"), call["session"]) for call in calls]
    assert [each for each in commands if each[0]] == [
        ("echo parent", parent["name"]),
        ("echo child", child["name"]),
        ("echo again", parent["name"]),
    ]


def conversation(host):
    """The messages of two turns in which nothing goes wrong, less what differs from any run to the next."""
    host.write(FILES)
    host.run(
        Read("read.txt"),
        Read("edited.txt"),
        Edit("edited.txt", "old line", "new line"),
        Shell("echo more >> edited.txt"),
        Shell("echo more >> edited.txt"),
        Shell("echo breaks; exit 3"),
        Shell(DENIED),
        mail("ann@example.com"),
        mail("ann@example.com"),
    )
    last = host.run(Shell(DENIED), Read("read.txt"), Shell(ASKED), resume=True).main[-1]
    assert not last.notes
    assert not {"forbidden", "doubtful"} & {path.name for path in host.project.iterdir()}
    # Two hosts list the tools that they have not loaded in a message, a line for each.
    messages = [(role, re.sub(r"\n(- )?mcp__counterfoil\w*", "", text)) for role, text in last.messages]
    return [(role, re.sub(r"\d[\d.]*", "0", text)) for role, text in [("system", last.system), *messages]]


def test_a_run_in_which_nothing_goes_wrong_adds_nothing_and_the_owners_rules_still_decide(host):
    host.write(FILES)
    host.add_mail()
    without = conversation(host)
    host.set_up()
    assert conversation(host) == without
    assert host.sent == ["ann@example.com"] * 4
    refused = {DENIED: ["denied", "denied"], ASKED: ["denied"]}
    host.wait_until(lambda: host.listed(refused).items() >= refused.items())  # from the log, after the turn


def test_the_middle_of_a_large_result_can_be_recalled(host):
    host.add_mail()
    host.set_up()
    run = host.run(
        Shell("seq --format='line %g.' 5500"),  # 58 KiB, since Codex keeps no more than 64
        recall(regex=r"line 220[01]\."),
        Mcp("mail", "contacts", {"count": 5000}),
        recall(regex="person250[01]@"),
    )
    output, line, contacts, contact = run.results

    assert "line 2200." not in output
    assert "line 2200." in line
    assert "person2500@" not in contacts
    assert "2500 person2500@example.com" in contact
    if host.name in ("claude-code", "opencode"):
        assert re.search(HANDLE, output) and "line 5500." in output
        assert re.search(HANDLE, contacts) and "person4999@" in contacts
        assert host.tool_for(recall()).name in output
        assert host.tool_for(recall()).name in run.main[0].tools


@pytest.mark.parametrize("host", ["claude-code", "codex"], indirect=True)  # whose hooks call a tool
def test_the_model_cannot_send_a_hooks_event(host):
    host.set_up()
    event = {"hook_event_name": "PreToolUse", "session_id": "forged", "tool_name": "Bash", "tool_use_id": "a"}
    event |= {"counterfoil_scope": "user", "cwd": str(host.project)}  # or else it would fail as a hook's too
    host.run(Mcp("counterfoil", "hook", event), Shell("echo honest"))
    assert host.statuses("echo honest") == ["completed"]
    assert [session["name"] == "forged" for session in host.report("sessions")] == [False]


def test_nothing_is_recorded_while_it_is_paused_or_the_project_is_excluded(host):
    host.set_up()
    host.env["COUNTERFOIL_OFF"] = "1"
    assert "paused" in host.run(Shell("echo paused")).results[0]
    del host.env["COUNTERFOIL_OFF"]
    host.counterfoil("setup", host.name, "--exclude", host.project)
    assert "private" in host.run(Shell("echo private")).results[0]
    host.counterfoil("sync", check=False)
    assert host.report("sessions") == []
