"""`recall` and `resolve_call` over MCP. Both `wrap` and `serve` offer them."""

import base64
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from counterfoil import Attempt, CounterfoilError, Session, Store
from counterfoil.context.builtin_tools import DEFINITIONS, resolve_call
from counterfoil.context.builtin_tools import RECALL as RECALL
from counterfoil.context.builtin_tools import RESOLVE_CALL as RESOLVE_CALL
from counterfoil.mcp.protocol.results import Json, refusal, tool_result
from counterfoil.outcomes import action, envelope

if TYPE_CHECKING:
    from counterfoil.hosts.clients.program import ClientCall

_ANNOTATIONS = {
    RECALL: {"readOnlyHint": True, "openWorldHint": False},
    RESOLVE_CALL: {"destructiveHint": False, "openWorldHint": False},
}
NAMES = tuple(_ANNOTATIONS)
_MATCH = re.compile(r"^\d+:\d+: ", re.MULTILINE)


def _any_text(text: str) -> bool:
    return True


def definitions(meta: Mapping[str, Any] | None = None) -> list[Json]:
    return [
        {
            "name": name,
            "description": about,
            "inputSchema": deepcopy(schema),
            "annotations": _ANNOTATIONS[name],
        }
        | ({"_meta": dict(meta)} if meta else {})
        for name, (about, schema) in DEFINITIONS.items()
    ]


def call_builtin(
    store: Store,
    session: Session,
    tool: str,
    arguments: Json,
    listed_as: str,
    call: "ClientCall | None" = None,
) -> Json:
    """Neither has an effect outside the store, so they are recorded afterwards, and work on a full disk."""
    run = partial(answer, store, session, tool, arguments, listed_as, call.shows_whole if call else _any_text)
    begin = partial(session.begin, tool, arguments, id=call.id if call else None)
    if getattr(session.policy.tools.get(tool), "approval", None):  # which must come first
        with begin() as attempt:
            if told := attempt.result:
                attempt.deliver()
                return tool_result(told.text, envelope(told.status, code=told.code, call=told.key))
            return _recorded(attempt, run())
    result = run()
    with suppress(CounterfoilError), begin() as attempt:
        if not attempt.result:
            _recorded(attempt, result)
    return result


def _recorded(attempt: Attempt, result: Json) -> Json:
    (attempt.fail if result["isError"] else attempt.complete)(result["content"][0]["text"])
    return result


def answer(
    store: Store,
    session: Session,
    tool: str,
    arguments: Json,
    listed_as: str,
    shows_whole: Callable[[str], bool] = _any_text,
) -> Json:
    """Answer one of `NAMES` with a result in its wire form. A refusal is a result too."""
    try:
        if tool == RECALL:
            result = _recall(store, session, arguments, listed_as, shows_whole)
        else:
            text = resolve_call(session.resolve, **arguments)
            result = tool_result(text, envelope("completed", call=arguments["call"]))
    except CounterfoilError as error:
        result = refusal(error)
        if store.caller.token and error.code in ("not_found", "denied"):
            with suppress(CounterfoilError):  # this is what a search for another tenant's handles looks like
                store.audit.refused(tool, error.code, key=session.name)
    return result


def _recall(
    store: Store, session: Session, arguments: Json, listed_as: str, shows_whole: Callable[[str], bool]
) -> Json:
    page = session.recall(**arguments)
    # A host would cut it, and the model would skip what was cut. A search's limit counts its matches.
    limit = len(_MATCH.findall(page)) if arguments.get("search") or arguments.get("regex") else len(page)
    while not shows_whole(page) and (limit := limit * 3 // 4):
        fewer: Json = arguments | {"limit": limit}
        page = session.recall(**fewer)
    next_offset = getattr(page, "next_offset", None)
    go_on = None if next_offset is None else action(listed_as, **arguments | {"offset": next_offset})
    handle = arguments.get("handle") or None
    outcome = envelope("completed", next_action=go_on, handle=handle, next_offset=next_offset)
    result = tool_result(page, outcome)
    if handle and getattr(page, "blocks", None):  # it is a picture, which the text only names
        data, kind = base64.b64encode(store.artifacts.read(handle)), store.artifacts.info(handle).content_type
        result["content"].append({"type": "image", "data": data.decode(), "mimeType": kind})
    return result
