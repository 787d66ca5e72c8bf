"""A host's call into the ledger: its intent at one hook, and its outcome at another or from the log."""

import base64
import binascii
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from counterfoil.calls import wording
from counterfoil.calls.events import Backgrounded
from counterfoil.calls.outputs import Outputs
from counterfoil.calls.request import CallRequest
from counterfoil.calls.settle import may_end
from counterfoil.calls.state import STOPPED, copy_in
from counterfoil.doubt import doubt_in_report
from counterfoil.errors import CounterfoilError
from counterfoil.hosts.base import Action, Result, ToolUse
from counterfoil.hosts.hooks import files, watching
from counterfoil.hosts.hooks.sessions import Agent, HostCall
from counterfoil.ledger.events import Intent, Outcome, Output, Status
from counterfoil.ledger.journal import Writer
from counterfoil.outcomes import told
from counterfoil.transcripts.effects import effect_of
from counterfoil.values import digest, parsed_arguments

_KEPT_OF_UNSTORED_CHARS = 2_000
_STUBBED_CHARS = 2_000  # a host may cut a short result too, for its number of lines

_log = logging.getLogger("counterfoil")


def request_for(agent: Agent, use: ToolUse) -> CallRequest:
    """A command is held only in its conversation. What may reach the outside is held in its project."""
    action = agent.host.action(use.tool, use.arguments)
    request = CallRequest(
        tool=use.tool,
        arguments=parsed_arguments(use.arguments, agent.ledger.limits.json_depth),
        effect=effect_of(action.kind),
        inline_chars=agent.inline_chars,
        id=use.id,
        reach=f"host {agent.project}" if action.kind == "other" else None,
    )
    if action.identity is not None:
        request.likeness = digest(use.tool, action.identity)
    return request


def begin(agent: Agent, writer: Writer, request: CallRequest, ref: str | None = None, ago_ms: int = 0) -> str:
    intent: Intent = msgspec.structs.replace(request.intent(None, agent.owner, ref), process=agent.process)
    writer.append(intent, at_ms=writer.now_ms - ago_ms)
    return intent.ref


def end(
    agent: Agent, call: HostCall, result: Result, at_ms: int | None = None, *, is_seen: bool = False
) -> Output | None:
    """Record a call's result, unless someone has recorded a better one. Return it if it was recorded.

    It `is_seen` if a hook reports it as it happens. Otherwise `at_ms` may say when that was.
    """
    if result.status == "background":
        if call.row.state == "running" and not call.background:
            watching.end(agent, call, result.status, is_seen=is_seen)
            with call.journal.write() as writer:
                writer.append(Backgrounded(ref=call.ref, task=result.task, file=result.saved))
        return None
    action = agent.action(call)
    status, result = _judged(agent, call, action, result, at_ms)
    if not (call.is_ours and may_end(call.row, status)):
        return None
    watching.end(agent, call, status, is_seen=is_seen)
    inline_chars = _STUBBED_CHARS if result.is_cut else agent.inline_chars
    tool, session = call.intent.tool, call.journal.name
    with Outputs(
        agent.ledger.catalog, inline_chars, tool=tool, session=session, is_irreplaceable=True
    ) as outputs:
        output = _output(outputs, result)
        along = files.events_for(agent, action, result.directory) if status == "completed" else []
        with call.journal.write() as writer:
            row = copy_in(agent.ledger, writer.tx, call.ref, call.journal.id)
            if row is None or row.intent != call.row.intent or not may_end(row, status):
                return None
            outputs.publish(writer.tx)
            outcome = Outcome(
                ref=call.ref,
                status=status,
                output=output,
                late=row.state != "running",
                ran_ms=result.ran_ms,
                exit_code=result.exit_code,
            )
            writer.append(outcome, at_ms=at_ms and min(max(at_ms, call.began_ms), writer.now_ms))
            for event in along:
                writer.append(event)
    return output


def _judged(
    agent: Agent, call: HostCall, action: Action, result: Result, at_ms: int | None
) -> tuple[Status | Literal["denied"], Result]:
    """A failure is believed, unless it is that of a server which may have done the work all the same."""
    assert result.status != "background"
    said = result.output if isinstance(result.output, str) else ""
    if result.status == "failed" and action.kind == "other":
        if result.ran_ms is not None:
            ran_ms = result.ran_ms
        else:
            with agent.ledger.db.read() as tx:
                ran_ms = (at_ms or tx.now_ms()) - call.began_ms
        if doubt_in_report([said], call.intent.arguments, ran_ms / 1000):
            result = replace(result, status="unknown")
    if result.status in ("completed", "failed", "denied"):
        return result.status, result
    cause = "the user stopped it" if result.status == "interrupted" else "it was cut off, or gave no verdict"
    return "unknown", replace(result, output=f"{wording.cut_off(call.intent.tool, cause)}\n{said}".rstrip())


def _output(outputs: Outputs, result: Result) -> Output:
    """Whatever cannot be stored, the call has ended, and must not be left to read as unknown."""
    code = STOPPED if result.status == "interrupted" else None
    try:
        for kind, data in result.images:
            with suppress(binascii.Error):
                outputs.attach(base64.b64decode(data), content_type=kind)
        return msgspec.structs.replace(_saved(outputs, result) or outputs.of(result.output), code=code)
    except CounterfoilError as error:
        _log.warning("A result could not be stored: %s", error)
        outputs.close()
        start = outputs.start_of(result.output, _KEPT_OF_UNSTORED_CHARS)
        return Output(text=wording.not_stored(start, told(error)), code=code or "not_stored")


def _saved(outputs: Outputs, result: Result) -> Output | None:
    if result.saved is None:
        return None
    try:
        path = Path(result.saved)
        if not (path.is_file() and path.stat().st_size):
            return None
        with path.open("rb") as file:
            return outputs.of_file(file)
    except (OSError, ValueError, CounterfoilError) as error:
        _log.warning("Only a part of a result is stored, since %r could not be: %s", result.saved, error)
        return None
