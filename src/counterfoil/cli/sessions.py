"""List the sessions, the last to change first.

Examples:
  counterfoil sessions
  counterfoil sessions --label host=codex --since 7d
  counterfoil sessions login --json
"""

import sys
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from counterfoil import CounterfoilError, SessionInfo, Store
from counterfoil.cli._filters import add_labels, add_limit, add_since
from counterfoil.cli._output import counted, note, print_json, print_table
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_or_create
from counterfoil.display.words import gist

_A_SCREENFUL = 50
_SHOWN_LABELS = ("host", "project", "title")


def configure(parser: Parser) -> None:
    parser.add_argument("text", nargs="?", default="", metavar="TEXT", help="only names or titles with this")
    add_labels(parser, "only those with this label")
    add_since(parser, "those changed")
    add_limit(parser, f"at most this many (default: all, or {_A_SCREENFUL} on a terminal)")
    parser.takes_tenant()
    parser.runs(sessions)


def sessions(
    text: str, limit: int | None, tenant: str, location: str | None, as_json: bool, **filters: Any
) -> None:
    fits_screen = limit is None and not as_json and sys.stdout.isatty()
    with open_or_create(location, tenant) as store:
        found = store.sessions(matching=text, limit=_A_SCREENFUL + 1 if fits_screen else limit, **filters)
        has_more = fits_screen and len(found) > _A_SCREENFUL
        found = found[:_A_SCREENFUL] if has_more else found
        unknown = _unknown_calls(store, found)
        if as_json:
            print_json([{**asdict(info), "unknown": unknown[info.name]} for info in found])
        elif found:
            _list(found, unknown)
        else:
            which = f"No session's name contains {text!r}" if text else "There are no sessions"
            which = "No session matches" if any(filters.values()) else which
            note(
                f"{which} in {store.location}. `counterfoil setup`, `sync`, `wrap` and the library make them."
            )
    if has_more:
        note(f"These are the {len(found)} that changed last. --limit shows more.")
    if not as_json and (waiting := sum(unknown[info.name] for info in found)):
        note(f"{counted(waiting, 'call')} with an unknown outcome: see `counterfoil resolve`.")


def _unknown_calls(store: Store, found: list[SessionInfo]) -> Counter[str]:
    """For a page, those of its sessions alone: a store gathers many calls that people stopped."""
    if len(found) <= _A_SCREENFUL:
        with suppress(CounterfoilError):  # one has just been deleted
            each = (store.calls(status="unknown", session=info.name, waits=True) for info in found)
            return Counter(call.session for calls in each for call in calls)
    return Counter(call.session for call in store.calls(status="unknown", waits=True))


def _list(found: list[SessionInfo], unknown: Counter[str]) -> None:
    labels = [name for name in _SHOWN_LABELS if any(name in info.labels for info in found)]

    def row(info: SessionInfo) -> tuple[object, ...]:
        shown = info.labels | {"title": gist(info.labels.get("title", ""), 60)}
        return (
            info.name,
            info.format,
            info.position,
            unknown[info.name],
            info.updated,
            *map(shown.get, labels),
        )

    print_table(("session", "format", "events", "unknown", "updated", *labels), map(row, found))
