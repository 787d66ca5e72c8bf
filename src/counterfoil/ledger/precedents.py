"""Finding the earlier call that bears on a request, and reading what to do from the table."""

from typing import NamedTuple

from counterfoil.ledger import index, table
from counterfoil.ledger.events import AskRef
from counterfoil.ledger.journal import Writer
from counterfoil.ledger.requests import Asked, Request, mismatch
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import Standing, intent_of, is_ref, rows, standing
from counterfoil.ledger.table import Action, State


class Ruling(NamedTuple):
    action: Action
    earlier: Standing | None = None
    is_same_identity: bool = False
    ask: AskRef | None = None  # the request's own


def rule(ledger: Ledger, writer: Writer, request: Request, asked: Asked | None) -> Ruling:
    # Other sessions decide by these too, and must see what this one decides.
    for shared in (request.key_name, request.reach_name and request.likeness):
        if shared:
            writer.tx.lock(shared)
    ruling = _rule(ledger, writer, request, asked)
    if ruling.earlier and ruling.action is Action.RESUME:  # a fork may be resuming it under another identity
        writer.tx.lock(ruling.earlier.row.ref.encode())
        return _rule(ledger, writer, request, asked)
    return ruling


def _rule(ledger: Ledger, writer: Writer, request: Request, asked: Asked | None) -> Ruling:
    if earlier := _under_its_identity(ledger, writer, request, asked):
        if request.retry and earlier.state is State.FAILED:
            return Ruling(Action.RESUME, earlier, True)
        return Ruling(table.asked_again(earlier.state, writes=earlier.row.writes), earlier, True)
    rulings = [
        Ruling(_action_for_identical(ledger, writer, request, earlier), earlier)
        for earlier in _identical(ledger, writer, request, asked)
    ]
    ruling = max(rulings, key=lambda ruling: ruling.action, default=Ruling(Action.RUN))
    return Ruling(Action.RUN) if ruling.action is Action.RUN else ruling


def _action_for_identical(ledger: Ledger, writer: Writer, request: Request, earlier: Standing) -> Action:
    row, state = earlier
    action = table.identical(state, writes=row.writes, once=request.once)
    trusts_owner = state is State.RUNNING or (state is State.COMPLETED and row.undelivered)
    # A lease outlasts its owner. If that has died, this request is the retry that must not run.
    if action is Action.RUN and row.writes and trusts_owner and row.owner is not None:
        return action if ledger.db.owners.surely_lives(writer.tx, row.owner) else Action.WAIT
    return action


def _under_its_identity(
    ledger: Ledger, writer: Writer, request: Request, asked: Asked | None
) -> Standing | None:
    tx = writer.tx
    named: list[tuple[str, str, bytes]] = []
    if request.key_name:
        found = writer.rare(index.KEY_HOLDERS, request.key_name, ledger.tenant)
        named += [(f"The key {request.key!r}", ref, made) for ref, made in found]
    if asked and asked.ref:
        named.append(("", asked.ref, request.digest))
    elif request.id and not asked:
        sql = "SELECT ref, request FROM identities WHERE name = ? AND session = ?"
        found = writer.rare(sql, request.id_name, writer.journal.id)
        if not found and is_ref(request.id):
            own = rows(ledger, tx, "c.ref = ? AND c.session = ?", request.id, writer.journal.id)
            found = [(row.ref, intent_of(tx, row).request) for row in own]
        named += [(f"The id {request.id!r}", ref, made) for ref, made in found]
    for what, _, earlier_request in named:
        if earlier_request != request.digest:
            raise mismatch(what)
    return next((now for _, ref, _ in named if (now := standing(ledger, tx, ref))), None)


def _identical(ledger: Ledger, writer: Writer, request: Request, asked: Asked | None) -> list[Standing]:
    """Newest first."""
    limits, session_id = ledger.limits, writer.journal.id
    window_start_ms = writer.now_ms - int(limits.retry_window_seconds * 1000)
    hold_start_ms = writer.now_ms - int(limits.hold_seconds * 1000)
    candidates = writer.rare(
        "SELECT c.ref, c.session FROM calls c WHERE c.likeness = ? AND c.watched = 1"
        " AND (c.session = ? OR c.reach = ?) AND (c.state <> 'completed' OR c.updated_ms >= ?)"
        " ORDER BY c.updated_ms DESC",
        *(request.likeness, session_id, request.reach_name, window_start_ms),
    )
    found = []
    for ref, its_session in candidates:
        now = None if asked and ref in asked.siblings else standing(ledger, writer.tx, ref)
        if now is None:
            continue
        is_over = now.state is State.INTERRUPTED and its_session != session_id
        if not (is_over and now.row.updated_ms < hold_start_ms):
            found.append(now)
    return found
