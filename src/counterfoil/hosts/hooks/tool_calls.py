"""The hooks around one call."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from counterfoil.calls import wording
from counterfoil.calls.events import PermissionAsked, Warned
from counterfoil.calls.settle import settle
from counterfoil.calls.state import outcome_of
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.hosts.base import After, Reply, Result, ToolUse
from counterfoil.hosts.hooks import holds, host_log, recording, settling, watching
from counterfoil.hosts.hooks.sessions import Agent, HostCall, call_in
from counterfoil.ledger.events import Delivered, Outcome, Output
from counterfoil.values import is_recall

_log = logging.getLogger("counterfoil")


def before(agent: Agent, use: ToolUse) -> Reply:
    """The intent is durable before the host hears that it may go on. A refused call is one that never ran."""
    request = recording.request_for(agent, use)
    if request.effect == "write":
        settling.settle_for_write(agent, request.likeness)
    with agent.journal.write(synced=request.needs_sync, locks=request.locks) as writer:
        ref = None
        known = agent.call_under(writer.tx, use.id) if use.id else None
        if known and known.row.state == "running" and known.intent.tool == use.tool:
            if known.row.owner == agent.owner and known.intent.request == request.digest:
                return Reply()  # the hook is installed twice
            ref = known.ref if known.intent.owner is None else None  # it was read from the log first
        ruling = holds.rule(agent, writer.tx, request, ref) if request.effect == "write" else holds.Ruling()
        ref = recording.begin(agent, writer, request, ref)
        if ruling.refusal:
            output = Output(text=ruling.refusal, code="held_back")
            writer.append(Outcome(ref=ref, status="denied", output=output))
            for call in ruling.warned:
                writer.append(Warned(ref=call.ref))
    _note_on_earlier_calls(agent, ruling)
    if ruling.refusal:
        return Reply(refusal=ruling.refusal)
    return Reply(notice=watching.begin(agent, ref, agent.host.action(use.tool, use.arguments)))


def _note_on_earlier_calls(agent: Agent, ruling: holds.Ruling) -> None:
    """They may be other sessions'. The ruling stands, whether or not this can be written."""
    ledger, chars = agent.ledger, agent.inline_chars
    try:
        for call in ruling.delivered:
            with call.journal.write() as writer:
                writer.append(Delivered(refs=[call.ref]))
        for journal, row, *_ in ruling.claimed:
            settle(
                ledger, row.ref, happened=False, result=None, by="model", inline_chars=chars, quiet_in=journal
            )
    except CounterfoilError as error:
        if error.code not in ("not_unknown", "still_running"):  # a rival got there first
            _log.warning("What a model was told of an earlier call could not be recorded: %s", error)


def asking(agent: Agent) -> None:
    with agent.ledger.db.read() as tx:
        calls = [call for call in agent.open_calls(tx) if call.row.state == "running" and not call.background]
    for journal in {call.journal for call in calls}:
        with journal.write(synced=False) as writer:
            writer.append(PermissionAsked(refs=[call.ref for call in calls if call.journal is journal]))


def after(agent: Agent, event: After) -> str | None:
    """Return the stub, if one is to stand in for the result. All that it names is durable by then."""
    if event.tasks:
        _end_tasks(agent, event.tasks)
    if event.call is None or (call := _call_of(agent, *event.call)) is None:
        return None
    use, result = event.call
    if result.is_guess:
        result = host_log.better(agent, call, result)
    output = recording.end(agent, call, result, is_seen=True)
    return _stub(agent, output, result) if output and result.is_cut and not is_recall(use.tool) else None


def _end_tasks(agent: Agent, tasks: Mapping[str, Result]) -> None:
    with agent.ledger.db.read() as tx:
        calls = agent.open_calls(tx)
    for call in calls:
        if call.background and (ended := tasks.get(call.background.task or "")):
            recording.end(agent, call, replace(ended, saved=call.background.file))


def _call_of(agent: Agent, use: ToolUse, result: Result) -> HostCall | None:
    """The call that a hook's result belongs to. If no hook announced it, its intent is recorded now."""
    with agent.ledger.db.read() as tx:
        if use.id:
            if (call := agent.call_under(tx, use.id)) and not _ran_though_denied(tx, call, result):
                return call
        else:
            for call in reversed(agent.open_calls(tx, recording.request_for(agent, use).likeness)):
                if (call.row.state, call.row.owner, call.background) == ("running", agent.owner, None):
                    return call
            if agent.host.tools(use.tool, use.arguments).kind == "other":
                return None  # `wrap` or `serve` may have it, under a likeness of its own
    request = recording.request_for(agent, use)
    with agent.journal.write(synced=False) as writer:
        rivals = agent.call_under(writer.tx, use.id) if use.id else None
        ref = rivals.ref if rivals else None
        if not (rivals and ref) or _ran_though_denied(writer.tx, rivals, result):
            ref = recording.begin(agent, writer, request, ref, ago_ms=result.ran_ms or 0)
    with agent.ledger.db.read() as tx:
        return call_in(agent.ledger, tx, agent.journal.id, ref)


def _ran_though_denied(tx: Transaction, call: HostCall, result: Result) -> bool:
    """A hook that is slow fails open, so a refusal may be recorded and never heard.

    A call that `wrap` answered from the record did not run, though to its host it completed.
    """
    if call.row.state != "denied" or result.status not in ("completed", "background"):
        return False
    return outcome_of(tx, call.row)[1].code != "replayed"


def _stub(agent: Agent, output: Output, result: Result) -> str | None:
    """A sub-agent's tools cannot be seen from here, so it gets a stub only if that can name a file too."""
    is_whole = output.handle and (result.saved is None or output.form == "bytes")
    if not is_whole or (agent.name and not result.saved) or not (recall := agent.name_for("recall")):
        return None
    file = f"\n[All of it is also in the file {wording.one_line(result.saved, 500)}]" if result.saved else ""
    return output.text.replace("recall(", f"{recall}(", 1) + file
