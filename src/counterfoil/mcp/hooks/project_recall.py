"""`recall` over a project's other conversations, where the owner has chosen `setup --recall project`."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime

from counterfoil import CounterfoilError, Session, SessionInfo, Store
from counterfoil.hosts.hooks.core import Hooks
from counterfoil.mcp import builtin_tools
from counterfoil.mcp.protocol.results import OUTCOME, Json

_ARGUMENT = "conversation"
_MATCHES_OF_EACH = 3
_LEFT_OUT = "\n[Other conversations are left out. Search more narrowly.]"


def definition(tool: Json) -> Json:
    about = "Another conversation of this project to search or read, as a search names it."
    properties = tool["inputSchema"]["properties"] | {_ARGUMENT: {"type": "string", "description": about}}
    return tool | {
        "description": f"{tool['description']} A search also covers this project's earlier conversations.",
        "inputSchema": tool["inputSchema"] | {"properties": properties},
    }


def answer(
    store: Store,
    hooks: Hooks,
    session: Session,
    arguments: Json,
    listed_as: str,
    shows_whole: Callable[[str], bool],
) -> Json:
    """A search that has come to the end of its own conversation goes on through the others."""
    arguments = dict(arguments)
    if name := arguments.pop(_ARGUMENT, None):
        if name not in (session.name, *(other.name for other in _others(store, session))):
            raise CounterfoilError("not_found", f"This project has no conversation {name!r}. Search again.")
        session = store.session(name, create=False, on_drift="off")
    result = builtin_tools.answer(store, session, builtin_tools.RECALL, arguments, listed_as, shows_whole)
    if name or arguments.get("handle") or result["isError"] or result["_meta"][OUTCOME]["next_action"]:
        return result
    pattern: Json = {key: arguments[key] for key in ("search", "regex") if key in arguments}
    text = result["content"][0]["text"].rstrip()
    for found in _elsewhere(store, hooks, _others(store, session), pattern):
        longer = f"{text}{found}{_LEFT_OUT}"
        if found is None or len(longer.encode()) > store.limits.recall_chars or not shows_whole(longer):
            text += _LEFT_OUT
            break
        text += found
    result["content"][0]["text"] = text
    return result


def _others(store: Store, session: Session) -> list[SessionInfo]:
    project = session.labels.get("project")
    found = store.sessions(labels={"project": project}) if project else []
    return [other for other in found if other.name != session.name]


def _elsewhere(store: Store, hooks: Hooks, others: list[SessionInfo], pattern: Json) -> Iterator[str | None]:
    """The best first. A regex or a part of a word is looked for newest first. None if time runs out."""
    began = time.monotonic()
    ranked = hooks.related((other.name for other in others), pattern, began)
    for hit, section in ranked:
        yield _headed(hit.session, hit.at, section)
    for other in () if ranked else others:
        if time.monotonic() > began + store.limits.recall_seconds:
            yield None
        session = store.session(other.name, create=False, on_drift="off")
        if matches := session.recall(**pattern, limit=_MATCHES_OF_EACH).partition("\n")[2].rstrip():
            yield _headed(other.name, other.updated, matches)


def _headed(conversation: str, at: datetime, matches: str) -> str:
    how = f'For more, and to read an @ handle, add {_ARGUMENT}="{conversation}".'
    return f"\n[In another conversation, of {at:%Y-%m-%d}. {how}]\n{matches}"
