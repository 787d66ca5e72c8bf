"""How calls end: by their own outcome, early or late, or by someone's word on an unknown one."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from counterfoil import observer
from counterfoil.calls import wording
from counterfoil.calls.outputs import Outputs
from counterfoil.calls.request import is_scrubbed
from counterfoil.calls.state import (
    Call,
    CallRow,
    CallState,
    copies_of,
    copy_in,
    describe,
    intent_of,
    is_ref,
    list_calls,
    state_of,
)
from counterfoil.calls.table import State
from counterfoil.db import Query, Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index
from counterfoil.ledger.events import Notice, Outcome, Output, Settled, Settler, Status
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger

_log = logging.getLogger("counterfoil")

# Where an async `reconcile` function runs, when the core was called from an event loop.
calling_loop: ContextVar[Any] = ContextVar("counterfoil_loop", default=None)


def if_changed(ref: str, session_id: int, attempt: int) -> Query:
    """Has a row if the call was settled, reported as unknown or begun again since this attempt's intent."""
    unchanged = "state = 'running' AND attempt = ? AND told = 0"
    return (
        f"SELECT 1 FROM calls WHERE ref = ? AND session = ? AND NOT ({unchanged})",
        ref,
        session_id,
        attempt,
    )


def record_outcome(
    ledger: Ledger,
    writer: Writer,
    ref: str,
    attempt: int,
    status: Status,
    output: Output,
    publish: Callable[[Transaction], None] | None,
    is_told_unknown: bool = False,
    owner: int | None = None,
) -> None:
    row, counts = None, True
    is_late = owner is not None and not ledger.db.owners.lives(writer.tx, owner)  # its lease has lapsed
    if is_told_unknown or writer.tx.one(*if_changed(ref, writer.journal.id, attempt)):
        row = copy_in(ledger, writer.tx, ref, writer.journal.id)
        assert row
        if row.attempt == attempt and row.state == status and not row.settled_by:
            return  # a commit that reported an error went through after all
        counts = row.attempt == attempt and may_end(row, status)
        is_late = is_late or row.state != "running" or bool(row.told)
    if publish:
        publish(writer.tx)
    is_late = is_late and status != "unknown"
    writer.append(Outcome(ref=ref, status=status, output=output, late=is_late, superseded=not counts))
    if row and status != "unknown" and (row.told or is_told_unknown):
        _tell(writer, row, status, output)


def may_end(row: CallRow, status: str) -> bool:
    if row.state == "running":
        return True
    if status == "unknown":
        return False
    # What the tool says outweighs a model's claim. That it happened outweighs anyone's word that it did not.
    return (
        row.state == "unknown" or row.settled_by == "model" or (row.state, status) == ("undone", "completed")
    )


def _tell(writer: Writer, row: CallRow, status: str, output: Output) -> None:
    text = wording.late(row.ref, intent_of(writer.tx, row).tool, status, output.text)
    writer.append(Notice(text=text, delivers=row.ref if status == "completed" else None))


def named_by_owner(ledger: Ledger, name: str) -> str:
    """The owner may name an unknown call by the key that a program gave it."""
    if not isinstance(name, str):
        raise no_such_call(name)
    return name if is_ref(name) else the_one(name, _unknown_under_key(ledger, name)) or name


def settle(
    ledger: Ledger,
    ref: str,
    *,
    happened: bool,
    result: Any,
    by: Settler,
    inline_chars: int,
    quiet_in: Journal | None = None,
) -> None:
    """Settle every session's copy of a call. Those whose model was told "unknown" get a notice."""
    if not isinstance(happened, bool) or (result is not None and not happened):
        raise CounterfoilError(
            "invalid_input", "`happened` must be true or false, and only a call that happened has a result."
        )
    ref = named_by_owner(ledger, ref) if by == "owner" else ref
    with ledger.db.read() as tx:
        now = _settleable(ledger, tx, ref, by)
        copies, intent = copies_of(ledger, tx, ref), intent_of(tx, now.row)
    source = {"server": intent.server, "session": now.row.session_name}
    with Outputs(ledger.catalog, inline_chars, tool=intent.tool, **source) as outputs:
        output = outputs.of(wording.settled(happened, by) if result is None else result)
        # The copy that speaks for the call goes first, so a kill part-way leaves it settled.
        for copy in sorted(copies, key=lambda row: row.session != now.row.session):
            with ledger.journal(copy.session, copy.session_name).write(locks=[ref.encode()]) as writer:
                if copy.session == now.row.session:
                    _settleable(ledger, writer.tx, ref, by)
                    outputs.publish(writer.tx)
                row = copy_in(ledger, writer.tx, ref, copy.session)
                assert row
                if row.attempt > now.row.attempt:
                    continue  # it has been begun again here since
                writer.append(Settled(ref=ref, happened=happened, by=by, output=output))
                if row.told and writer.journal is not quiet_in:
                    _tell(writer, row, "completed" if happened else "undone", output)
    if active := observer.active:
        names = (now.row.session_name, intent.tool, intent.id or ref, ref)
        request = observer.Request(*names, intent.arguments, intent.effect, intent.server)
        active.settled(request, happened=happened, by=by)


