"""`recall` and `resolve_call` over MCP. Both `wrap` and `serve` offer them."""

import base64
from contextlib import suppress

from counterfoil import CounterfoilError, Session, Store
from counterfoil.mcp.outcome import Json, refusal, tool_result
from counterfoil.outcomes import action, envelope

RECALL, RESOLVE_CALL = "recall", "resolve_call"

_ANNOTATIONS = {
    RECALL: {"readOnlyHint": True, "openWorldHint": False},
    RESOLVE_CALL: {"destructiveHint": False, "openWorldHint": False},
}
NAMES = tuple(_ANNOTATIONS)


def definitions(store: Store) -> list[Json]:
    return [{**tool, "annotations": _ANNOTATIONS[tool["name"]]} for tool in store.tools()]


def call_builtin(store: Store, session: Session, tool: str, arguments: Json, listed_as: str) -> Json:
    """Answer one of `NAMES` with a result in its wire form. A refusal is a result too."""
    try:
        if tool == RECALL:
            result = _recall(store, session, arguments, listed_as)
        else:
            result = _resolve_call(session, arguments, listed_as)
    except CounterfoilError as error:
        result = refusal(error)
        if store.caller.token and error.code in ("not_found", "denied"):
            with suppress(CounterfoilError):  # this is what a search for another tenant's handles looks like
                store.audit.refused(tool, error.code, key=session.name)
    # Neither has an effect outside the store, so they are recorded afterwards, and work on a full disk.
    with suppress(CounterfoilError), session.begin(tool, arguments) as attempt:
        if not attempt.result:
            (attempt.fail if result["isError"] else attempt.complete)(result["content"][0]["text"])
    return result


def _recall(store: Store, session: Session, arguments: Json, listed_as: str) -> Json:
    page = session.recall(**arguments)
    next_offset = getattr(page, "next_offset", None)
    go_on = None if next_offset is None else action(listed_as, **arguments | {"offset": next_offset})
    handle = arguments.get("handle") or None
    outcome = envelope("completed", next_action=go_on, handle=handle, next_offset=next_offset)
    result = tool_result(page, outcome)
    if handle and getattr(page, "blocks", None):  # it is a picture, which the text only names
        data, kind = base64.b64encode(store.artifacts.read(handle)), store.artifacts.info(handle).content_type
        result["content"].append({"type": "image", "data": data.decode(), "mimeType": kind})
    return result


def _resolve_call(session: Session, arguments: Json, listed_as: str) -> Json:
    call, happened = arguments.get("call"), arguments.get("happened")
    if happened in ("true", "false"):  # some models quote every value
        happened = happened == "true"
    if not isinstance(call, str) or not isinstance(happened, bool):
        raise CounterfoilError(
            "invalid_input",
            f"{listed_as} takes `call`, the name from the report, and `happened`, true or false. "
            "Nothing was settled.",
        )
    session.resolve(call, happened=happened, claim=True)
    now = "happened. Do not repeat it." if happened else "did not happen. It will run if you call it again."
    return tool_result(f"Recorded: {call} {now}", envelope("completed", call=call))
