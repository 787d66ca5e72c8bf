"""The name by which a model can call `recall`, given each host's settings."""

import json
import sys

import pytest

from counterfoil.hosts.clients.process import HostProcess
from counterfoil.hosts.clients.tool_names import callable_name
from counterfoil.hosts.known import HOSTS

WRAP = {"command": "/bin/counterfoil", "args": ["wrap", "--no-recall", "--", "post"]}
SERVE = {"command": "/bin/counterfoil", "args": ["serve", "--root", "."]}
CLAUDE, CODEX = ".claude/settings.json", ".codex/config.toml"
GEMINI, POLICY, OPENCODE = (
    ".gemini/settings.json",
    ".gemini/policies/a.toml",
    ".config/opencode/opencode.json",
)
ONLY_LOOK = {"permissions": {"allow": ["mcp__post__look"]}}
RULE = '[[rule]]\nmcpName = "post"\ntoolName = "{}"\ndecision = "{}"\npriority = 1\n'.format


@pytest.fixture
def name(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["counterfoil", *WRAP["args"]])

    def find(host, files, flags="", *, listed_as="recall", is_named=True, is_hooked=False):
        for path, content in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(content if isinstance(content, str) else json.dumps(content))
        process = HostProcess(1, [host, *flags.split()], str(tmp_path / "project"), {"HOME": str(tmp_path)})
        called = HOSTS[host].mcp_tool_name("post", "look") if is_named else None
        return callable_name(HOSTS[host], process, "look", called, "recall", listed_as, is_hooked)

    return find


@pytest.mark.parametrize(
    ("host", "files", "flags", "is_callable"),
    [
        ("claude-code", {}, "-p go", True),
        ("claude-code", {CLAUDE: "{not json"}, "-p go", True),
        ("claude-code", {CLAUDE: ONLY_LOOK}, "", True),
        ("claude-code", {CLAUDE: ONLY_LOOK}, "-p go", False),
        ("claude-code", {CLAUDE: ONLY_LOOK}, "-p go --allowedTools=Bash,mcp__post", True),
        ("claude-code", {CLAUDE: ONLY_LOOK}, "-p go --dangerously-skip-permissions", True),
        (
            "claude-code",
            {f"project/{CLAUDE}": "\ufeff" + json.dumps(ONLY_LOOK)},
            "--permission-mode dontAsk",
            False,
        ),
        ("claude-code", {}, "--allowedTools Bash mcp__post__look --print go", False),
        ("claude-code", {}, "--disallowedTools mcp__post__recall", False),
        ("codex", {CODEX: '[mcp_servers.post]\nenabled_tools = ["look", "recall"]'}, "", True),
        ("codex", {CODEX: '[mcp_servers.post]\nenabled_tools = ["look"]'}, "", False),
        ("codex", {}, 'exec -c mcp_servers.post.disabled_tools=["recall"] go', False),
        ("gemini", {GEMINI: {"mcpServers": {"post": {"trust": True}}}}, "-p go", True),
        ("gemini", {GEMINI: '{"mcpServers": {"post": {"includeTools": ["look"]}}} // mine'}, "", False),
        ("gemini", {POLICY: RULE("look", "allow")}, "", True),
        ("gemini", {POLICY: RULE("look", "allow")}, "-p go", False),
        ("gemini", {POLICY: RULE("recall", "deny")}, "--yolo", False),
        ("opencode", {OPENCODE: {"permission": {"*": "deny", "post_*": "allow"}}}, "run", True),
        ("opencode", {OPENCODE: {"tools": {"post_*": False, "post_look": True}}}, "", False),
        ("opencode", {OPENCODE: {"permission": {"post_recall": "ask"}}}, "run go", False),
    ],
)
def test_recall_is_named_only_if_the_owners_rules_let_the_model_call_it(
    name, host, files, flags, is_callable
):
    assert name(host, files, flags) == (HOSTS[host].mcp_tool_name("post", "recall") if is_callable else None)


def test_a_gateway_without_recall_names_another_on_its_store_or_that_of_the_hooks(name):
    def among(is_hooked=False, **others):
        files = {"project/.mcp.json": {"mcpServers": {"post": WRAP, **others}}}
        return name("claude-code", files, listed_as=None, is_hooked=is_hooked)

    assert among(files=SERVE) == "mcp__files__recall"
    assert among(files=SERVE, is_hooked=True) == "mcp__counterfoil__recall"
    assert among(files=SERVE | {"args": [*SERVE["args"], "--store", "other"]}, twin=WRAP) is None


def test_with_no_log_and_no_hook_the_gateway_finds_its_name_in_the_settings(name):
    assert name("gemini", {}, is_named=False) == "recall"
    assert name("gemini", {GEMINI: {"mcpServers": {"my-post": WRAP}}}, is_named=False) == "mcp_my-post_recall"
