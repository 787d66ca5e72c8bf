"""What each host's file declares, and the five events into which it translates its hooks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from counterfoil.errors import CounterfoilError
from counterfoil.hosts.clients.process import HostProcess
from counterfoil.hosts.clients.tool_rules import ToolRules
from counterfoil.transcripts.effects import Kind

Payload = dict[str, Any]  # a hook's input or answer, as JSON

SERVER = "counterfoil"  # the name under which `setup` gives a host `recall` and `resolve_call`

Cause = Literal["opening", "resume", "compaction", "prompt"]


class Action(NamedTuple):
    """What a call does."""

    kind: Kind
    files: Sequence[str] = ()  # that it reads or edits, as it names them
    identity: Any = None  # what makes two calls identical, if that is less than all their arguments


class ToolUse(NamedTuple):
    id: str | None
    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a call ended, in a host's words."""

    status: Literal["completed", "failed", "denied", "unknown", "interrupted", "background"]
    output: Any = ""  # text, or else JSON
    images: Sequence[tuple[str, str]] = ()  # each one's type, and its bytes in base64
    saved: str | None = None  # the host's file with the whole output
    is_cut: bool = False  # the model is about to get only a part of it, and the host lets a stub stand in
    is_guess: bool = False  # the log knows better, if it has the call
    task: str | None = None  # under which the host will report the end of a call in the background
    directory: str | None = None  # where it ran, if that may not be where the agent is
    ran_ms: int | None = None  # not counting any wait for permission
    exit_code: int | None = None


@dataclass(frozen=True, kw_only=True)
class Event:
    session: str  # the host's own id for the conversation
    agent: str | None = None  # a sub-agent's id
    directory: str | None = None  # where the agent is now, which may not be where it started
    log: str | None = None


@dataclass(frozen=True, kw_only=True)
class Start(Event):
    """The model is about to be asked. Nothing can be said to it at an `opening`."""

    cause: Cause


@dataclass(frozen=True, kw_only=True)
class Before(Event):
    """A call is about to run, unless the owner's rules or the owner deny it."""

    use: ToolUse


@dataclass(frozen=True, kw_only=True)
class After(Event):
    """A call has ended or gone to the background, or `tasks` that were there have ended."""

    call: tuple[ToolUse, Result] | None = None
    tasks: Mapping[str, Result] = field(default_factory=dict)


class Asking(Event):
    """Between `Before` and `After`: the host waits for the person's permission, and does not say for what."""


class Interrupted(Event):
    """The person stopped whatever was running."""


class TurnEnd(Event):
    """The model has had the last word."""


class Reply(NamedTuple):
    refusal: str | None = None  # the call must not run, and the model is told this
    stub: str | None = None  # stands in for the result
    context: str | None = None  # for the model
    notice: str | None = None  # for the person


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Host:
    """A coding agent. This is all that the hooks, `setup`, `wrap` and `serve` may assume of it."""

    name: str  # in commands and labels
    title: str
    format: str  # of its sessions' messages

    # The hooks to register, by the host's names, each with the fields of its input that are read.
    hooks: Mapping[str, tuple[str, ...]]
    event: Callable[[Payload], Event | None]
    answer: Callable[[Payload, Reply], Payload]
    tools: Callable[[str, dict[str, Any]], Action]  # what one does with these arguments
    reports_failures: bool  # whether every call that runs to its end gets a hook afterwards
    names_log: bool = True  # or else it is found in its usual place
    names_agents: bool = True  # or else only the logs show which agent made a call
    compaction_in_log: bytes | None = None  # how its log shows a compaction, if no hook does

    # As an MCP client.
    client_names: tuple[str, ...]
    meta_call_id: str | None = None  # where `_meta` has the id that a hook gets too
    meta_session: str | None = None
    meta_root_session: str | None = None  # the conversation, where `meta_session` may be a sub-agent
    meta_script: str | None = None  # the script that makes a call
    session_variable: str | None = None  # in a server's environment. It can be out of date.
    added_arguments: tuple[str, ...] = ()  # the host's own, which it passes to every tool
    script_call_prefix: str | None = None  # starts the id of a call whose result goes to code
    tool_rules: Callable[[HostProcess], ToolRules]  # from its settings and its command line
    result_bytes: int  # the largest result that the model gets whole
    result_lines: int | None = None
    always_load_meta: Mapping[str, Any] = field(default_factory=dict)  # keeps a tool in the model's context
    mcp_tool_pattern: str = "mcp__{server}__{tool}"

    def __repr__(self) -> str:
        return f"<Host {self.name}>"

    def mcp_tool_name(self, server: str, tool: str) -> str:
        """What the model calls a server's tool."""
        return self.mcp_tool_pattern.format(server=server, tool=tool)

    def action(self, tool: str, arguments: dict[str, Any]) -> Action:
        if tool == self.mcp_tool_name(SERVER, "recall"):
            return Action("read")
        if tool == self.mcp_tool_name(SERVER, "resolve_call"):
            return Action("repeatable")
        return self.tools(tool, arguments)

    def shows_whole(self, text: str) -> bool:
        is_long = self.result_lines is not None and text.count("\n") >= self.result_lines
        return not is_long and len(text.encode("utf-8", "replace")) <= self.result_bytes

    def is_from_script(self, id: str | None) -> bool:
        return bool(id and self.script_call_prefix and id.startswith(self.script_call_prefix))


