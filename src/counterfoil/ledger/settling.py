"""How calls end: by their own outcome, early or late, or by someone's word on an unknown one."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index, wording
from counterfoil.ledger.events import Notice, Outcome, Output, Settled, Settler, Status
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.outputs import Outputs
from counterfoil.ledger.requests import is_scrubbed
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import (
    Call,
    CallRow,
    Standing,
    describe,
    intent_of,
    is_ref,
    list_calls,
    rows,
    standing,
)
from counterfoil.ledger.table import State

_log = logging.getLogger("counterfoil")

_DISTURBED = """SELECT 1 FROM calls WHERE ref = ? AND session = ?
    AND NOT (state = 'running' AND attempt = ? AND told = 0)"""

# Where an async `reconcile` function runs, when the core was called from an event loop.
calling_loop: ContextVar[Any] = ContextVar("counterfoil_loop", default=None)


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
    if is_told_unknown or writer.rare(_DISTURBED, ref, writer.journal.id, attempt):
        (row,) = rows(ledger, writer.tx, "c.ref = ? AND c.session = ?", ref, writer.journal.id)
        if row.attempt == attempt and row.state == status and not row.settled_by:
            return  # a commit that reported an error went through after all
        counts = row.attempt == attempt and _may_end(row, status)
        is_late = is_late or row.state != "running" or bool(row.told)
    if publish:
        publish(writer.tx)
    is_late = is_late and status != "unknown"
    writer.append(Outcome(ref=ref, status=status, output=output, late=is_late, superseded=not counts))
    if row and status != "unknown" and (row.told or is_told_unknown):
        _tell(writer, row, status, output)


def _may_end(row: CallRow, status: Status) -> bool:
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
    if by == "owner" and isinstance(ref, str) and not is_ref(ref):
        ref = the_one(ref, _unknown_under_key(ledger, ref)) or ref
    with ledger.db.read() as tx:
        now = _settleable(ledger, tx, ref, by)
        copies, intent = rows(ledger, tx, "c.ref = ?", ref), intent_of(tx, now.row)
    source = {"server": intent.server, "session": now.row.session_name}
    with Outputs(ledger.catalog, inline_chars, tool=intent.tool, **source) as outputs:
        output = outputs.of(wording.settled(happened, by) if result is None else result)
        # The copy that speaks for the call goes first, so a kill part-way leaves it settled.
        for copy in sorted(copies, key=lambda row: row.session != now.row.session):
            with ledger.journal(copy.session, copy.session_name).write() as writer:
                writer.tx.lock(ref.encode())
                if copy.session == now.row.session:
                    _settleable(ledger, writer.tx, ref, by)
                    outputs.publish(writer.tx)
                (row,) = rows(ledger, writer.tx, "c.ref = ? AND c.session = ?", ref, copy.session)
                if row.attempt > now.row.attempt:
                    continue  # it has been begun again here since
                writer.append(Settled(ref=ref, happened=happened, by=by, output=output))
                if row.told and writer.journal is not quiet_in:
                    _tell(writer, row, "completed" if happened else "undone", output)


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


def _settleable(ledger: Ledger, tx: Transaction, ref: str, by: Settler) -> Standing:
    now = standing(ledger, tx, ref) if is_ref(ref) else None
    if now is None:
        raise no_such_call(ref)
    if by == "model" and now.row.once:
        raise CounterfoilError(
            "denied", f"Only the owner may settle {ref}, since its tool must run just once."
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


def reconcile(ledger: Ledger, unknown: Standing, find_out: Callable[[Call], Any], inline_chars: int) -> None:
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
