"""Anthropic Messages: each tool_use needs its tool_result at the start of the next user message."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.formats import anthropic_blocks, base, stops
from counterfoil.formats.anthropic_blocks import Kind, kind_of
from counterfoil.formats.base import (
    Answer,
    Format,
    Image,
    Message,
    Naming,
    Path,
    Route,
    ToolResult,
    ToolUse,
    Utterance,
)
from counterfoil.formats.stops import Ending
from counterfoil.values import Content, parsed_arguments, strict

_ROLES = ("user", "assistant", "system")
_SIGNED = ("thinking", "redacted_thinking")
_MARK = "cache_control"
_UNMARKABLE = (*_SIGNED, "fallback", "mcp_tool_listing")


class Anthropic(Format):
    groups_results = True
    ids = re.compile(r"[A-Za-z0-9_-]+")
    reuses_ids = False
    sends_system_apart = True
    block_types = ("tool_use", "tool_result", "image", "document", *_SIGNED)

    def recognises(self, message: Message) -> bool:
        return "stop_reason" in message

    def parts(self, raw: Any, max_depth: int) -> list[Utterance | ToolResult]:
        message = base.as_dict(raw, max_depth)
        usage = base.take_usage(message)
        base.require_role(message, _ROLES)
        if message.get("tool_calls"):
            raise base.bad_message('it is a Chat Completions message. Use format="openai-chat"')
        base.refuse_foreign(message, own=("tool_use", "tool_result"))
        stop, lost_call = _stop(raw, message), "tool_use" in str(message.get("incomplete_content"))
        origin = base.origin(message)
        if message.get("type") == "message" or "stop_reason" in message:  # a whole response
            message = {"role": message["role"], "content": message.get("content")}
        if not all(isinstance(block, dict) for block in base.blocks_of(message)):
            raise base.bad_message("each of its content blocks must be a dict")
        results: list[Utterance | ToolResult] = [_result(b) for b in base.blocks_of(message) if _is_result(b)]
        if not results:
            shown = _acceptable(message, max_depth)
            if message["role"] == "assistant":
                self.tool_uses(message)
                return [
                    _reply(Utterance(message, shown, True, usage, stop=stop, lost_call=lost_call, **origin))
                ]
            if message["role"] == "system" and not shown["content"]:  # it may only set the effort
                is_void = not shown.get("output_config")
                return [Utterance(message, shown | {"content": []}, by_model=False, is_left_out=is_void)]
            return [
                Utterance(message, shown | {"content": shown["content"] or base.NO_CONTENT}, False, usage)
            ]
        if message["role"] != "user":
            raise base.bad_message("a tool_result belongs in a user message")
        rest = {**message, "content": [block for block in base.blocks_of(message) if not _is_result(block)]}
        if rest == {"role": "user", "content": []}:
            return results
        return [*results, Utterance(rest, _acceptable(rest, max_depth), by_model=False, joined=True)]

    def following(self, reply: Utterance, waiting: list[Message]) -> Utterance:
        blocks, ending = base.blocks_of(reply.shown), stops.ending_of(reply.stop)
        earlier = [] if reply.compacts else [block for each in waiting for block in base.blocks_of(each)]
        unanswered = anthropic_blocks.open_server_calls([*earlier, *blocks])
        uses = self.tool_uses(reply.shown)
        looks_paused = reply.stop is None and anthropic_blocks.open_server_calls(blocks)
        goes_on = ending is Ending.PAUSED or (ending is Ending.WHOLE and (uses or looks_paused))
        if unanswered and not goes_on:
            content = anthropic_blocks.closed(_as_blocks(reply.shown), unanswered)
            return reply._replace(shown=reply.shown | {"content": content})
        if unanswered or (goes_on and any(self.route(reply.shown, use).from_code for use in uses)):
            return reply._replace(waits=True, done=False)
        return reply

    def route(self, message: Message, use: ToolUse) -> Route:
        block = message["content"][use.path[1]]
        toolset, from_code = base.text_in(block, "toolset_name"), base.is_from_code(block.get("caller"))
        return Route(toolset or None, {"toolset_name": toolset} if toolset else None, from_code)

    def renamed(self, shown: Message, names: Sequence[Naming | None]) -> Message:
        blocks, remaining, is_changed = [], iter(names), False
        for block in shown["content"]:
            if kind_of(block) is Kind.CALL:
                name = next(remaining)
                is_changed = is_changed or name != (block["id"], block.get("name"))
                blocks += [block | {"id": name.id, "name": name.tool}] if name else []
            elif not (is_changed and kind_of(block) is Kind.THINKING):  # its signature covered that call
                blocks.append(block)
        return shown | {"content": blocks}

    def acceptable_result(self, content: Content, *, is_error: bool) -> Content:
        if isinstance(content, list):
            return [block for block in content if not _is_blank_text(block)] or base.NO_CONTENT
        return base.NO_CONTENT if _is_blank(content) and (is_error or content) else content

    def tool_uses(self, message: Message) -> list[ToolUse]:
        blocks = base.blocks_of(message) if message.get("role") == "assistant" else []
        return [
            _tool_use(block, index) for index, block in enumerate(blocks) if block.get("type") == "tool_use"
        ]

    def answers(self, answers: Sequence[Answer]) -> list[Message]:
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": content, **fields}
            | ({"is_error": True} if is_error else {})
            for id, _, content, fields, is_error in answers
        ]
        return [{"role": "user", "content": blocks}]

    def tool(self, name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]:
        return {"name": name, "description": description, "input_schema": schema}

    def image_in(self, block: Any) -> Image | None:
        match block:
            case {"type": "image", "source": {"type": "base64", "media_type": str(kind), "data": str(data)}}:
                return Image(kind, data)
        return None

    def image_block(self, image: Image) -> dict[str, Any]:
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        return {"type": "image", "source": source}

    def split_results(self, message: Message, keys: Sequence[base.K], rest: base.K) -> dict[base.K, Message]:
        blocks: dict[base.K, list[Any]] = {}
        remaining = iter(keys)
        for block in message["content"]:
            blocks.setdefault(next(remaining) if _is_result(block) else rest, []).append(block)
        return {key: message | {"content": content} for key, content in blocks.items()}

    def mark_for_cache(self, view: list[Message], ends: Sequence[int]) -> list[Message]:
        """The provider caches a prefix only where a request marks one, and looks back 20 blocks from a mark.

        Other marks are removed, which leaves the rest of its four for the system prompt and the tools.
        The last of them says how long the cache should live.
        """
        marks: list[Any] = [{"type": "ephemeral"}]
        view = [_unmarked(message, marks) for message in view]
        for end in ends:
            while end and not view[end - 1]["content"]:
                end -= 1
            if end:
                view[end - 1] = _with_mark(view[end - 1], marks[-1])
        return view

    def may_be_misplaced(self, message: Message, before: Iterable[Message], *, is_first_round: bool) -> bool:
        return self.is_instruction(message) and not (is_first_round and all(map(self.is_instruction, before)))

    def in_order(self, view: list[Message]) -> list[Message]:
        """A system message must come between a user's message and a reply, so it waits for such a place.

        Those that open the view are the caller's system prompt, and stay.
        """
        ordered: list[Message] = []
        waiting: list[Message] = []
        running: list[dict[str, Any]] = []  # server calls, during which only results may be sent
        for message in [*view, {"role": "assistant"}]:
            if message["role"] == "assistant" and ordered and ordered[-1]["role"] == "user" and not running:
                ordered += waiting
                waiting = []
            is_late = message["role"] == "system" and ordered and ordered[-1]["role"] != "system"
            (waiting if is_late else ordered).append(message)
            running = anthropic_blocks.open_server_calls([*running, *base.blocks_of(message)])
        return ordered[:-1]

    def may_end_turn(self, message: Message) -> bool:
        # The provider pauses a long turn at a call to one of its own tools, and goes on when asked again.
        return not any(block.get("type") == "server_tool_use" for block in base.blocks_of(message)[-1:])

    def signed(self, message: Message) -> list[Path]:
        blocks = enumerate(base.blocks_of(message))
        return [["content", index] for index, block in blocks if block.get("type") in _SIGNED]


def _stop(raw: Any, message: Message) -> str | None:
    """No reason means a broken stream, unless the message cannot have come from one.

    The SDK gathers a stream into a `Parsed` class, and closes its arguments. A dict may be a dump of that.
    """
    if isinstance(raw, Mapping):
        may_be_broken = "stop_reason" in message
    else:
        may_be_broken = any(kind.__name__.startswith("Parsed") for kind in type(raw).__mro__)
    reason = message.get("stop_reason")
    return stops.reason_from(reason) if reason or may_be_broken else None


def _reply(reply: Utterance) -> Utterance:
    ending, shown = stops.ending_of(reply.stop), reply.shown
    is_cut_off = ending in (Ending.CUT_OFF, Ending.UNSURE)
    blocks = anthropic_blocks.sendable(base.blocks_of(shown), is_cut_off=is_cut_off)
    kinds = [kind_of(block) for block in blocks]
    if kinds[-1:] == [Kind.THINKING]:  # a message may not end with it
        blocks.append({"type": "text", "text": base.NO_CONTENT})
    content = blocks if isinstance(shown["content"], list) else shown["content"]
    done: bool | None = ending is not Ending.PAUSED
    if kinds[-1:] == [Kind.COMPACTION] and not is_cut_off:  # the model is still to answer what it was asked
        done = None
    elif kinds[-1:] == [Kind.SERVER_RESULT] and reply.stop is None:
        done = False
    return reply._replace(
        shown=shown | {"content": content or base.NO_CONTENT},
        done=done,
        compacts=any(map(anthropic_blocks.is_summary, blocks)),
        ran_tools=Kind.SERVER_RESULT in kinds,
    )


def _result(block: dict[str, Any]) -> ToolResult:
    if block.get("status") == "running":
        raise base.bad_message("a call has one result, and this one is still running. Add the last one alone")
    is_error = block.get("is_error") is True or block.get("status") == "failed"
    given = base.without(block, "status") if is_error else block  # it may not be sent with is_error
    return base.result_in(given, "tool_use_id", "content", is_error=is_error)


def _is_result(block: dict[str, Any]) -> bool:
    return block.get("type") == "tool_result"


def _is_blank(text: Any) -> bool:
    return text is None or (isinstance(text, str) and not text.strip())


def _is_blank_text(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "text" and _is_blank(block.get("text"))


def _tool_use(block: dict[str, Any], index: int) -> ToolUse:
    match block:
        case {"id": str(id), "name": str(tool)}:
            return ToolUse(id, tool, block.get("input"), ["content", index, "input"])
    raise base.bad_message("each tool_use needs an id and a name")


def _acceptable(message: Message, max_depth: int) -> Message:
    shown: Message = strict(message)
    if not isinstance(shown.get("content"), list):
        return shown | {"content": ""} if _is_blank(shown.get("content")) else shown
    blocks = [b for b in shown["content"] if not _is_blank_text(b)]
    for block in blocks:
        block.pop("parsed_output", None)  # the SDK's own
        if kind_of(block) in (Kind.CALL, Kind.SERVER_CALL) and not isinstance(block.get("input"), dict):
            try:
                block["input"] = strict(parsed_arguments(block.get("input"), max_depth))
            except CounterfoilError:
                block["input"] = {"invalid_arguments": block["input"]}
    return shown | {"content": blocks}


def _unmarked(holder: Any, marks: list[Any]) -> Any:
    """A message or a block, less the marks on it and within it. They are added to `marks`."""
    if not isinstance(holder, dict):
        return holder
    if blocks := base.blocks_of(holder):
        holder = holder | {"content": [_unmarked(block, marks) for block in blocks]}
    if holder.get(_MARK):
        marks.append(holder[_MARK])
        holder = {name: value for name, value in holder.items() if name != _MARK}
    return holder


def _as_blocks(message: Message) -> list[Any]:
    return list(base.blocks_of(message)) or [{"type": "text", "text": message["content"]}]


def _with_mark(message: Message, mark: Any) -> Message:
    blocks = _as_blocks(message)
    for index in reversed(range(len(blocks))):
        if blocks[index].get("type") not in _UNMARKABLE:
            blocks[index] = blocks[index] | {_MARK: mark}
            break
    return message | {"content": blocks}
