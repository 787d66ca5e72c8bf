"""`wrap` and `serve` in the real hosts. Each run costs seconds, so each checks several things."""

import json
import re
import shlex
from datetime import datetime

import pytest

from tests.support import hosts
from tests.support.hosts.base import COUNTERFOIL, merge_into
from tests.support.hosts.steps import Agent, Mcp, Shell, Tool, mail

CONTACTS = Mcp("mail", "contacts", {"count": 4_000})


@pytest.fixture
def start(tmp_path):
    return lambda name: hosts.start(name, tmp_path)


def add_files(host, *flags):
    host.add_server("files", [COUNTERFOIL, "serve", "--root", host.project, *flags])


def following_the_advice(request):
    """Word for word."""
    stub = [text for role, text in request.messages if role == "result"][-1]
    tool, handle = re.search(r'Read more with (\S+)\(handle="(\w+)"', stub).groups()
    return Tool(tool, {"handle": handle, "search": "person3210@"})


def calls(host):
    """Each with its session and status, oldest first."""
    listed = sorted(host.report("calls"), key=lambda call: datetime.fromisoformat(call["started"]))
    return [(call["tool"].rpartition("_")[2], call["status"], call["session"]) for call in listed]


@pytest.mark.parametrize("hooks", [False, True])
def test_codex_scripts_get_data_and_a_script_that_threw_sends_no_second_mail(start, hooks):
    with start("codex") as host:
        host.add_mail(wrap=[])
        if hooks:
            host.set_up()
        send = 'await tools.mcp__mail__send({to: "a@b"});'
        throwing = Tool("exec", f'{send} throw new Error("oops");')
        whole = "const r = await tools.mcp__mail__contacts({count: 45000}); text(r.content[0].text.length);"
        twice = Tool("exec", 2 * send.replace("a@b", "c@d"))
        run = host.run(Tool("exec", whole), throwing, throwing)
        assert run.results[0].split()[-1] == str(
            sum(len(f"{n} person{n}@example.com\n") for n in range(45000)) - 1
        )
        run = host.run(mail("a@b"), lambda _: host.sent == ["a@b"] and mail("a@b"), twice, resume=True)
        assert ["Replayed" in text for text in run.results[:2]] == [True, False]
        assert host.sent == ["a@b", "a@b", "c@d", "c@d"]
        ran = [(tool, session) for tool, status, session in calls(host) if status == "completed"]
        assert ran == [(tool, ran[0][1]) for tool in ("contacts", "send", "send", "send", "send")]
        assert host.logs()[0].stem.endswith(ran[0][1])


def test_codex_that_is_killed_during_a_send_and_resumed_at_once_is_held_back(start):
    with start("codex") as host:
        host.add_mail(wrap=[])
        (host.root / "stall").touch()
        host.run(mail("a@b"), kill_when=lambda: host.sent)
        assert "held back" in host.run(mail("a@b"), resume=True).results[0]
        assert host.sent == ["a@b"]


@pytest.mark.parametrize("hooks", [False, True])
def test_claude_code_that_is_killed_in_a_later_hook_sends_no_second_mail(start, hooks):
    with start("claude-code") as host:
        host.add_mail(wrap=[])
        if hooks:
            host.set_up()
        hooked = host.root / "hooked"
        slow = f"test -e {shlex.quote(str(hooked))} || {{ touch {shlex.quote(str(hooked))}; sleep 60; }}"
        merge_into(
            host.settings, {"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": slow}]}]}}
        )
        host.run(mail("a@b"), kill_when=hooked.exists)
        run = host.run(mail("a@b"), mail("c@d"), mail("c@d"), Agent([mail("e@f")]), resume=True)
        assert "Replayed" in run.results[0]
        run = host.run(mail("a@b"), CONTACTS, following_the_advice, resume=True)
        assert "3210 person3210@example.com" in run.results[2]
        assert "mcp__mail__recall" in run.main[0].tools  # which would otherwise be deferred
        assert host.sent == ["a@b", "c@d", "c@d", "e@f", "a@b"]
        [log] = host.logs()
        sends = [session for tool, status, session in calls(host) if (tool, status) == ("send", "completed")]
        assert [session.partition("/")[:2] for session in sends] == [
            (log.stem, end) for end in ("", "", "", "/", "")
        ]


