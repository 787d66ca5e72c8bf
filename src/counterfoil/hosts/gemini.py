"""Gemini CLI. Its hooks name neither a call nor a sub-agent, and none marks a compaction or an interrupt."""

import re
from pathlib import Path
from typing import Any

from counterfoil.hosts import base
from counterfoil.hosts.base import (
    Action,
    Event,
    Host,
    Payload,
    Reply,
    Result,
    ToolUse,
    object_at,
    text_at,
)
from counterfoil.hosts.clients.process import HostProcess
from counterfoil.hosts.clients.tool_rules import (
    ToolRules,
    commands,
    entry_of,
    fits,
    listed,
    merged,
    read,
    texts,
)
from counterfoil.hosts.shell import command_action
from counterfoil.transcripts.effects import GEMINI_TOOLS

_COMMON = ("hook_event_name", "session_id", "transcript_path", "cwd")
_CALL = (*_COMMON, "tool_name", "tool_input", "mcp_context")

_SHELL, _ADDED = "run_shell_command", "wait_for_previous"

_OPENING, _CLOSING = "<untrusted_context>\n", "\n</untrusted_context>"
_FAILED = re.compile(
    r"\n(Exit Code: (?P<code>-?\d{1,9})|(Exit Code|Signal): \S+)"
    r"(\n(Signal|Background PIDs|Process Group PGID): .*)*\Z"
)


def _action(tool: str, arguments: dict[str, Any]) -> Action:
    if tool == _SHELL:
        return command_action(arguments.get("command"), text_at(arguments, "dir_path"))
    return (
        Action(GEMINI_TOOLS[tool], base.files_at(arguments, "file_path"))
        if tool in GEMINI_TOOLS
        else Action("other")
    )


def _event(payload: Payload) -> Event | None:
    place = base.place_of(payload)
    match payload.get("hook_event_name"):
        case "SessionStart":  # what it adds goes before the whole history, so a briefing waits for the prompt
            return base.Start(**place, cause="opening")
        case "BeforeAgent":
            return base.Start(**place, cause="prompt")
        case "BeforeTool":
            return base.Before(**place, use=_use(payload))
        case "AfterTool":
            use = _use(payload)
            return base.After(**place, call=(use, _result(use, object_at(payload, "tool_response"))))
        case "Notification" if payload.get("notification_type") == "ToolPermission":
            return base.Asking(**place)
        case "AfterAgent":
            return base.TurnEnd(**place)
    return None


def _use(payload: Payload) -> ToolUse:
    _, tool, arguments = base.use_of(payload)
    return ToolUse(None, tool, {name: value for name, value in arguments.items() if name != _ADDED})


def _result(use: ToolUse, response: Payload) -> Result:
    if error := text_at(object_at(response, "error"), "message"):
        return Result(status="failed", output=error)
    given = response.get("llmContent")
    content = base.content_of([given] if isinstance(given, dict) else given)
    if not isinstance(text := content["output"], str):
        return Result(status="completed", **content)
    if text.startswith(_OPENING) and text.endswith(_CLOSING):
        text = content["output"] = text[len(_OPENING) : -len(_CLOSING)]
    if use.tool != _SHELL:
        return Result(status="completed", **content)
    failed = _FAILED.search(text[-1_000:])
    code = int(failed["code"]) if failed and failed["code"] else None
    return Result(status=_status_of_command(text), exit_code=code, **content)


def _status_of_command(text: str) -> Any:
    if text.startswith("Command was cancelled by user"):
        return "denied" if "before it could start" in text[:100] else "interrupted"
    if text.startswith(("Command moved to background", "Command is running in background")):
        return "background"
    timed_out = text.startswith("Command was automatically cancelled")
    return "failed" if timed_out or _FAILED.search(text[-1_000:]) else "completed"


def _answer(payload: Payload, reply: Reply) -> Payload:
    refusal = {"decision": "deny", "reason": reply.refusal} if reply.refusal else {}
    return base.hook_output(payload, reply) | refusal


def _tool_rules(process: HostProcess) -> ToolRules:
    here, own = Path(process.directory), process.place("GEMINI_CLI_HOME") / ".gemini"
    layers = read(here, own / "settings.json", ".gemini/settings.json")
    servers = merged(layers, "mcpServers")
    excluded = [name for layer in layers for name in texts(object_at(layer, "tools").get("exclude"))]
    policies = [
        rule
        for file in read(here, *own.glob("policies/*.toml"), *here.glob(".gemini/policies/*.toml"))
        for rule in (file["rule"] if isinstance(file.get("rule"), list) else ())
        if isinstance(rule, dict) and isinstance(rule.get("priority"), int)
        if rule.keys().isdisjoint(("argsPattern", "modes", "toolAnnotations", "subagent"))
    ]

    def allows(server: str, tool: str) -> bool | None:
        entry, name = entry_of(servers, server), f"mcp_{server}_{tool}"
        if listed(entry, tool, "includeTools", "excludeTools") is False or fits([name], excluded):
            return False
        for rule in sorted(policies, key=lambda rule: -rule["priority"]):
            names = (
                [name, tool]
                if fits([server], texts(rule.get("mcpName")))
                else [name] * ("mcpName" not in rule)
            )
            if fits(names, texts(rule.get("toolName", "*"))):
                return {"allow": True, "deny": False}.get(str(rule.get("decision")))
        given = re.split(r"[\s,]+", " ".join(process.values_of("--allowed-tools")))
        return entry.get("trust") is True or fits([name], given) or None

    is_unchecked = process.has_flag("-y", "--yolo") or "yolo" in process.values_of("--approval-mode")
    return ToolRules(commands(servers), allows, is_unchecked or not process.has_flag("-p", "--prompt"))


HOST = Host(
    name="gemini",
    title="Gemini CLI",
    format="anthropic",
    hooks={
        "SessionStart": (*_COMMON, "source"),
        "BeforeAgent": _COMMON,
        "BeforeTool": _CALL,
        "AfterTool": (*_CALL, "tool_response"),
        "Notification": (*_COMMON, "notification_type"),
        "AfterAgent": _COMMON,
    },
    event=_event,
    answer=_answer,
    tools=_action,
    reports_failures=True,
    names_agents=False,
    compaction_in_log=b'"content":[{"text":"<state_snapshot>',
    client_names=("gemini-cli-mcp-client",),
    added_arguments=(_ADDED,),
    tool_rules=_tool_rules,
    result_bytes=40_000,
    mcp_tool_pattern="mcp_{server}_{tool}",
)
