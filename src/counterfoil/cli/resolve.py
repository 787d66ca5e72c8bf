"""Settle a call whose outcome is unknown, or list the calls that wait for that.

Find out first whether the call took effect. After --happened it counts as completed and is not run again.
After --not-happened it runs when it is next asked for.

With --check, exit with 1 while any call waits for a person: to be settled, or to be approved.

Examples:
  counterfoil resolve
  counterfoil resolve --check
  counterfoil resolve call-6b2e4d93sj4yzdm3ocwz --happened --result "Sent at 14:02."
  counterfoil resolve call_0 --session fix-login --not-happened
"""

from functools import partial

from counterfoil.cli._output import note, one_line, print_json, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing, session_named
from counterfoil.cli._waiting import call_named, described, print_waiting, waiting


def configure(parser: Parser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="CALL", help="the call's key, or the id it was asked under"
    )
    answers = parser.add_mutually_exclusive_group()
    answer = partial(answers.add_argument, dest="happened", action="store_const")
    answer("--happened", const=True, help="it took effect")
    answer("--not-happened", const=False, help="it did not")
    parser.add_argument("--result", metavar="TEXT", help="with --happened: the result to give the model")
    parser.add_argument("--session", metavar="NAME", help="look in this session alone")
    parser.add_argument(
        "--check", action="store_true", help="list all that wait, and exit with 1 if any does"
    )
    parser.takes_tenant()
    parser.runs(partial(resolve, parser))


def resolve(
    parser: Parser,
    name: str | None,
    happened: bool | None,
    result: str | None,
    session: str | None,
    check: bool,
    tenant: str,
    location: str | None,
    as_json: bool,
) -> int:
    if check and name is not None:
        parser.error("--check goes without a call")
    if result is not None and not happened:
        parser.error("--result goes with --happened")
    if name is None and happened is not None:
        parser.error("name the call to settle; `counterfoil resolve` lists them")
    with open_existing(location, tenant) as store:
        session = None if session is None else session_named(store, session).name
        if name is None:
            statuses = ("unknown", "awaiting_approval") if check else ("unknown",)
            calls = [call for status in statuses for call in waiting(store, status, session)]
            print_waiting(
                calls, as_json, if_none="No call waits." if check else "No call waits to be settled."
            )
            return int(check and bool(calls))
        call = call_named(store, name, session)
        if happened is None:
            note(described(call))
            parser.error("check whether it took effect, then add --happened or --not-happened")
        assert call.key
        store.resolve(call.key, happened=happened, result=result)
    if as_json:
        print_json({"key": call.key, "session": call.session, "tool": call.tool, "happened": happened})
    elif happened:
        say(f"Settled: {one_line(call.tool)} happened, and will not be run again.")
    else:
        say(f"Settled: {one_line(call.tool)} did not happen, and runs when it is next asked for.")
    return 0
