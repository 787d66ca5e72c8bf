"""opencode. Its hooks are JavaScript, so `setup` installs a plugin that passes them on as JSON."""

from fnmatch import fnmatchcase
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
    merged,
    read,
)
from counterfoil.hosts.shell import command_action, patch_action
from counterfoil.system.projects import repository_of
from counterfoil.transcripts.effects import OPENCODE_TOOLS

_COMMON = ("hook_event_name", "session_id", "parent_id", "cwd", "input")
_HOOKS = ("chat.message", "tool.execute.before", "tool.execute.after", "experimental.session.compacting")
_EVENTS = ("tool.error", "permission.asked", "session.idle", "session.error")


_SHOWN_BYTES, _SHOWN_LINES = 50 * 1024, 2_000
_DENIED = ("The user has specified a rule", "The user rejected permission", "The user dismissed")
_ABORTED = ("Tool execution aborted", "Tool execution was interrupted")


def _action(tool: str, arguments: dict[str, Any]) -> Action:
    if tool == "bash":
        return command_action(arguments.get("command"), text_at(arguments, "workdir"))
    if tool == "apply_patch":
        return patch_action(text_at(arguments, "patchText"))
    return (
        Action(OPENCODE_TOOLS[tool], base.files_at(arguments, "filePath"))
        if tool in OPENCODE_TOOLS
        else Action("other")
    )


def _event(payload: Payload) -> Event | None:
    place, given, output = base.place_of(payload), object_at(payload, "input"), object_at(payload, "output")
    if parent := text_at(payload, "parent_id"):
        place |= {"session": parent, "agent": place["session"]}
    match payload.get("hook_event_name"):
        case "chat.message":  # nothing marks a resume, but its first prompt finds all that there is to tell
            return base.Start(**place, cause="prompt")
        case "experimental.session.compacting":
            return base.Start(**place, cause="compaction")
        case "tool.execute.before":
            return base.Before(**place, use=_use(given, object_at(output, "args")))
        case "tool.execute.after":
            use = _use(given, object_at(given, "args"))
            return base.After(**place, call=(use, _result(use, output)))
        case "tool.error":
            state = object_at(given, "state")
            return base.After(**place, call=(_use(given, object_at(state, "input")), _error(state)))
        case "session.error" if object_at(given, "error").get("name") == "MessageAbortedError":
            return base.Interrupted(**place)
        case "permission.asked":
            return base.Asking(**place)
        case "session.idle":
            return base.TurnEnd(**place)
    return None


def _use(given: Payload, arguments: dict[str, Any]) -> ToolUse:
    return ToolUse(text_at(given, "callID"), base.needed(given, "tool"), arguments)


def _result(use: ToolUse, output: Payload) -> Result:
    if not isinstance(text := output.get("output"), str):  # an MCP result, which the host has yet to cut
        content = base.content_of(output)
        whole = str(content["output"])
        is_cut = len(whole.encode(errors="replace")) > _SHOWN_BYTES or whole.count("\n") >= _SHOWN_LINES
        return Result(status="completed", is_cut=is_cut, **content)
    metadata = object_at(output, "metadata")
    status: Any = "completed"
    if use.tool == "bash" and metadata.get("exit", 0) != 0:
        is_aborted = metadata["exit"] is None and "User aborted the command" in text[-500:]
        status = "interrupted" if is_aborted else "failed"
    saved = text_at(metadata, "outputPath")
    code = metadata.get("exit") if use.tool == "bash" else None
    code = code if type(code) is int and abs(code) < 2**32 else None
    return Result(status=status, output=text, saved=saved, is_cut=saved is not None, exit_code=code)


def _error(state: Payload) -> Result:
    error = text_at(state, "error") or ""
    status: Any = "denied" if error.startswith(_DENIED) else "failed"
    return Result(status="interrupted" if error.startswith(_ABORTED) else status, output=error)


def _answer(_: Payload, reply: Reply) -> Payload:
    answer = {"deny": reply.refusal, "result": reply.stub, "context": reply.context, "notice": reply.notice}
    return {name: text for name, text in answer.items() if text}


def _tool_rules(process: HostProcess) -> ToolRules:
    here, own = Path(process.directory), process.place("XDG_CONFIG_HOME", ".config") / "opencode"
    folders = own, Path(repository_of(here)), here, here / ".opencode"
    files = [folder / name for folder in folders for name in ("opencode.json", "opencode.jsonc")]
    layers = read(here, *files, process.environment.get("OPENCODE_CONFIG", ""))
    agent = (process.values_of("--agent") or ["build"])[0]
    layers += [object_at(object_at(layer, "agent"), agent) for layer in layers]
    rules = [
        rule
        for layer in layers
        for part in ("tools", "permission")
        for rule in object_at(layer, part).items()
    ]
    refused = (False, "deny", "ask") if "run" in process.arguments[1:3] else (False, "deny")

    def allows(server: str, tool: str) -> bool | None:
        fitting = [action for pattern, action in rules if fnmatchcase(f"{server}_{tool}", pattern)]
        return fitting[-1] not in refused if fitting else None

    return ToolRules(commands(merged(layers, "mcp")), allows)


HOST = Host(
    name="opencode",
    title="opencode",
    format="anthropic",
    hooks=dict.fromkeys(_HOOKS, (*_COMMON, "output")) | dict.fromkeys(_EVENTS, _COMMON),
    event=_event,
    answer=_answer,
    tools=_action,
    reports_failures=False,
    names_log=False,
    client_names=("opencode",),
    tool_rules=_tool_rules,
    result_bytes=50_000,
    result_lines=2_000,
    mcp_tool_pattern="{server}_{tool}",
)
