"""OpenAI Responses: a reply is several items, and a reasoning item needs the item that followed it.

The session runs calls to function and custom tools. The caller runs the provider's tools, such as its shell.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from counterfoil.formats import base, stops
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
from counterfoil.formats.responses_items import KINDS, Kind, is_answer, is_by_model, kind_of
from counterfoil.formats.stops import Ending
from counterfoil.values import strict

_ROLES = ("system", "developer", "user", "assistant")
_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_PROVIDERS_TOOLS = ("computer", "shell", "local_shell", "apply_patch")
_PROVIDERS_CALLS = ("tool_search_call", *(f"{tool}_call" for tool in _PROVIDERS_TOOLS))
_PROVIDERS_OUTPUTS = ("tool_search_output", *(f"{tool}_call_output" for tool in _PROVIDERS_TOOLS))
_ITEM_ENDINGS = ("_call", "_output", "reasoning", "compaction", "item_reference")
_OTHER_ITEMS = (*KINDS.keys() - {"message"}, "agent_message")
_COMPACTED = "response.compaction"
_UNFINISHED = ("incomplete", "in_progress")
_AT_THE_TOKEN_LIMIT = ("max_output_tokens", "incomplete")


class OpenAIResponses(Format):
    ids = re.compile(r"(?s).+")
    block_types = ("input_text", "output_text", "input_image", "input_file")

    def recognises(self, message: Message) -> bool:
        kind = message.get("type")
        return "role" not in message and isinstance(kind, str) and kind.endswith(_ITEM_ENDINGS)

    def is_message(self, record: dict[str, Any]) -> bool:
        if super().is_message(record) or self.recognises(record):
            return True
        kind = record.get("type")  # items of types yet to come are told from other records by their id
        return isinstance(kind, str) and (kind in _OTHER_ITEMS or "id" in record)

    def parts(self, raw: Any, max_depth: int) -> list[Utterance | ToolResult]:
        item = base.as_dict(raw, max_depth)
        usage = base.take_usage(item)
        if "type" not in item and "role" not in item and isinstance(item.get("output"), list):
            read = self._compacted if item.get("object") == _COMPACTED else self._response
            parts = [part._replace(by_model=True, continues=True) for part in read(item, max_depth)]
            first = [part._replace(usage=usage, continues=False, **base.origin(item)) for part in parts[:1]]
            return [*first, *parts[1:]]
        if item.get("type") in _OUTPUTS:
            return [base.result_in(item, "call_id", "output")]
        return [self._utterance(item, None, max_depth)._replace(usage=usage)]

    def gathered(self, given: list[Any]) -> list[Any]:
        """The output of `responses.compact` is the user's messages that it kept, and then its summary."""
        roles = [_field(each, "role") for each in given]
        end = next((at for at, role in enumerate(roles) if not role), 0)
        if "user" in roles[:end] and _field(given[end], "type") == "compaction":
            return [{"object": _COMPACTED, "output": given[: end + 1]}, *given[end + 1 :]]
        return given

    def _compacted(self, response: Message, max_depth: int) -> list[Utterance]:
        return [
            self._utterance(item, None, max_depth)._replace(
                stop="compaction", done=None, is_retold=True, compacts=index == 0, ran_tools=True
            )
            for index, item in enumerate(response["output"])
        ]

    def _response(self, response: Message, max_depth: int) -> list[Utterance]:
        stop, items = _stop(response), response["output"]
        parts = [self._utterance(item, stop, max_depth) for item in items]
        if not parts and response.get("status") in ("completed", "incomplete"):  # the reason is all there is
            nothing = {"role": "assistant", "content": []}
            parts = [Utterance(nothing, nothing, True, stop=stop, is_left_out=True)]
        done = _is_done([part.shown for part in parts if not part.is_left_out], stop)
        has_outputs = any(kind_of(item) is Kind.CALLERS_OUTPUT for item in items)  # as of a hosted shell
        ran_tools = has_outputs or any(part.ran_tools for part in parts)
        answered = [item.get("call_id") for item in items if kind_of(item) is Kind.RESULT]
        return [
            part._replace(
                done=done, ran_tools=ran_tools, is_retold=part.message.get("call_id", "") in answered
            )
            for part in parts
        ]

    def _utterance(self, item: Any, stop: str | None, max_depth: int) -> Utterance:
        name = (item.get("type") or "message") if isinstance(item, dict) else None
        if not isinstance(name, str):
            raise base.bad_message("an item must be a dict whose type is text")
        if name.startswith("response."):
            raise base.bad_message("it is an event of a stream. Add the `response` of the last event")
        if name == "message":
            base.require_role(item, _ROLES)
            base.refuse_foreign(item)
            if item.get("tool_calls"):
                raise base.bad_message('it is a Chat Completions message. Use format="openai-chat"')
        kind, status, by_model = kind_of(item), item.get("status"), is_by_model(item)
        # A call that waits for the caller can be "in progress" in a reply that is whole.
        is_waiting = status == "in_progress" and (kind is Kind.CALLERS_CALL or (kind is Kind.CALL and stop))
        if by_model and status in _UNFINISHED and not is_waiting and stops.ending_of(stop) is Ending.WHOLE:
            stop = status
        is_whole = stops.ending_of(stop) is Ending.WHOLE
        # The session cannot answer these, and the provider refuses them unanswered.
        lost_call = kind is Kind.CALLERS_CALL and not is_whole
        is_unfinished = kind is Kind.HOSTED and status not in (None, "completed", "failed") and not is_whole
        return Utterance(
            item,
            self._acceptable(item, max_depth),
            by_model,
            continues=None if by_model else False,
            stop=stop,
            done=None if kind in (Kind.MARK, Kind.COMPACTION) else is_answer(item) and not is_unfinished,
            is_left_out=lost_call or is_unfinished,
            compacts=kind is Kind.COMPACTION and bool(item.get("encrypted_content")),
            ran_tools=kind in (Kind.HOSTED, Kind.COMPACTION) or (kind is Kind.STEP and name != "reasoning"),
            lost_call=lost_call,
        )

    def _acceptable(self, item: Message, max_depth: int) -> Message:
        """Less what only a response or the SDK has, and a request may not."""
        unset = [name for name in ("id", "status") if item.get(name, "") is None]
        shown = base.without(strict(item), "created_by", "parsed_arguments", *unset)
        for name, unsent in (("output", "created_by"), ("content", "parsed")):
            if isinstance(parts := shown.get(name), list):
                shown[name] = [base.without(p, unsent) if isinstance(p, dict) else p for p in parts]
        for use in self.tool_uses(shown):
            if use.freeform:
                shown["input"] = base.text_in(shown, "input")
            else:
                shown["arguments"] = base.acceptable_arguments(use.arguments, max_depth)
        return shown

    def route(self, message: Message, use: ToolUse) -> Route:
        namespace, caller = base.text_in(message, "namespace"), message.get("caller")
        group = None if namespace in ("", use.tool) else namespace  # a deferred tool is its own namespace
        if not isinstance(caller, dict):
            return Route(group)
        return Route(group, {"caller": caller}, base.is_from_code(caller))

    def renamed(self, shown: Message, names: Sequence[Naming | None]) -> Message | None:
        (name,) = names
        return shown | {"call_id": name.id, "name": name.tool} if name else None

    def tool_uses(self, message: Message) -> list[ToolUse]:
        match message:
            case {"type": "function_call", "call_id": str(id), "name": str(tool)}:
                return [ToolUse(id, tool, message.get("arguments"), ["arguments"])]
            case {"type": "custom_tool_call", "call_id": str(id), "name": str(tool)}:
                return [ToolUse(id, tool, {"input": message.get("input")}, ["input"], freeform=True)]
        if message.get("type") in _CALLS:
            raise base.bad_message("a call needs a call_id and a name")
        return []

    def answers(self, answers: Sequence[Answer]) -> list[Message]:
        return [
            {"type": _OUTPUTS[use.freeform], "call_id": id, "output": content, **fields}
            for id, use, content, fields, _ in answers
        ]

    def tool(self, name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]:
        # Strict mode, the default here, would make every argument required.
        function = {"name": name, "description": description, "parameters": schema, "strict": False}
        return {"type": "function", **function}

    def image_in(self, block: Any) -> Image | None:
        match block:
            case {"type": "input_image" | "computer_screenshot", "image_url": url}:
                return base.from_data_url(url)
        return None

    def image_block(self, image: Image) -> dict[str, Any]:
        return {"type": "input_image", "image_url": base.data_url(image)}

    def text_block(self, text: str) -> dict[str, Any]:
        return {"type": "input_text", "text": text}

    def provider_call(self, message: Message) -> base.ProviderCall | None:
        match message:
            case {"execution": "server"}:
                return None
            case {"type": kind, "call_id": str(id)} if kind in _PROVIDERS_CALLS + _PROVIDERS_OUTPUTS:
                return base.ProviderCall(id, kind in _PROVIDERS_OUTPUTS)
            case {"type": "local_shell_call_output", "id": str(id)}:
                return base.ProviderCall(id, is_output=True)
        return None

    def awaited_call(self, message: Message) -> base.ProviderCall | None:
        if (kind := kind_of(message)) not in (Kind.CALLERS_CALL, Kind.CALLERS_OUTPUT):
            return None
        is_output = kind is Kind.CALLERS_OUTPUT
        id = message.get("call_id") or (is_output and message.get("approval_request_id")) or message.get("id")
        return base.ProviderCall(id, is_output) if isinstance(id, str) else None

    def program_of(self, message: Message) -> base.ProviderCall | None:
        match message:
            case {"type": "program" | "program_output" as kind, "call_id": str(id)}:
                return base.ProviderCall(id, is_output=kind == "program_output")
            case {"caller": {"caller_id": str(id)}}:
                return base.ProviderCall(id, is_output=True)
        return None

    def may_be_misplaced(self, message: Message, before: Iterable[Message], *, is_first_round: bool) -> bool:
        return kind_of(message) is Kind.CALLERS_OUTPUT and any(map(base.has_role, before))

    def in_order(self, view: list[Message]) -> list[Message]:
        """The output of one of the provider's tools goes before what was said while it ran."""
        ordered: list[Message] = []
        for item in view:
            at = len(ordered)
            while at and kind_of(item) is Kind.CALLERS_OUTPUT and ordered[at - 1].get("role") in _ROLES[:-1]:
                at -= 1
            ordered.insert(at, item)
        return ordered

    def output_texts(self, message: Message) -> list[Path]:
        match message:
            case {"type": "local_shell_call_output" | "apply_patch_call_output", "output": str()}:
                return [["output"]]
            case {"type": "shell_call_output", "output": list(commands)}:
                return [
                    ["output", index, stream]
                    for index, command in enumerate(commands)
                    for stream in ("stdout", "stderr")
                    if isinstance(command, dict) and isinstance(command.get(stream), str)
                ]
        return []

    def needs_sequel(self, message: Message) -> bool:
        return message.get("type") == "reasoning"


def _field(given: Any, name: str) -> Any:
    return given.get(name) if isinstance(given, dict) else getattr(given, name, None)


def _stop(response: Message) -> str | None:
    match response:
        case {"status": "incomplete", "incomplete_details": {"reason": str(reason)}}:
            return reason if stops.ending_of(reason) in (Ending.PAUSED, Ending.CUT_OFF) else "incomplete"
        case {"status": str(status)}:
            return stops.reason_from(status)
    return None


def _is_done(items: list[Message], stop: str | None) -> bool | None:
    """A reply of reasoning or commentary alone is no answer, so the model is asked again."""
    kinds = {kind_of(item) for item in items} - {Kind.MARK}
    if stops.ending_of(stop) is not Ending.WHOLE:
        return stop == "content_filter" or (stop in _AT_THE_TOKEN_LIMIT and any(map(is_answer, items)))
    if kinds == {Kind.COMPACTION}:
        return None
    return not kinds or Kind.HOSTED in kinds or any(map(is_answer, items))
