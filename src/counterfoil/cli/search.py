"""Search every session's prompts, replies, calls and results.

The words may stand in any order and form. Put a phrase in double quotes, inside your shell's own.

Examples:
  counterfoil search flaky checkout
  counterfoil search '"connection refused"' --project . --since 30d
  counterfoil search --file src/cart.py
"""

import shlex
from typing import Any

from counterfoil import CounterfoilError, SearchHit
from counterfoil.cli._filters import add_labels, add_limit, add_since
from counterfoil.cli._output import local_time, note, one_line, print_json, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_or_create, session_named
from counterfoil.display.words import gist

_ADVICE = "`counterfoil sync` brings in your agents' logs."


def configure(parser: Parser) -> None:
    parser.add_argument("words", nargs="*", metavar="WORD", help="put -- before one that starts with a dash")
    parser.add_argument(
        "--project", nargs="?", const=".", metavar="DIR", help="only this directory's project"
    )
    parser.add_argument("--session", metavar="SESSION", help="only this session and its sub-agents")
    parser.add_argument("--tool", metavar="NAME", help="only this tool's calls and results")
    parser.add_argument(
        "--file", metavar="PATH", help="what read or changed this file; with words, only in those sessions"
    )
    add_labels(parser, "only sessions with this label")
    add_since(parser, "what happened")
    add_limit(parser, "at most this many (default: 10)")
    parser.set_defaults(limit=10)
    parser.takes_tenant()
    parser.runs(search)


def search(
    words: list[str], session: str | None, tenant: str, location: str | None, as_json: bool, **filters: Any
) -> None:
    if not words and filters["file"] is None:
        raise CounterfoilError("invalid_input", "Give the words to search for, or --file PATH.")
    with open_or_create(location, tenant) as store:
        name = None if session is None else session_named(store, session).name
        hits = store.search(" ".join(words), session=name, **filters)
        if as_json:
            print_json({"hits": hits})
            return
        if not hits:
            within = f" for the project at {filters['project']}" if filters["project"] else ""
            note(one_line(f"Nothing was found in {store.location}{within}. ") + _ADVICE)
        elif hits[0].partial:
            note("Nothing has all of these words. These have some.")
        # A URL may hold a password, so it is not repeated.
        flags = ["--store", store.location] if location and "://" not in location else []
        flags += [] if tenant == "default" else ["--tenant", tenant]
        for number, hit in enumerate(hits):
            _show(hit, flags, is_first=not number)


def _show(hit: SearchHit, flags: list[str], *, is_first: bool) -> None:
    what = f"{hit.tool} {hit.kind}" if hit.tool else hit.kind
    heading = one_line(f"{local_time(hit.at)[:-3]}  {what}  in {gist(hit.title or hit.session, 70)}")
    say(heading if is_first else f"\n{heading}", style="bold")
    say(f"  {one_line(hit.snippet)}")
    opening = ["show", hit.session, "--at", str(hit.position)]
    if hit.handle:
        opening = ["cat", hit.handle, "--offset", str(hit.offset)]
    say(f"  {one_line(shlex.join(['counterfoil', *opening, *flags]))}", style="dim")