# Reading a hook's input, which changes with every release of a host. What is not as expected is absent.


def text_at(data: Mapping[str, Any], name: str) -> str | None:
    value = data.get(name)
    return value if isinstance(value, str) and value else None


def object_at(data: Mapping[str, Any], name: str) -> dict[str, Any]:
    value = data.get(name)
    return value if isinstance(value, dict) else {}


def needed(data: Mapping[str, Any], name: str) -> str:
    if value := text_at(data, name):
        return value
    raise CounterfoilError("bad_hook", f"The hook's input has no text in {name!r}, so nothing was recorded.")


def place_of(payload: Payload) -> dict[str, Any]:
    """The fields that every event has."""
    return {
        "session": needed(payload, "session_id"),
        "agent": text_at(payload, "agent_id"),
        "directory": text_at(payload, "cwd"),
        "log": text_at(payload, "agent_transcript_path") or text_at(payload, "transcript_path"),
    }


def use_of(payload: Payload) -> ToolUse:
    given = payload.get("tool_input", {})
    arguments = given if isinstance(given, dict) else {"input": given}
    return ToolUse(text_at(payload, "tool_use_id"), needed(payload, "tool_name"), arguments)


def files_at(arguments: Mapping[str, Any], name: str) -> list[str]:
    return [path] if (path := text_at(arguments, name)) else []


def content_of(response: Any) -> dict[str, Any]:
    """A `Result`'s output and images, from an MCP result, a list of content blocks, or any other JSON."""
    blocks = response.get("content") if isinstance(response, dict) else response
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        return {"output": "" if response is None else response}
    texts = [block["text"] for block in blocks if isinstance(block.get("text"), str)]
    images = [image for block in blocks if (image := _image_in(block))]
    if len(texts) + len(images) < len(blocks) or (isinstance(response, dict) and not texts and not images):
        return {"output": response}
    return {"output": "\n".join(texts), "images": images}


def _image_in(block: dict[str, Any]) -> tuple[str, str] | None:
    holder = object_at(block, "source") or object_at(block, "inlineData") or block
    kind, data = text_at(holder, "mimeType") or text_at(holder, "media_type"), text_at(holder, "data")
    return (kind, data) if kind and data else None


def hook_output(payload: Payload, reply: Reply, **more: Any) -> Payload:
    """An answer in Claude Code's form, which Codex and Gemini CLI have taken over."""
    specific = {name: value for name, value in {"additionalContext": reply.context, **more}.items() if value}
    event = {"hookEventName": payload["hook_event_name"]}
    answer: Payload = {"hookSpecificOutput": event | specific} if specific else {}
    return answer | ({"systemMessage": reply.notice} if reply.notice else {})


def denial(reply: Reply) -> dict[str, Any]:
    """Never "allow", which would answer for the owner."""
    return {"permissionDecision": "deny", "permissionDecisionReason": reply.refusal} if reply.refusal else {}
