"""What a host's log says and its hooks do not: how calls ended, whose they are, and when it compacted."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from counterfoil.hosts.base import Result, ToolUse
from counterfoil.hosts.hooks.sessions import Agent, HostCall, calls_at, clock_lead_ms
from counterfoil.transcripts.endings import Ending, LoggedCall, recent_calls, script_ending
from counterfoil.transcripts.places import logs_of_agents, own_log

_SLACK_MS = 5_000  # a call is logged before its hook fires
_FOLLOWED_LOGS, _NEW_BYTES = 256, 32 * 1024 * 1024


class Logged(NamedTuple):
    result: Result
    at_ms: int | None  # by the store's clock
    is_delivered: bool | None  # None while the script that made it is running


def look_up(agent: Agent, calls: Sequence[HostCall], **how: int) -> dict[str, Logged]:
    """By ref, for those that the log shows to have ended. Only the end of the log is read."""
    if not (calls and agent.log):
        return {}
    with agent.ledger.db.read() as tx:
        lead_ms = clock_lead_ms(tx)
    found = {}
    for name in {_agent_of(agent, call) for call in calls}:
        its = sorted(
            (call for call in calls if _agent_of(agent, call) == name), key=lambda call: call.began_ms
        )
        ids = [call.intent.id for call in its if call.intent.id]
        logged = recent_calls(
            agent.host.name,
            agent.log,
            agent.conversation,
            ids if len(ids) == len(its) else (),
            agent=name,
            since_ms=its[0].began_ms - lead_ms - _SLACK_MS,
            **how,
        )
        for call in its:
            same = next((each for each in logged if _is_same(agent, call, each, lead_ms)), None)
            if same and same.ending:
                logged.remove(same)
                found[call.ref] = _logged(same.ending, lead_ms, same.is_delivered)
    return found


def _agent_of(agent: Agent, call: HostCall) -> str | None:
    return call.journal.name[len(agent.conversation) + 1 :] or None


def _is_same(agent: Agent, call: HostCall, logged: LoggedCall, lead_ms: int) -> bool:
    """An id may have been used before, and so may the arguments, where there is no id."""
    if logged.ending is None:
        return False
    after_ms = (logged.ending.at_ms or call.began_ms) + lead_ms - call.began_ms
    if call.intent.id:
        return logged.id == call.intent.id and after_ms > -_SLACK_MS
    return _use_of(agent, logged) == (call.intent.tool, call.intent.arguments) and after_ms >= 0


def _use_of(agent: Agent, logged: LoggedCall) -> tuple[str, dict[str, object]]:
    added = agent.host.added_arguments
    return logged.tool, {name: value for name, value in logged.arguments.items() if name not in added}


def _logged(ending: Ending, lead_ms: int, is_delivered: bool | None) -> Logged:
    result = Result(
        status="interrupted" if ending.is_interrupted and ending.status == "unknown" else ending.status,
        output=ending.text,
        saved=str(ending.saved) if ending.saved else None,
        directory=ending.directory,
        exit_code=ending.exit_code,
    )
    if ending.is_background:
        result = replace(result, status="background")
    return Logged(result, ending.at_ms and ending.at_ms + lead_ms, is_delivered)


def script_of(agent: Agent, call: HostCall) -> Logged | None:
    """How the script ended that made a call."""
    if not (agent.log and agent.host.is_from_script(call.intent.id)):
        return None
    with agent.ledger.db.read() as tx:
        lead_ms = clock_lead_ms(tx)
    ending = script_ending(agent.log, call.began_ms - lead_ms, agent=_agent_of(agent, call))
    return _logged(ending, lead_ms, ending.status == "completed") if ending else None


def better(agent: Agent, call: HostCall, guess: Result) -> Result:
    """The log's verdict, with whichever of the two has more of the output."""
    if (
        logged := look_up(agent, [call], margin_bytes=0).get(call.ref)
    ) is None or logged.result.status == "background":
        return guess
    return replace(logged.result, output=max(guess.output, logged.result.output, key=lambda it: len(str(it))))


def sub_agent_making(agent: Agent, use: ToolUse) -> str | None:
    """The sub-agent that is at work now, and whose log shows this call as still to end."""
    sql = """SELECT ref, session FROM calls
        WHERE owner = ? AND owner < 0 AND watched = 1 AND state = 'running' AND effect = 'idempotent'"""
    with agent.ledger.db.read() as tx:
        calls = calls_at(agent.ledger, tx, tx.all(sql, agent.owner))
        began = [call.began_ms - clock_lead_ms(tx) for call in calls if agent.action(call).kind == "agent"]
    if not (began and agent.log):
        return None
    for log in logs_of_agents(agent.host.name, agent.log, agent.conversation):
        with suppress(OSError):
            if log.stat().st_mtime * 1000 >= min(began) - _SLACK_MS:
                logged = recent_calls(agent.host.name, log, agent.conversation, agent=log.stem)
                if (use.tool, use.arguments) in (_use_of(agent, each) for each in logged if not each.ending):
                    return log.stem
    return None


class Compactions:
    """Reads what each log has gained since the last look. One that comes while nobody looks is missed."""

    def __init__(self) -> None:
        self._read_until: dict[Path, int] = {}
        self._lock = threading.Lock()

    def has_new(self, agent: Agent) -> bool:
        if not (agent.log and (sign := agent.host.compaction_in_log)):
            return False
        log = own_log(agent.host.name, agent.log, agent.conversation)
        with self._lock, suppress(OSError), log.open("rb") as file:
            size_bytes = file.seek(0, os.SEEK_END)
            start = self._read_until.pop(log, size_bytes)
            self._read_until[log] = size_bytes
            if len(self._read_until) > _FOLLOWED_LOGS:
                del self._read_until[next(iter(self._read_until))]
            file.seek(start)
            return sign in file.read(min(max(size_bytes - start, 0), _NEW_BYTES))
        return False