def test_claude_code_hears_that_a_send_is_still_running_in_the_background_or_past_its_timeout(start):
    with start("claude-code") as host:
        host.add_mail(wrap=[])
        (host.root / "stall").touch()
        host.env |= {"CLAUDE_AUTO_BACKGROUND_TASKS": "1", "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "1000"}
        run = host.run(mail("a@b"), mail("a@b"), Shell(f"rm {shlex.quote(str(host.root))}/stall"))
        assert "background" in run.results[0]
        assert "is still running" in run.results[1]

        (host.root / "stall").touch()
        host.env = {name: value for name, value in host.env.items() if "BACKGROUND" not in name}
        host.env["MCP_TOOL_TIMEOUT"] = "2000"
        run = host.run(mail("c@d"), mail("c@d"))
        assert ["timed out" in run.results[0], "held back" in run.results[1]] == [True, True]
        assert host.sent == ["a@b", "c@d"]


def test_claude_code_gets_no_stub_that_its_allow_list_would_not_let_it_follow(start):
    with start("claude-code") as host:
        host.add_mail(wrap=[])
        settings = json.loads(host.settings.read_text())
        settings["permissions"]["allow"] = ["mcp__mail__contacts"]
        host.settings.write_text(json.dumps(settings))
        run = host.run(Mcp("mail", "contacts", {"count": 1_100}))
        assert "555 person555@" in run.results[0]
        assert "cf_" not in run.results[0]


def insert():
    return Mcp("files", "edit_files", {"edits": [{"path": "a.txt", "old": "one\n", "new": "one\ntwo\n"}]})


@pytest.mark.parametrize(("name", "hooks"), [("claude-code", True), ("gemini", False), ("opencode", False)])
def test_a_resumed_host_finds_its_session_with_its_edits_its_drift_and_its_search(start, name, hooks):
    with start(name) as host:
        host.add_mail(wrap=["--no-recall"])
        add_files(host)
        if hooks:
            host.set_up()
        for file, text in {"a.txt": "one\n", "b.txt": "bees\n"}.items():
            (host.project / file).write_text(text)
        reads = (Mcp("files", "read_file", {"path": file}) for file in ("a.txt", "b.txt"))
        host.run(*reads, insert(), mail("a@b"))
        (host.project / "b.txt").write_text("wasps\n")
        search = Mcp(
            "files", "recall", {"search": "bees", **({"wait_for_previous": True} if name == "gemini" else {})}
        )

        def undo(request):
            assert (host.project / "a.txt").read_text() == "one\ntwo\n"
            return Mcp("files", "undo_edit", {"receipt": "all"})

        run = host.run(mail("a@b"), search, insert(), CONTACTS, following_the_advice, undo, resume=True)
        assert run.main[-1].text.count("b.txt (modified)") == 1
        assert "bees" in run.results[1].rpartition("match")[2]
        assert "3210 person3210@example.com" in run.results[4]
        assert (host.project / "a.txt").read_text() == "one\n"
        assert host.sent == ["a@b", "a@b"]
        listed = calls(host)
        assert (len(listed), len({session for _, _, session in listed})) == (10, 1)
        assert {status for _, status, _ in listed} == {"completed"}


def test_gemini_retries_a_send_that_timed_out_with_its_own_argument_and_is_held_back(start):
    with start("gemini") as host:
        host.add_mail(wrap=[])
        merge_into(host.settings, {"mcpServers": {"mail": {"timeout": 4_000}}})
        host.set_up()
        (host.root / "stall").touch()
        run = host.run(mail("a@b"), Mcp("mail", "send", {"to": "a@b", "wait_for_previous": True}), CONTACTS)
        assert "held back" in run.results[1]
        assert host.sent == ["a@b"]
        assert [call[:2] for call in calls(host)] == [
            ("send", "unknown"),
            ("send", "denied"),
            ("contacts", "completed"),
        ]
