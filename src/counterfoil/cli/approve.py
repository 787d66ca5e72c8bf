"""Grant or deny a call that is awaiting approval, or list the calls that are.

A call is decided once. This runs nothing: a granted call runs, with exactly the arguments that are listed,
when its program resumes the run or its model asks for it again. The model is told the note of a denial.

Examples:
  counterfoil approve
  counterfoil approve call-6b2e4d93sj4yzdm3ocwz --note "Checked with the warehouse."
  counterfoil approve call-6b2e4d93sj4yzdm3ocwz --deny --note "Past the 30 days."
"""

from functools import partial

from counterfoil import CounterfoilError
from counterfoil.cli._output import one_line, print_json, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing, session_named
from counterfoil.cli._waiting import print_waiting, waiting


def configure(parser: Parser) -> None:
    parser.add_argument("key", nargs="?", metavar="CALL", help="the call's key")
    parser.add_argument("--deny", action="store_true", help="it is never to run")
    parser.add_argument("--note", metavar="TEXT", help="why")
    parser.add_argument("--by", metavar="NAME", help="who decided; by default, your account")
    parser.add_argument("--session", metavar="NAME", help="look in this session alone")
    parser.takes_tenant()
    parser.runs(partial(approve, parser))


def approve(
    parser: Parser,
    key: str | None,
    deny: bool,
    note: str | None,
    by: str | None,
    session: str | None,
    tenant: str,
    location: str | None,
    as_json: bool,
) -> None:
    if key is None and (deny or note is not None or by is not None):
        parser.error("name the call to decide; `counterfoil approve` lists them")
    with open_existing(location, tenant) as store:
        session = None if session is None else session_named(store, session).name
        if key is None:
            print_waiting(
                waiting(store, "awaiting_approval", session), as_json, if_none="No call awaits approval."
            )
            return
        # By its key alone: an id may have passed to another call since the list was read.
        if session is not None and not store.calls(key=key, session=session):
            raise CounterfoilError("not_found", f"The session {session!r} has no call {key[:80]!a}.")
        call = store.approve(key, granted=not deny, by=by, note=note)
    if as_json:
        print_json(call)
    elif deny:
        say(f"Denied: {one_line(call.tool)} will not run.")
    else:
        say(f"Approved: {one_line(call.tool)} runs when it is next asked for.")
