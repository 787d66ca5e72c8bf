"""Take back what a session and its sub-agents changed, by edits or by commands.

It is all or nothing, and is refused if it would overwrite later work. The undo has a receipt of its own, so
it can be undone too. The agent is told at its next prompt.

Examples:
  counterfoil undo . --list
  counterfoil undo . --last --dry-run
  counterfoil undo . --last
  counterfoil undo . --file src/app.py
  counterfoil undo fix-login edit-4cw4s225to
  counterfoil undo fix-login
"""

from typing import Any

from counterfoil import Receipt, Session
from counterfoil.cli._mounts import add_mounts
from counterfoil.cli._output import note, one_line, print_json, print_table, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing, session_named

_COMMAND_CHARS = 60
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="SESSION", help="the session's name, or . for this project's latest")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("receipt", metavar="RECEIPT", nargs="?", help="the change (default: all that stand)")
    which.add_argument(
        "--last", metavar="N", nargs="?", type=int, const=1, help="the last change that stands, or the last N"
    )
    which.add_argument("--to", metavar="POSITION", type=int, help="everything after this position")
    which.add_argument(
        "--list", dest="only_list", action="store_true", help="list the receipts, and undo nothing"
    )
    for flag, name, does in (("--file", "files", "undo only"), ("--keep", "keep", "leave as it is")):
        words = f"{does} this file or directory; may be repeated"
        parser.add_argument(flag, dest=name, metavar="PATH", action="append", default=[], help=words)
    parser.add_argument("--dry-run", action="store_true", help="show the diff, and change nothing")
    parser.add_argument("--force", action="store_true", help="undo an uncertain receipt too")
    add_mounts(parser)
    parser.takes_tenant()
    parser.runs(undo)


def undo(
    name: str,
    receipt: str | None,
    only_list: bool,
    mounts: dict[str, Any],
    location: str | None,
    tenant: str,
    as_json: bool,
    **how: Any,
) -> None:
    with open_existing(location, tenant) as store:
        session = session_named(store, name)
        if only_list:
            return _list(session, as_json)
        if mounts and not how["dry_run"]:
            session.workspace(mounts)  # which remembers them
        reply = session.undo(receipt, mounts=mounts or None, **how)
    if as_json:
        return print_json({**reply.data, "text": reply.text})
    for path, diff in reply.data.get("diffs", {}).items():
        say(one_line(path), style="bold")
        for line in diff.removeprefix(f"--- {path}\n+++ {path}\n").split("\n"):
            say(line, style=_STYLES.get(line[:1]))
        say()
    return say(reply.text)


def _list(session: Session, as_json: bool) -> None:
    receipts = session.receipts(children=True, look=True)
    if as_json:
        return print_json(receipts)
    for event in session.events(kinds=["unwatched"]):
        note(f"{one_line(event.data['root'])} was not watched: it {event.data['reason']}.")
    if not receipts:
        return note("This session has made no edits.")
    rows = [
        (
            each.id,
            each.at,
            _state(each),
            each.summary.partition("\n")[0],
            _command(each),
            each.position if each.session == session.name else each.session.removeprefix(session.name),
        )
        for each in receipts
    ]
    return print_table(("receipt", "time", "state", "edit", "command", "position"), rows)


def _state(receipt: Receipt) -> str:
    states = {"undone": receipt.undone, "expired": receipt.expired, "uncertain": receipt.uncertain}
    return next((state for state, holds in states.items() if holds), "stands")


def _command(receipt: Receipt) -> str:
    line = " ".join((receipt.command or receipt.tool).split())
    return line if len(line) <= _COMMAND_CHARS else f"{line[: _COMMAND_CHARS - 1]}…"
