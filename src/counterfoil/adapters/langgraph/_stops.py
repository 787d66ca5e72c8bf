"""Why a reply stopped. LangChain closes streamed arguments that were cut off, and keeps no sign of that."""

import json
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCall
from langchain_core.tracers.context import register_configure_hook
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json import parse_partial_json

from counterfoil.adapters._messages import lacks_arguments
from counterfoil.formats.stops import Ending, ending_of

_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status", "normalized_finish_reason")
_decode = json.JSONDecoder(strict=False).raw_decode


class Streamed(BaseCallbackHandler):
    """Hears the text of each call's arguments, while it is the value of `listener`."""

    run_inline = True

    def __init__(self) -> None:
        self._by_id: dict[str, list[str]] = {}
        self._by_place: dict[tuple[UUID, int | None], tuple[str | None, list[str]]] = {}

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """Without this, LangChain prints the whole history for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        for piece in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            place = run_id, piece.get("index")
            id, pieces = self._by_place.get(place, (None, []))
            if new_id := piece.get("id"):
                pieces = pieces if id in (None, new_id) else []
                id, self._by_id[new_id] = new_id, pieces
            pieces.append(piece.get("args") or "")
            self._by_place[place] = id, pieces

    def text_of(self, call: ToolCall) -> str | None:
        pieces = self._by_id.get(call["id"] or "")
        return None if pieces is None else "".join(pieces).lstrip()


listener: ContextVar[Streamed | None] = ContextVar("counterfoil_streamed", default=None)
register_configure_hook(listener, inheritable=False)


def stop_of(reply: AIMessage, streamed: Streamed, tools: Sequence[Any]) -> str | None:
    """Some servers never give a reason, and some say that a reply is whole when it is not."""
    said = reply.response_metadata
    details = said.get("incomplete_details")
    reasons = [details.get("reason") if isinstance(details, dict) else None, *map(said.get, _REASONS)]
    known = [each for each in reasons if isinstance(each, str) and ending_of(each) is not Ending.UNSURE]
    if stopped := [each for each in known if ending_of(each) is not Ending.WHOLE]:
        return stopped[0]
    if any(_was_closed(call, streamed.text_of(call)) for call in reply.tool_calls):
        return "incomplete"
    if known or not reply.tool_calls:
        return next(iter(known), None)
    last = reply.tool_calls[-1]
    written = streamed.text_of(last)
    # A reply that came in one piece has a field for the reason, if only an empty one.
    may_be_broken = said.get("model_provider") in ("openai", "anthropic") and said.keys().isdisjoint(_REASONS)
    is_blank = not last["args"] and (may_be_broken if written is None else not written)
    return "incomplete" if is_blank and lacks_arguments("", _schema(last["name"], tools)) else None


def _was_closed(call: ToolCall, written: str | None) -> bool:
    """Whether its arguments are what LangChain makes of a text that has no end."""
    with suppress(ValueError):
        _decode(written or "{}")
        return False
    with suppress(ValueError):
        return bool(parse_partial_json(written or "") == call["args"])
    return False


def _schema(name: str, tools: Sequence[Any]) -> dict[str, Any] | None:
    for tool in tools:
        with suppress(ValueError, KeyError):  # it is one of the provider's own
            if (function := convert_to_openai_tool(tool)["function"])["name"] == name:
                return dict(function["parameters"])
    return None
