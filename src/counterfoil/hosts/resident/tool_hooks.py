"""Hooks that arrive as a call of an MCP tool, which spares a host the start of a process.

The tool is never listed. A host lets a hook call such a tool, and lets its model call only those that are.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from counterfoil.hosts.base import Host, Payload

TOOL, SCOPE = "hook", "counterfoil_scope"

# Claude Code fills in each field as text: these as JSON, and one that is absent as "".
_AS_JSON = ("tool_input", "tool_response", "tool_calls", "duration_ms", "is_interrupt")


# Each hook costs Claude Code a tenth of a step that reads a file, however fast it is answered. Such a read is
# never held and its result never replaced, so it has one hook, afterwards, and the host does not wait for it.
_QUIET_HOST, _QUIET_TOOL = "claude-code", "Read"


def matcher(host: Host, event: str) -> str | None:
    """The tools that a hook is for, if not all."""
    return f"^(?!{_QUIET_TOOL}$)" if (host.name, event) == (_QUIET_HOST, "PreToolUse") else None


def needs_no_answer(host: str, payload: Payload) -> bool:
    kind = (host, payload.get("hook_event_name"), payload.get("tool_name"))
    return kind == (_QUIET_HOST, "PostToolUse", _QUIET_TOOL)


def template(host: Host, event: str, scope: str) -> dict[str, str]:
    """The arguments, with placeholders. Codex fails a hook whose field is absent, as `agent_id` may be."""
    fields = [name for name in host.hooks[event] if not (host.meta_session and name == "agent_id")]
    return {name: f"${{{name}}}" for name in fields} | {SCOPE: scope}


def payload(host: Host, arguments: Mapping[str, Any], meta: Mapping[str, Any]) -> Payload:
    """The input that the hook would have got as a command."""
    fields = {name: value for name, value in arguments.items() if name != SCOPE}
    if not host.meta_session:
        return {name: _decoded(name, text, fields) for name, text in fields.items() if text != ""}
    thread = meta.get(host.meta_session)
    return fields if thread in (None, fields.get("session_id")) else fields | {"agent_id": thread}


def _decoded(name: str, text: Any, fields: Mapping[str, Any]) -> Any:
    if name not in _AS_JSON or not isinstance(text, str):
        return text
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if name != "tool_response":
            return value
        # A server's result is blocks or else a text, which may itself be JSON and must stay as it is.
        is_servers = str(fields.get("tool_name")).startswith("mcp__")
        if _is_blocks(value) if is_servers else isinstance(value, dict | list):
            return value
    return text


def _is_blocks(value: Any) -> bool:
    kinds = ("text", "image", "audio", "document", "resource", "resource_link")
    return isinstance(value, list) and all(isinstance(b, dict) and b.get("type") in kinds for b in value)
