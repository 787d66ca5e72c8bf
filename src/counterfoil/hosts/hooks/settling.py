"""Ending the calls that got no hook afterwards.

A missing hook does not mean unknown: a denied call never ran, and a failed patch failed. So the host's log
is asked first. A call is unknown only if the log says that it was cut off, or its host has died.
"""

from collections.abc import Sequence
from typing import Literal

from counterfoil.calls import hosted
from counterfoil.db import Transaction
from counterfoil.hosts.base import Result
from counterfoil.hosts.hooks import delivery, host_log, recording
from counterfoil.hosts.hooks.briefing import was_told_unknown
from counterfoil.hosts.hooks.host_log import Logged
from counterfoil.hosts.hooks.sessions import Agent, HostCall, calls_at

Moment = Literal["call", "start", "interrupt", "turn_end", "later"]

# No host holds back more results than this, so older ones are delivered, and a long turn costs no more.
_UNDELIVERED, _AT_ONCE = 32, 16
_LATELY_MS = 120_000
# What a script throws when the host will not make its call.
_NO_COMMAND, _NO_PATCH = "exec_command failed", "apply_patch verification failed"


def settle_all(agent: Agent, moment: Moment) -> None:
    """A turn's end speaks only for its own agent, since a sub-agent may work on in the background."""
    with agent.ledger.db.read() as tx:
        calls = agent.open_calls(tx)
    is_for_all = agent.name is None and (moment != "turn_end" or not agent.host.names_agents)
    _settle(agent, [call for call in calls if is_for_all or agent.is_own(call)], moment)


def settle_for_write(agent: Agent, likeness: bytes) -> None:
    """What bears on a write that is about to start: identical calls, and writes that may be over."""
    sql = """SELECT ref, session, state FROM calls
        WHERE owner = ? AND owner < 0 AND watched = 1 AND effect = 'write'"""
    with agent.ledger.db.read() as tx:
        rows = sorted(tx.all(sql, agent.owner))
        done = [row[:2] for row in rows if row[2] == "completed"]
        running = [row[:2] for row in rows if row[1:] == (agent.journal.id, "running")]
        places = running + (done[:_AT_ONCE] if len(done) >= _UNDELIVERED + _AT_ONCE else [])
        calls = [call for call in calls_at(agent.ledger, tx, places) if not call.background]
        calls += agent.open_calls(tx, likeness)
    if calls:
        _settle(agent, list({call.ref: call for call in calls}.values()), "call")


def _settle(agent: Agent, calls: Sequence[HostCall], moment: Moment) -> None:
    with agent.ledger.db.read() as tx:
        unended = [
            call
            for call in calls
            if call.is_ours and (call.row.state == "running" or _may_not_have_run(agent, tx, call))
        ]
        # To look for these, the log would be read from far back.
        old_ms = 0 if moment == "later" else tx.now_ms() - _LATELY_MS
        sought = [
            call
            for call in unended
            if not (call.background and call.began_ms < old_ms and hosted.is_alive(call.intent.process))
        ]
    logged = host_log.look_up(agent, sought)
    undelivered = [call for call in calls if call.is_undelivered]
    for call in unended:
        result, at_ms = _ending(agent, call, logged.get(call.ref), moment)
        if result and recording.end(agent, call, result, at_ms) and result.status == "completed":
            undelivered += [call] * call.row.writes
    if undelivered:
        delivery.decide(agent, undelivered, has_moved_on=moment in ("call", "turn_end"))


def _may_not_have_run(agent: Agent, tx: Transaction, call: HostCall) -> bool:
    """An interrupt does not say whether a call had started, and the log may tell only afterwards."""
    return call.row.writes and call.was_stopped(tx) and not was_told_unknown(agent, tx, call)


def _ending(
    agent: Agent, call: HostCall, logged: Logged | None, moment: Moment
) -> tuple[Result | None, int | None]:
    status = logged.result.status if logged else None
    if logged and status in ("completed", "denied"):
        return logged.result, logged.at_ms
    if call.row.state != "running":
        return None, None
    if logged and status == "failed":
        return logged.result, logged.at_ms
    if call.intent.process is None:  # a log's own call, which its hook may be about to announce
        return None, None
    has_host = hosted.is_alive(call.intent.process)
    if logged and status != "background" and has_host:
        return logged.result, logged.at_ms
    if not (logged or call.background) and (scripted := _by_its_script(agent, call, has_host)):
        return scripted
    if has_host:
        return _while_its_host_lives(agent, call, logged, moment), None
    if hosted.surviving_command(call.intent, call.began_ms):
        return None, None
    return Result(status="interrupted" if status == "interrupted" else "unknown"), None


def _by_its_script(agent: Agent, call: HostCall, has_host: bool) -> tuple[Result, int | None] | None:
    """For a call that is not in the log, though its script has ended.

    One that the host would not make leaves no trace but an exception. Any other command was left running.
    """
    is_patch = agent.action(call).kind == "edit"
    script = host_log.script_of(agent, call) if is_patch or "command" in call.intent.arguments else None
    if script is None or script.result.status in ("unknown", "interrupted"):
        return None
    _, sign, error = str(script.result.output).partition(_NO_PATCH if is_patch else _NO_COMMAND)
    if sign and not hosted.surviving_command(call.intent, call.began_ms):
        return Result(status="failed" if is_patch else "denied", output=sign + error), script.at_ms
    if is_patch:
        return Result(status="failed", output=script.result.output), script.at_ms
    return (_left_running(call), None) if has_host else None


def _left_running(call: HostCall) -> Result:
    return Result(status="background", task=call.intent.id)  # under which the log will have its end


def _while_its_host_lives(
    agent: Agent, call: HostCall, logged: Logged | None, moment: Moment
) -> Result | None:
    if call.background:
        is_over = not call.background.task and not hosted.surviving_command(call.intent, call.began_ms)
        ended = "It ended in the background. The host did not say how."
        return Result(status="completed", output=ended) if is_over else None
    if logged:
        return logged.result
    if call.row.owner != agent.owner or moment not in ("interrupt", "turn_end"):
        return None
    if moment == "interrupt":
        return Result(status="interrupted")
    # The turn is over, so the call was not cut off, and the host has kept quiet about it.
    if agent.host.is_from_script(call.intent.id) and agent.action(call).kind == "shell":
        return _left_running(call)
    if hosted.surviving_command(call.intent, call.began_ms):
        return Result(status="background")
    if agent.host.reports_failures:
        return Result(status="denied", output="Not run: the host did not start it.")
    if agent.action(call).kind in ("shell", "other"):
        return Result(status="unknown")
    return Result(status="failed", output="It gave no result.")
