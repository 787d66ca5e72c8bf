"""What each item of the Responses API means."""

from enum import Enum
from typing import Any


class Kind(Enum):
    MESSAGE = "is said by whoever its role names"
    CALL = "the session runs it"
    RESULT = "answers a call"
    CALLERS_CALL = "the caller must answer it, unless its execution is the server's"
    CALLERS_OUTPUT = "answers such a call"
    HOSTED = "the provider ran it, and a reply may end with it"
    STEP = "is on the way to an answer"
    MARK = "the provider notes it beside the model's words, and it changes nothing"
    COMPACTION = "replaces all earlier replies and messages"
    INPUT = "the caller sends it, and it passes through"


_CALLERS_TOOLS = ("computer", "shell", "local_shell", "apply_patch", "video_metadata", "video_read")
_TYPES = {
    Kind.MESSAGE: ("message",),
    Kind.CALL: ("function_call", "custom_tool_call"),
    Kind.RESULT: ("function_call_output", "custom_tool_call_output"),
    Kind.CALLERS_CALL: ("tool_search_call", "mcp_approval_request", *(f"{t}_call" for t in _CALLERS_TOOLS)),
    Kind.CALLERS_OUTPUT: (
        *("tool_search_output", "mcp_approval_response"),
        *(f"{tool}_call_output" for tool in _CALLERS_TOOLS),
    ),
    Kind.HOSTED: (
        *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
        *("mcp_call", "mcp_list_tools", "clock_call_output"),
    ),
    Kind.STEP: ("reasoning", "program", "program_output", "clock_call"),
    Kind.MARK: ("reasoning_deadline", "current_time_reminder"),
    Kind.COMPACTION: ("compaction",),
    Kind.INPUT: ("item_reference", "compaction_trigger", "additional_tools", "configuration_update"),
}
KINDS = {name: kind for kind, names in _TYPES.items() for name in names}


def kind_of(item: dict[str, Any]) -> Kind:
    name = str(item.get("type") or "message")
    kind = KINDS.get(name) or (Kind.STEP if name.endswith("_call") else Kind.INPUT)
    is_hosted = kind in (Kind.CALLERS_CALL, Kind.CALLERS_OUTPUT) and item.get("execution") == "server"
    return Kind.STEP if is_hosted else kind


def is_by_model(item: dict[str, Any]) -> bool:
    if "role" in item:
        return bool(item["role"] == "assistant")
    return kind_of(item) not in (Kind.RESULT, Kind.CALLERS_OUTPUT, Kind.INPUT)


def is_answer(item: dict[str, Any]) -> bool:
    """Whether it is what the user was waiting for."""
    if kind_of(item) is Kind.MESSAGE:
        return item.get("phase") != "commentary"
    return item.get("type") == "image_generation_call"
