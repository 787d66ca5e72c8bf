"""Claude Code."""

import re
from pathlib import Path, PurePath
from typing import Any

from counterfoil.hosts import base
from counterfoil.hosts.base import (
    Action,
    After,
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
    fits,
    merged,
    read,
    texts,
)
from counterfoil.hosts.shell import command_action
from counterfoil.system.projects import repository_of
from counterfoil.transcripts.effects import CLAUDE_CODE_TOOLS

_COMMON = ("hook_event_name", "session_id", "agent_id", "transcript_path", "cwd")
_CALL = (*_COMMON, "tool_name", "tool_input", "tool_use_id")


_SHOWN_CHARS = 50_000  # of an MCP result. After the hook, a longer one is cut to its first 2 KB.
_TASK_OUTPUT = re.compile(r"/tasks/\w+\.output$")
_EXIT = re.compile(r"Exit code (-?\d{1,9})\b")
_SAVED = re.compile(r"(?:Output has been saved to|Full output saved to:) (/.+?)\.?$", re.MULTILINE)
_MCP_IN_BACKGROUND = re.compile(r'MCP tool ".+ the background as task (\w+)')
_FIELD = re.compile(r"<([a-z-]+)>(.*?)</\1>", re.DOTALL)
_CAUSES: dict[str | None, base.Cause] = {"resume": "resume", "compact": "compaction"}


def _action(tool: str, arguments: dict[str, Any]) -> Action:
    if tool == "Bash":
        action = command_action(arguments.get("command"))
    else:
        files = base.files_at(arguments, "notebook_path" if tool == "NotebookEdit" else "file_path")
        action = Action(CLAUDE_CODE_TOOLS[tool], files) if tool in CLAUDE_CODE_TOOLS else Action("other")
    # A task's output grows as a matter of course.
    return action._replace(files=[file for file in action.files if not _TASK_OUTPUT.search(file)])


def _event(payload: Payload) -> Event | None:
    place = base.place_of(payload)
    match payload.get("hook_event_name"):
        case "SessionStart":
            return base.Start(**place, cause=_CAUSES.get(text_at(payload, "source"), "opening"))
        case "UserPromptSubmit":
            tasks = _notified(text_at(payload, "prompt") or "")
            return After(**place, tasks=tasks) if tasks else base.Start(**place, cause="prompt")
        case "PreToolUse":
            return base.Before(**place, use=base.use_of(payload))
        case "PostToolUse":
            use = base.use_of(payload)
            return After(**place, call=(use, _success(use, payload)), tasks=_stopped(use))
        case "PostToolUseFailure":
            status: Any = "interrupted" if payload.get("is_interrupt") is True else "failed"
            exited = _EXIT.match(error := text_at(payload, "error") or "")
            code = int(exited[1]) if exited else None
            result = Result(status=status, output=error, ran_ms=_ran_ms(payload), exit_code=code)
            return After(**place, call=(base.use_of(payload), result))
        case "PermissionRequest":
            return base.Asking(**place)
        case "Interrupt":
            return base.Interrupted(**place)
        case "Stop" | "SubagentStop":
            return base.TurnEnd(**place)
    return None


def _success(use: ToolUse, payload: Payload) -> Result:
    response, fields = payload.get("tool_response"), object_at(payload, "tool_response")
    how: dict[str, Any] = {"status": "completed", "ran_ms": _ran_ms(payload)}
    file = object_at(fields, "file")
    if use.tool == "Bash":
        return _command(fields, how)
    if (
        CLAUDE_CODE_TOOLS.get(use.tool) == "edit"
    ):  # the response holds all of the old file, which the model never gets
        return Result(**how, output="The file has been written.")
    if use.tool == "Read" and isinstance(file.get("content"), str):
        return Result(**how, output=file["content"])
    if use.tool == "Read" and text_at(file, "base64") and text_at(file, "type"):
        return Result(**how, images=[(file["type"], file["base64"])])
    content = base.content_of(response)
    if use.tool.startswith("mcp__") and isinstance(text := content["output"], str):
        if moved := _MCP_IN_BACKGROUND.match(text):
            return Result(status="background", task=moved[1])
        if saved := _saved_beside_log(text, payload):
            return Result(**how, **content, saved=saved, is_cut=True)
        how["is_cut"] = len(text) > _SHOWN_CHARS and not content.get("images")
    return Result(**how, **content)


def _command(response: Payload, how: dict[str, Any]) -> Result:
    if task := text_at(response, "backgroundTaskId"):
        return Result(status="background", task=task, saved=text_at(response, "backgroundOutputPath"))
    output = "\n".join(filter(None, (text_at(response, "stdout"), text_at(response, "stderr"))))
    if response.get("interrupted") is True:
        how = how | {"status": "interrupted"}
    saved = text_at(response, "persistedOutputPath")
    return Result(**how, output=output, saved=saved, is_cut=saved is not None)


