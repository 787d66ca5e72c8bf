"""Codex. Its models make their calls from scripts, and its hooks fire for each call inside one."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from counterfoil.hosts import base
from counterfoil.hosts.base import Action, Event, Host, Payload, Reply, Result, text_at
from counterfoil.hosts.clients.process import HostProcess
from counterfoil.hosts.clients.tool_rules import (
    ToolRules,
    commands,
    entry_of,
    listed,
    merged,
    read,
)
from counterfoil.hosts.shell import command_action, patch_action
from counterfoil.transcripts.effects import codex_kind

_COMMON = ("hook_event_name", "session_id", "agent_id", "transcript_path", "cwd")
_CALL = (*_COMMON, "tool_name", "tool_input", "tool_use_id")

# A hook gets a tool's name with its namespace run into it, as in "collaborationwait_agent".
_CAUSES: dict[str | None, base.Cause] = {"resume": "resume", "compact": "compaction"}


def _action(tool: str, arguments: dict[str, Any]) -> Action:
    if tool == "Bash":
        return command_action(arguments.get("command"))
    if tool == "apply_patch":
        return patch_action(text_at(arguments, "command"))
    kind = codex_kind(tool)
    return Action(kind, base.files_at(arguments, "path") if kind == "read" else ())


def _event(payload: Payload) -> Event | None:
    place = base.place_of(payload)
    match payload.get("hook_event_name"):
        case "SessionStart":
            return base.Start(**place, cause=_CAUSES.get(text_at(payload, "source"), "opening"))
        case "UserPromptSubmit":
            return base.Start(**place, cause="prompt")
        case "PreToolUse":
            return base.Before(**place, use=base.use_of(payload))
        case "PostToolUse":
            use, content = base.use_of(payload), base.content_of(payload.get("tool_response"))
            # A command's hook has no exit code, and of a long command only the last output.
            result = Result(status="completed", is_guess=use.tool == "Bash", **content)
            return base.After(**place, call=(use, result))
        case "PermissionRequest":
            return base.Asking(**place)
        case "Interrupt":
            return base.Interrupted(**place)
        case "Stop" | "SubagentStop":
            return base.TurnEnd(**place)
    return None


def _answer(payload: Payload, reply: Reply) -> Payload:
    return base.hook_output(payload, reply, **base.denial(reply))


def _tool_rules(process: HostProcess) -> ToolRules:
    import tomllib

    here = Path(process.directory)
    layers = read(here, process.place("CODEX_HOME", ".codex") / "config.toml", ".codex/config.toml")
    for override in process.values_of("-c", "--config"):
        with suppress(ValueError):
            layers.append(tomllib.loads(override))
    servers = merged(layers, "mcp_servers")
    return ToolRules(
        commands(servers),
        lambda server, tool: listed(entry_of(servers, server), tool, "enabled_tools", "disabled_tools"),
    )


HOST = Host(
    name="codex",
    title="Codex",
    format="openai-responses",
    hooks={
        "SessionStart": (*_COMMON, "source"),
        "UserPromptSubmit": _COMMON,
        "PreToolUse": _CALL,
        "PostToolUse": (*_CALL, "tool_response"),
        "PermissionRequest": _COMMON,
        "Interrupt": _COMMON,
        "Stop": _COMMON,
        "SubagentStop": (*_COMMON, "agent_transcript_path"),
    },
    event=_event,
    answer=_answer,
    tools=_action,
    reports_failures=False,
    client_names=("codex-mcp-client",),
    meta_call_id="callId",
    meta_session="threadId",
    meta_root_session="sessionId",
    meta_script="itemId",
    script_call_prefix="exec-",
    tool_rules=_tool_rules,
    result_bytes=10_000,  # for a model that it does not know. Nearly all that it knows use scripts.
)
