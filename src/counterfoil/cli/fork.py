"""Branch a session at an event, without copying its artifacts.

Effects before the fork stay done, its sub-agents' too. The fork stays whole if its parent is deleted.

Examples:
  counterfoil fork fix-login second-try
  counterfoil fork fix-login second-try --at 42
"""

from counterfoil.cli._output import one_line, print_json, progress, say
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.cli._stores import open_existing, session_named


def configure(parser: Parser) -> None:
    parser.add_argument("parent", metavar="SESSION", help="the session to branch")
    parser.add_argument("name", metavar="NAME", help="the new session's name")
    parser.add_argument(
        "--at", type=whole_number, metavar="POSITION", help="the last event to keep, as `show` numbers it"
    )
    parser.takes_tenant()
    parser.runs(fork)


def fork(parent: str, name: str, at: int | None, tenant: str, location: str | None, as_json: bool) -> None:
    with open_existing(location, tenant) as store, progress("Forking") as advance:
        session = session_named(store, parent).fork(name, at=at, progress=advance)
        *_, forked = session.events(kinds=["forked"])
    if as_json:
        print_json({"session": name, **forked.data})
    else:
        say(f"Forked {one_line(name)} from {one_line(forked.data['parent'])} at event {forked.data['at']}.")