def _saved_beside_log(text: str, payload: Payload) -> str | None:
    """A server could write the same words about any file, so only the host's own folder is believed."""
    found, log = _SAVED.search(text, 0, 2_000), PurePath(text_at(payload, "transcript_path") or "")
    own = log.parent / log.stem / "tool-results"
    return found[1] if found and PurePath(found[1]).parent == own else None


def _notified(prompt: str) -> dict[str, Result]:
    """The end of a task in the background arrives as a prompt."""
    before, opening, body = prompt.partition("<task-notification>")
    if before.strip() or not opening:
        return {}
    fields = dict(reversed(_FIELD.findall(body)))  # the first of each, since a result may quote others
    if not {"task-id", "status"} <= fields.keys():
        return {}
    status: Any = fields["status"] if fields["status"] in ("completed", "failed") else "interrupted"
    output = "\n".join(fields[name] for name in ("summary", "result") if name in fields)
    return {fields["task-id"]: Result(status=status, output=output)}


def _stopped(use: ToolUse) -> dict[str, Result]:
    task = text_at(use.arguments, "task_id") if use.tool == "TaskStop" else None
    return {task: Result(status="failed", output="The agent stopped it.")} if task else {}


def _ran_ms(payload: Payload) -> int | None:
    ran = payload.get("duration_ms")
    return ran if isinstance(ran, int) and 0 <= ran < 2**40 else None


def _answer(payload: Payload, reply: Reply) -> Payload:
    replaced: Any = reply.stub
    if reply.stub and payload.get("tool_name") == "Bash":  # it must have the tool's own shape
        kept = {k: v for k, v in payload["tool_response"].items() if not k.startswith("persistedOutput")}
        replaced = kept | {"stdout": reply.stub, "stderr": ""}
    return base.hook_output(payload, reply, **base.denial(reply), updatedToolOutput=replaced)


def _tool_rules(process: HostProcess) -> ToolRules:
    here, own = Path(process.directory), process.place("CLAUDE_CONFIG_DIR", ".claude")
    files = [own / "settings.json", here / ".claude/settings.json", here / ".claude/settings.local.json"]
    layers = [object_at(each, "permissions") for each in read(here, *files, *process.values_of("--settings"))]
    [state] = read(here, process.place("CLAUDE_CONFIG_DIR") / ".claude.json")
    usual = [
        state,
        *read(here, ".mcp.json"),
        object_at(object_at(state, "projects"), repository_of(here)),
    ]
    lists = [] if process.has_flag("--strict-mcp-config") else usual
    servers = merged([*lists, *read(here, *process.values_of("--mcp-config"))], "mcpServers")

    def rules(name: str, *flags: str) -> list[str]:
        given = re.split(r"[\s,]+", " ".join(process.values_of(*flags)))
        return given + [rule for layer in layers for rule in texts(layer.get(name))]

    def allows(server: str, tool: str) -> bool | None:
        names = f"mcp__{server}", f"mcp__{server}__{tool}"
        if fits(names, rules("deny", "--disallowedTools", "--disallowed-tools")):
            return False
        return fits(names, rules("allow", "--allowedTools", "--allowed-tools")) or None

    modes = [None, *filter(None, (layer.get("defaultMode") for layer in layers))]
    mode = (modes + process.values_of("--permission-mode")[:1])[-1]
    is_unchecked = mode in ("bypassPermissions", "auto") or process.has_flag("--dangerously-skip-permissions")
    is_attended = process.has_flag("--permission-prompt-tool") or not process.has_flag("-p", "--print")
    return ToolRules(commands(servers), allows, is_unchecked or (is_attended and mode != "dontAsk"))


HOST = Host(
    name="claude-code",
    title="Claude Code",
    format="anthropic",
    # Not PostToolBatch, which alone tells of a denial: it adds a hook to every step, and the log will do.
    hooks={
        "SessionStart": (*_COMMON, "source"),
        "UserPromptSubmit": (*_COMMON, "prompt"),
        "PreToolUse": _CALL,
        "PostToolUse": (*_CALL, "tool_response", "duration_ms"),
        "PostToolUseFailure": (*_CALL, "error", "is_interrupt", "duration_ms"),
        "PermissionRequest": _COMMON,
        "Interrupt": _COMMON,
        "Stop": _COMMON,
        "SubagentStop": (*_COMMON, "agent_transcript_path"),
    },
    event=_event,
    answer=_answer,
    tools=_action,
    reports_failures=True,
    client_names=("claude-code",),
    meta_call_id="claudecode/toolUseId",
    session_variable="CLAUDE_CODE_SESSION_ID",
    tool_rules=_tool_rules,
    result_bytes=45_000,
    always_load_meta={"anthropic/alwaysLoad": True},
)
