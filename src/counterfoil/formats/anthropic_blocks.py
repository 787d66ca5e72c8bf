"""What each of Anthropic's content blocks means, and which of a reply's blocks may be sent back."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

Block = dict[str, Any]


class Kind(Enum):
    CONTENT = "passes through as it is"
    THINKING = "is signed over all that precedes it"
    CALL = "the session runs it"
    RESULT = "answers a call"
    SERVER_CALL = "the provider runs it, and until its result comes nothing but results may follow"
    SERVER_RESULT = "answers a server call, in the same reply or a later one"
    COMPACTION = "replaces all that precedes it"
    FALLBACK = "another model took over, and what the first had begun is void"


_SERVER_TOOLS = (
    *("web_search", "web_fetch", "advisor", "tool_search", "mcp"),
    *("code_execution", "bash_code_execution", "text_editor_code_execution"),
)
_TYPES = {
    Kind.CONTENT: (
        *("text", "image", "document", "search_result", "container_upload"),
        *("tool_addition", "tool_removal", "mcp_tool_listing"),
    ),
    Kind.THINKING: ("thinking", "redacted_thinking"),
    Kind.CALL: ("tool_use",),
    Kind.RESULT: ("tool_result",),
    Kind.SERVER_CALL: ("server_tool_use", "mcp_tool_use"),
    Kind.SERVER_RESULT: tuple(f"{tool}_tool_result" for tool in _SERVER_TOOLS),
    Kind.COMPACTION: ("compaction",),
    Kind.FALLBACK: ("fallback",),
}
KINDS = {name: kind for kind, names in _TYPES.items() for name in names}


def kind_of(block: Block) -> Kind:
    name = str(block.get("type"))
    return KINDS.get(name) or (Kind.SERVER_RESULT if name.endswith("_tool_result") else Kind.CONTENT)


def is_summary(block: Block) -> bool:
    """A compaction that failed has no content, and changes nothing."""
    return kind_of(block) is Kind.COMPACTION and bool(block.get("content"))


def sendable(blocks: list[Block], *, is_cut_off: bool) -> list[Block]:
    """A reply's blocks, less those that the provider has voided or would refuse."""
    if is_cut_off and blocks and _is_unfinished(blocks[-1]):
        blocks = blocks[:-1]
    if start := _last([is_summary(block) for block in blocks]):
        gone = [block.get("id") for block in blocks[:start] if kind_of(block) is Kind.SERVER_CALL]
        blocks = [block for block in blocks[start:] if block.get("tool_use_id", "") not in gone]
    if start := _last([kind_of(block) is Kind.FALLBACK for block in blocks]):
        unanswered = open_server_calls(blocks)
        blocks = [b for b in blocks[:start] if not _is_void(b) and b not in unanswered] + blocks[start:]
    return [
        block | {"content": None} if kind_of(block) is Kind.COMPACTION and not is_summary(block) else block
        for block in blocks
    ]


def _last(marks: list[bool]) -> int:
    return max((index for index, is_marked in enumerate(marks) if is_marked), default=0)


def _is_unfinished(last: Block) -> bool:
    return last.get("type") in ("thinking", "compaction") and not last.get("signature")


def _is_void(block: Block) -> bool:
    return kind_of(block) in (Kind.THINKING, Kind.CALL) or block.get("type") == "connector_text"


def open_server_calls(blocks: Sequence[Block]) -> list[Block]:
    answered = [block.get("tool_use_id") for block in blocks if kind_of(block) is Kind.SERVER_RESULT]
    return [b for b in blocks if kind_of(b) is Kind.SERVER_CALL and b.get("id") not in answered]


def closed(blocks: list[Block], calls: list[Block]) -> list[Block]:
    """With an error for each of these server calls. Left open, one is refused, or run as it was cut off."""
    end = len(blocks)
    while end and kind_of(blocks[end - 1]) is Kind.CALL:
        end -= 1
    return [*blocks[:end], *map(_unavailable, calls), *blocks[end:]]


def _unavailable(call: Block) -> Block:
    if call["type"] == "mcp_tool_use":
        error = {"is_error": True, "content": "The reply ended before this call had a result."}
        return {"type": "mcp_tool_result", "tool_use_id": call.get("id"), **error}
    name = str(call.get("name"))
    kind = "tool_search_tool_result" if name.startswith("tool_search") else f"{name}_tool_result"
    content = {"type": f"{kind}_error", "error_code": "unavailable"}
    return {"type": kind, "tool_use_id": call.get("id"), "content": content}
