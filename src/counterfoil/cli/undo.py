"""Reverse one of a session's edits, or all of them.

It is all or nothing, and is refused if it would overwrite later work. The undo has a receipt of its own, so
it can be undone too. An agent that resumes is told that its files have changed.

Examples:
  counterfoil undo fix-login --list
  counterfoil undo fix-login edit-4cw4s225to
  counterfoil undo fix-login
"""

from typing import Any

from counterfoil import Session
from counterfoil.cli._mounts import add_mounts
from counterfoil.cli._output import note, print_json, print_table, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="SESSION", help="the session's name")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("receipt", metavar="RECEIPT", nargs="?", help="the edit (default: all that stand)")
    which.add_argument(
        "--list", dest="only_list", action="store_true", help="list the receipts, and undo nothing"
    )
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
) -> None:
    with open_existing(location, tenant) as store:
        session = store.session(name, create=False)
        if only_list:
            return _list(session, as_json)
        if not receipt and not mounts and not session.mounts():
            text, data = (
                "This session has no edits to undo. Nothing was written.",
                {"applied": False, "undone": []},
            )
        else:
            reply = session.workspace(mounts or None).undo(receipt, unseen=True)
            text, data = reply.text, dict(reply.data)
    return print_json({**data, "text": text}) if as_json else say(text)


def _list(session: Session, as_json: bool) -> None:
    receipts = session.receipts()
    if as_json:
        return print_json(receipts)
    if not receipts:
        return note("This session has made no edits.")
    rows = [
        (each.id, each.at, "undone" if each.undone else "stands", each.summary.partition("\n")[0])
        for each in receipts
    ]
    return print_table(("receipt", "time", "state", "edit"), rows)
