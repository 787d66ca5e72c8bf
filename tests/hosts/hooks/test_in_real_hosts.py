"""What only one host does. The scenarios that all of them share are in `tests/hosts/real/`."""

from tests.support import hosts
from tests.support.hosts.steps import Mcp, Shell, Tool, mail


def test_claude_code_gets_a_stub_where_it_would_cut_and_sends_no_second_mail_beside_a_slow_one(tmp_path):
    with hosts.start("claude-code", tmp_path) as host:
        host.add_mail()
        host.set_up()
        host.env |= {"CLAUDE_AUTO_BACKGROUND_TASKS": "1", "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "3000"}
        (host.root / "stall").touch()
        whole, cut, moved, refused, *_ = host.run(
            Mcp("mail", "contacts", {"count": 1750}),
            Mcp("mail", "contacts", {"count": 1900}),
            mail("ann@example.com"),
            mail("ann@example.com"),
            Shell(f"rm {host.root / 'stall'}"),
        ).results

        assert "person1000@" in whole
        assert "mcp__counterfoil__recall(" in cut and "person1899@" in cut
        assert "background" in moved and "still running" in refused
        assert host.sent == ["ann@example.com"]


def test_a_codex_script_that_throws_after_a_mail_and_is_run_again_sends_one(tmp_path):
    script = Tool("exec", 'await tools.mcp__mail__send({to: "ann@example.com"}); undefined.length;')
    with hosts.start("codex", tmp_path) as host:
        host.add_mail()
        host.set_up()
        _, again = host.run(script, Tool(script.name, script.arguments)).results

        assert "Sent to ann@example.com." in again
        assert host.sent == ["ann@example.com"]
