"""The calls that wait for a person, as `resolve` and `approve` list, find and describe them."""

from counterfoil import Call, CounterfoilError, Store
from counterfoil.cli._output import local_time, note, one_line, print_json, print_table, say
from counterfoil.display.words import assignments, gist, visible
from counterfoil.values import strict_json


def waiting(store: Store, status: str, session: str | None) -> list[Call]:
    return store.calls(status=status, session=session, waits=True)


def print_waiting(calls: list[Call], as_json: bool, *, if_none: str) -> None:
    if as_json:
        print_json(calls)
        return
    if not calls:
        note(if_none)
    if unknown := [call for call in calls if call.status == "unknown"]:
        rows = ((c.key, c.session, c.tool, c.started, gist(assignments(c.arguments), 100)) for c in unknown)
        print_table(("call", "session", "tool", "started", "arguments"), rows)
        note("Settle one with `counterfoil resolve CALL --happened`, or --not-happened.")
    if awaiting := [call for call in calls if call.status == "awaiting_approval"]:
        say("\n\n".join(f"{call.key}\n{described(call)}" for call in awaiting))
        note("Grant one with `counterfoil approve CALL`, or add --deny.")


def call_named(store: Store, name: str, session: str | None) -> Call:
    """By its key, whatever its status, or else by its id among the unknown calls."""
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
            f"Several unknown calls have the id {name[:80]!a}. Nothing was changed. "
            f"Name one by its key: {gist(', '.join(sorted(keys)), 300)}.",
        )
    return calls[0]


def described(call: Call) -> str:
    assert call.started
    tool, when = call.tool, local_time(call.started)
    if call.status == "awaiting_approval":  # nothing is cut or hidden, since what is shown is what would run
        tool += f" of {call.server}" if call.server else ""
        heading = f"{tool} in {call.session}, asked for {when}, is awaiting approval."
        arguments = [
            visible(f"  {strict_json(name)}: {strict_json(v)}") for name, v in call.arguments.items()
        ]
    else:
        heading = f"{tool} in {call.session}, started {when}, is {call.status.replace('_', ' ')}."
        arguments = [f"  {gist(assignments({name: value}), 2_000)}" for name, value in call.arguments.items()]
    return "\n".join(map(one_line, (heading, *arguments)))
