"""No effect is repeated blindly: what a host's call is told when an identical one bears on it.

A hook cannot wait or replay, as `calls/table.py` would. It can only refuse, and say what is known.

| The identical call | A command, or one that the person stopped | Any other write |
|---|---|---|
| is running, and its host waits for it | runs | runs |
| went to the background | runs | is refused |
| was cut off | is refused once | is refused until it is settled |
| completed, and the model never heard | is refused once, with the result | the same |
"""

from typing import NamedTuple

from counterfoil.calls import hosted, wording
from counterfoil.calls.events import Missed, Warned
from counterfoil.calls.request import CallRequest
from counterfoil.calls.state import outcome_of, state_of
from counterfoil.calls.table import State
from counterfoil.db import Transaction
from counterfoil.hosts.hooks.sessions import Agent, HostCall, calls_at
from counterfoil.ledger import marks
from counterfoil.values import strict_json

_RESULT_CHARS, _OTHERS = 1_500, 10
_ASK_AGAIN = "If it should run even so, ask for it again and it will."


class Ruling(NamedTuple):
    refusal: str | None = None
    warned: tuple[HostCall, ...] = ()  # the refusal tells of these
    delivered: tuple[HostCall, ...] = ()  # and gives the results of these
    claimed: tuple[
        HostCall, ...
    ] = ()  # the model knows of these, and by asking says that they did not happen


def rule(agent: Agent, tx: Transaction, request: CallRequest, own_ref: str | None) -> Ruling:
    """Call it in the transaction that writes the intent, so that of two rivals the second sees the first."""
    rulings = [_rule_on(agent, tx, call) for call in _identical(agent, tx, request) if call.ref != own_ref]
    if refusals := [ruling for ruling in rulings if ruling.refusal]:
        warned = tuple(call for ruling in refusals for call in ruling.warned)
        return refusals[-1]._replace(refusal=f"[Counterfoil] Not run: {refusals[-1].refusal}", warned=warned)
    return Ruling(claimed=tuple(call for ruling in rulings for call in ruling.claimed))


def _identical(agent: Agent, tx: Transaction, request: CallRequest) -> list[HostCall]:
    calls = agent.open_calls(tx, request.likeness)
    if request.reach_name:
        sql = """SELECT ref, session FROM calls
            WHERE likeness = ? AND watched = 1 AND reach = ? AND state <> 'completed' AND updated_ms > ?"""
        since_ms = tx.now_ms() - int(agent.ledger.limits.hold_seconds * 1000)
        found = tx.all(sql, request.likeness, request.reach_name, since_ms)
        calls[:0] = [call for call in calls_at(agent.ledger, tx, found) if not agent.is_in_conversation(call)]
    return calls


def _rule_on(agent: Agent, tx: Transaction, call: HostCall) -> Ruling:
    if call.row.state == "completed":
        return _unheard(agent, tx, call) if is_missed(agent, tx, call) else Ruling()
    is_command, ago = agent.action(call).kind == "shell", wording.age(tx.now_ms() - call.began_ms)
    if call.row.state == "running" and hosted.is_alive(call.intent.process):
        if is_command or not call.background:
            return Ruling()
        return Ruling(f"an identical call, made {ago} ago, is still running in the background. Wait for it.")
    now = state_of(agent.ledger, tx, call.ref)
    if now is None or now.state not in (State.RUNNING, State.ABANDONED, State.INTERRUPTED):
        return Ruling()
    was_stopped = call.was_stopped(tx)
    if not (is_command or was_stopped):
        return Ruling(_until_settled(agent, call, ago), warned=(call,))
    if marks.position(tx, agent.journal.id, Warned.kind, call.ref):
        return Ruling(claimed=(call,) if now.state is State.INTERRUPTED else ())
    what = f"an identical {'command' if is_command else 'call'}, started {ago} ago,"
    if pid := hosted.surviving_command(call.intent, call.began_ms):
        known = (
            f"{what} was cut off from you and is still running, as process {pid}. Wait for it, or stop it."
        )
    else:
        how = "stopped by the user" if was_stopped else "cut off"
        known = f"{what} was {how}, so its outcome is unknown. It may have taken effect: check that first."
    return Ruling(f"{known} {_ASK_AGAIN}", warned=(call,))


def _until_settled(agent: Agent, call: HostCall, ago: str) -> str:
    how = f"tell the user, who can run `counterfoil resolve {call.ref}`"
    if tool := agent.name_for("resolve_call"):
        how = f'say so with {tool}(call="{call.ref}", happened=true or false), or {how}'
    return (
        f"an identical call, started {ago} ago, was cut off, so its outcome is unknown. Running it again "
        "could repeat its effect, so it is held back until that is settled. "
        f"Check whether it happened, then {how}."
    )


def is_missed(agent: Agent, tx: Transaction, call: HostCall) -> bool:
    """Whether it was lately found to have completed without the model's hearing of it."""
    if not call.is_undelivered:
        return False
    found = marks.record(tx, call.journal.id, Missed.kind, call.ref)
    since_ms = found.at_ms if found else call.row.updated_ms if call.row.settled_by else 0
    return tx.now_ms() - since_ms < agent.ledger.limits.retry_window_seconds * 1000


def _unheard(agent: Agent, tx: Transaction, call: HostCall) -> Ruling:
    """In a script a refusal throws. If each call were refused in turn, the script might never get through."""
    result = wording.clipped(outcome_of(tx, call.row)[1].text, _RESULT_CHARS)
    lines = [
        f"an identical call completed {wording.age(tx.now_ms() - call.row.updated_ms)} ago, though you may "
        f"not have been told. {_ASK_AGAIN} Its result was:\n{result or '(no output)'}"
    ]
    others = []
    if agent.host.is_from_script(call.intent.id):
        others = [
            other
            for other in agent.open_calls(tx)
            if other.ref != call.ref and other.is_ours and is_missed(agent, tx, other)
        ]
    if others:
        lines += ["These calls completed too, and will run again if you ask for them:"]
        lines += [f"- {described(agent, other)}" for other in others[-_OTHERS:]]
        lines += [f"- and {len(others) - _OTHERS} before them"] * (len(others) > _OTHERS)
    return Ruling("\n".join(lines), delivered=(call, *others))


def described(agent: Agent, call: HostCall) -> str:
    """On one short line."""
    action, arguments = agent.action(call), call.intent.arguments
    if isinstance(arguments.get("command"), str) and action.kind != "edit":
        what = f"`{arguments['command']}`"
    else:
        what = ", ".join(action.files) or strict_json(arguments)
    return f"{wording.one_line(call.intent.tool, 60)} {wording.one_line(what, 140)}"