def _unknown_under_key(ledger: Ledger, key: str) -> list[Call]:
    """A program's key is stored only as a digest, together with its tool."""
    unknown = list_calls(ledger, "unknown", None)
    sql = "SELECT 1 FROM identities WHERE name = ? AND is_key = 1 AND ref = ?"
    with ledger.db.read() as tx:
        return [
            call for call in unknown if tx.one(sql, index.under_key(call.server, call.tool, key), call.key)
        ]


def the_one(name: str, calls: list[Call]) -> str | None:
    """The ref of the unknown call that a name stands for, if it stands for any."""
    refs = [call.key for call in calls]
    if len(refs) > 1:
        raise CounterfoilError("ambiguous_call", f"Several unknown calls go by {name!r}. Name one of {refs}.")
    return refs[0] if refs else None


def _settleable(ledger: Ledger, tx: Transaction, ref: str, by: Settler) -> CallState:
    now = state_of(ledger, tx, ref) if is_ref(ref) else None
    if now is None:
        raise no_such_call(ref)
    if by == "model" and now.row.once:
        raise CounterfoilError(
            "denied", f"Only the owner may settle {ref}, since its tool must run just once."
        )
    if by == "model" and intent_of(tx, now.row).approval:
        raise CounterfoilError(
            "denied", f"Only the owner may settle {ref}, since a person approved it to run just once."
        )
    if by != "owner" and now.state is State.ABANDONED:
        raise CounterfoilError("still_running", f"The tool of {ref} is still running. Wait for its result.")
    overrides_claim = by == "owner" and now.row.settled_by == "model"
    if now.state not in (State.INTERRUPTED, State.ABANDONED) and not overrides_claim:
        raise CounterfoilError(
            "not_unknown", f"The call {ref} is {now.status.replace('_', ' ')}, so there is nothing to settle."
        )
    return now


def no_such_call(name: object) -> CounterfoilError:
    return CounterfoilError(
        "not_found",
        f"There is no call {str(name)[:80]!a} to settle. Copy its name from where it was reported.",
    )


def was_reported(tx: Transaction, journal: Journal, ref: str) -> bool:
    return bool(
        tx.one("SELECT 1 FROM identities WHERE name = ? AND session = ?", index.reported(ref), journal.id)
    )


def reconcile(ledger: Ledger, unknown: CallState, find_out: Callable[[Call], Any], inline_chars: int) -> None:
    """`find_out` returns False, True, the call's result, or None if it cannot tell."""
    with ledger.db.read() as tx:
        call = describe(tx, unknown)
    try:
        found = find_out(call)
        if inspect.isawaitable(found):
            found = wait_for(found)
    except Exception:
        _log.warning("Reconciling %s failed, so it stays unknown.", call.key, exc_info=True)
        return
    # With a scrubbed argument it looked for something else, and to believe its no would repeat the effect.
    if found is None or (found is False and is_scrubbed(call.arguments)):
        return
    result = None if isinstance(found, bool) else found
    try:
        settle(
            ledger,
            unknown.row.ref,
            happened=found is not False,
            result=result,
            by="reconcile",
            inline_chars=inline_chars,
        )
    except CounterfoilError as error:
        if error.code not in ("not_unknown", "still_running"):  # a rival got there first
            raise


def wait_for(awaitable: Awaitable[Any]) -> Any:
    import asyncio

    async def value() -> Any:
        return await awaitable

    loop = calling_loop.get()
    return asyncio.run_coroutine_threadsafe(value(), loop).result() if loop else asyncio.run(value())
