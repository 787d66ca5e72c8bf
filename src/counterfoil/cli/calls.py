"""List recorded calls, the newest first.

Examples:
  counterfoil calls --session .
  counterfoil calls --tool refund --where order=7
  counterfoil calls --status failed --label host=codex --since 7d
"""

import sys
from operator import attrgetter
from typing import Any

from counterfoil import Call
from counterfoil.cli._filters import Pairs, add_labels, add_limit, add_since
from counterfoil.cli._output import note, print_json, print_table
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing, session_named
from counterfoil.display.words import assignments, gist

_A_SCREENFUL = 50


def configure(parser: Parser) -> None:
    parser.add_argument("--tool", metavar="NAME", help="only calls of this tool")
    parser.add_argument("--status", help="such as completed, failed, unknown, denied or awaiting_approval")
    parser.add_argument("--where", action=Pairs, metavar="ARG=VALUE", help="only those with this argument")
    parser.add_argument("--session", metavar="NAME", help="only those of this session")
    add_labels(parser, "only those of sessions with this label")
    add_since(parser, "those started")
    add_limit(parser, f"at most this many (default: all, or {_A_SCREENFUL} on a terminal)")
    parser.takes_tenant()
    parser.runs(calls)


def calls(
    session: str | None, limit: int | None, tenant: str, location: str | None, as_json: bool, **filters: Any
) -> None:
    fits_screen = limit is None and not as_json and sys.stdout.isatty()
    with open_existing(location, tenant) as store:
        name = None if session is None else session_named(store, session).name
        found = store.calls(session=name, limit=_A_SCREENFUL + 1 if fits_screen else limit, **filters)
    found = sorted(found, key=attrgetter("started"))[::-1]  # with no filter they come session by session
    if as_json:
        print_json(found)
    elif not found:
        note("No call matches." if name or any(filters.values()) else "No call has been recorded yet.")
    else:
        shown = found[:_A_SCREENFUL] if fits_screen else found
        print_table(("call", "session", "tool", "status", "started", "took", "arguments"), map(_row, shown))
        if len(shown) < len(found):
            note(f"These are the newest {len(shown)}. --limit shows more.")


def _row(call: Call) -> tuple[object, ...]:
    took = f"{(call.ended - call.started).total_seconds():.1f}s" if call.started and call.ended else None
    return (
        call.key,
        call.session,
        call.tool,
        call.status,
        call.started,
        took,
        gist(assignments(call.arguments), 80),
    )
