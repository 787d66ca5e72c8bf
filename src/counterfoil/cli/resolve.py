"""Settle a call whose outcome is unknown, or list the calls that wait for that.

Find out first whether the call took effect. After --happened it counts as completed and is not run again.
After --not-happened it runs when it is next asked for.

Examples:
  counterfoil resolve
  counterfoil resolve call-6b2e4d93sj4yzdm3ocwz --happened --result "Sent at 14:02."
  counterfoil resolve call_0 --session fix-login --not-happened
"""

from functools import partial

from counterfoil import Call, CounterfoilError, Store
from counterfoil.cli._output import local_time, note, one_line, print_json, print_table, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing
from counterfoil.display.words import assignments, gist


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
    parser.takes_tenant()
    parser.runs(partial(resolve, parser))


def resolve(
    parser: Parser,
    name: str | None,
    happened: bool | None,
    result: str | None,
    session: str | None,
    tenant: str,
    location: str | None,
    as_json: bool,
) -> None:
    if result is not None and not happened:
        parser.error("--result goes with --happened")
    if name is None and happened is not None:
        parser.error("name the call to settle; `counterfoil resolve` lists them")
    with open_existing(location, tenant) as store:
        if name is None:
            _list(store.calls(status="unknown", session=session), as_json)
            return
        call = _find(store, name, session)
        if happened is None:
            note(_described(call))
            parser.error("check whether it took effect, then add --happened or --not-happened")
        assert call.key
        store.resolve(call.key, happened=happened, result=result)
    if as_json:
        print_json({"key": call.key, "session": call.session, "tool": call.tool, "happened": happened})
    elif happened:
        say(f"Settled: {one_line(call.tool)} happened, and will not be run again.")
    else:
        say(f"Settled: {one_line(call.tool)} did not happen, and runs when it is next asked for.")


def _list(calls: list[Call], as_json: bool) -> None:
    if as_json:
        print_json(calls)
    elif calls:
        rows = ((c.key, c.session, c.tool, c.started, gist(assignments(c.arguments), 100)) for c in calls)
        print_table(("call", "session", "tool", "started", "arguments"), rows)
        note("Settle one with `counterfoil resolve CALL --happened`, or --not-happened.")
    else:
        note("No call waits to be settled.")


def _find(store: Store, name: str, session: str | None) -> Call:
    calls = store.calls(key=name, session=session) or [
        call for call in store.calls(status="unknown", session=session) if call.id == name
    ]
    if not calls:
        raise CounterfoilError(
            "not_found", f"No unknown call is named {name[:80]!a}. `counterfoil resolve` lists them."
        )
    if len(keys := {str(call.key) for call in calls}) > 1:
        raise CounterfoilError(
            "ambiguous_call",
            f"Several unknown calls have the id {name[:80]!a}. Nothing was settled. "
            f"Name one by its key: {gist(', '.join(sorted(keys)), 300)}.",
        )
    return calls[0]


def _described(call: Call) -> str:
    assert call.started
    heading = f"{call.tool} in {call.session}, started {local_time(call.started)}, is {call.status}."
    arguments = (f"  {gist(assignments({name: value}), 2_000)}" for name, value in call.arguments.items())
    return "\n".join(map(one_line, (heading, *arguments)))
