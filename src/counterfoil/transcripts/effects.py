"""What each host's own tools can do, so that a call has one effect whether a hook or a log tells of it."""

import re
import shlex
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, Literal, cast

if TYPE_CHECKING:  # a hook's process does not load the ledger
    from counterfoil.ledger.events import Effect

# "agent" runs a sub-agent, "repeatable" changes only the host's own state, and "other" may do anything.
Kind = Literal["shell", "read", "edit", "agent", "repeatable", "other"]

_EFFECTS: dict[Kind, "Effect"] = {"read": "read", "agent": "idempotent", "repeatable": "idempotent"}


def _by_tool(**kinds: str) -> dict[str, Kind]:
    return {tool: cast(Kind, kind) for kind, tools in kinds.items() for tool in tools.split()}


CLAUDE_CODE_TOOLS = _by_tool(
    read="""Read Glob Grep LSP WebFetch WebSearch ToolSearch Skill AskUserQuestion TaskGet TaskList TaskOutput
        CronList ListAgents ListMcpResourcesTool ReadMcpResourceTool ReadNotifications LS NotebookRead
        TodoRead BashOutput""",
    edit="Edit MultiEdit Write NotebookEdit",
    agent="Agent Task",
    repeatable="""TodoWrite TaskCreate TaskUpdate TaskStop EnterPlanMode ExitPlanMode ScheduleWakeup
        ReportFindings""",
)
GEMINI_TOOLS = _by_tool(
    read="""read_file read_many_files list_directory glob grep_search google_web_search web_fetch ask_user
        activate_skill get_internal_docs list_mcp_resources read_mcp_resource list_background_processes
        read_background_output tracker_get_task tracker_list_tasks tracker_visualize search_file_content""",
    edit="replace write_file",
    agent="invoke_agent",
    repeatable="""write_todos update_topic complete_task enter_plan_mode exit_plan_mode tracker_create_task
        tracker_update_task tracker_add_dependency""",
)
OPENCODE_TOOLS = _by_tool(
    read="read glob grep list lsp webfetch websearch codesearch skill question todoread invalid",
    edit="edit multiedit write",
    agent="task",
    repeatable="todowrite plan_enter plan_exit",
)
_CODEX_READS = (
    *("view_image", "curr_time", "sleep", "wait", "wait_agent", "list_agents", "list_agent_models"),
    *("read_file", "list_dir", "grep_files"),
    *("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource", "request_user_input"),
)
_CODEX_REPEATABLE = ("update_plan", "interrupt_agent", "close_agent")
_TOOLS = {"claude-code": CLAUDE_CODE_TOOLS, "gemini": GEMINI_TOOLS, "opencode": OPENCODE_TOOLS}
_SHELLS = ("Bash", "bash", "run_shell_command", "shell", "shell_command", "exec_command")

_JOINERS = (";", "&&", "|")
# With any of these, the words do not say which files are meant, or what else happens.
_EXPANDS = re.compile(r"[$`*?\[{~#\n]")
_PLAIN = re.compile(r"[\w ./,+=-]+", re.ASCII)
_SED_SCRIPT = re.compile(r"""(?<=sed -n )(['"]?)\d+(,(\+?\d+|\$))?p(; ?\d+(,(\+?\d+|\$))?p)*\1(?= |$)""")
# For each program that only prints files, its options that take a value.
_READERS = {"cat": (), "head": ("-n", "-c"), "tail": ("-n", "-c"), "nl": ("-b", "-w", "-v", "-s")}
_LONGEST_READ_CHARS = 2_000


def effect_of(kind: Kind) -> "Effect":
    return _EFFECTS.get(kind, "write")


def logged_kind(host: str, tool: str, arguments: dict[str, Any]) -> Kind:
    if tool in _SHELLS:
        command = command_in(arguments.get("command") or arguments.get("cmd"))
        return "read" if files_read(command.strip()) else "shell"
    return codex_kind(tool) if host == "codex" else _TOOLS[host].get(tool, "other")


def codex_kind(tool: str) -> Kind:
    """A name may have its namespace before it."""
    if tool.startswith("mcp__"):
        return "other"
    if tool.endswith(_CODEX_READS):
        return "read"
    if tool.endswith("spawn_agent"):
        return "agent"
    return "repeatable" if tool.endswith(_CODEX_REPEATABLE) else "other"


def command_in(words: Any) -> str:
    match words:
        case [_, "-c" | "-lc" | "-Command", str(script)]:
            return script
        case list():
            return shlex.join(map(str, words))
    return str(words)


def files_read(command: str) -> list[str]:
    """The files of a command that does nothing but print them, such as `nl -ba app.py | sed -n '1,80p'`."""
    if not command.startswith(("sed", *_READERS)):
        return []
    command = _SED_SCRIPT.sub("p", command)
    if len(command) > _LONGEST_READ_CHARS or _EXPANDS.search(command):
        return []
    try:
        parts = [list(words) for joins, words in groupby(_words(command), _JOINERS.__contains__) if not joins]
    except ValueError:
        return []
    files = [_files_of(words) for words in parts]
    return [] if None in files else [file for each in files for file in each or ()]


def _words(command: str) -> list[str]:
    if _PLAIN.fullmatch(command):  # shlex is many times slower
        return command.split()
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(lexer)


def _files_of(words: list[str]) -> list[str] | None:
    if any(set(word) <= set("();<>|&") for word in words):
        return None
    if words[:3] == ["sed", "-n", "p"]:
        return None if any(word.startswith("-") for word in words[3:]) else words[3:]
    if (with_value := _READERS.get(words[0])) is None:
        return None
    return [word for before, word in pairwise(words) if not word.startswith("-") and before not in with_value]
