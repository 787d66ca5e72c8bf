"""List the sessions, the last to change first.

Examples:
  counterfoil sessions
  counterfoil sessions login --json
"""

from collections import Counter
from dataclasses import asdict

from counterfoil.cli._output import counted, note, print_json, print_table
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.cli._stores import open_or_create


def configure(parser: Parser) -> None:
    parser.add_argument("text", nargs="?", default="", metavar="TEXT", help="only names that contain this")
    parser.add_argument("--limit", type=whole_number, metavar="N", help="at most this many")
    parser.takes_tenant()
    parser.runs(sessions)


def sessions(text: str, limit: int | None, tenant: str, location: str | None, as_json: bool) -> None:
    with open_or_create(location, tenant) as store:
        found = [info for info in store.sessions() if text.casefold() in info.name.casefold()][:limit]
        unknown = Counter(call.session for call in store.calls(status="unknown"))
        if as_json:
            print_json([{**asdict(info), "unknown": unknown[info.name]} for info in found])
        elif found:
            rows = ((s.name, s.format, s.position, unknown[s.name], s.updated) for s in found)
            print_table(("session", "format", "events", "unknown", "updated"), rows)
        else:
            which = f"No session's name contains {text!r}" if text else "There are no sessions"
            note(f"{which} in {store.location}. `counterfoil wrap`, `import` and the library make them.")
    if not as_json and (waiting := sum(unknown[info.name] for info in found)):
        note(f"{counted(waiting, 'call')} with an unknown outcome: see `counterfoil resolve`.")
