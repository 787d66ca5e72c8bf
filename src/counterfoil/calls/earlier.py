"""Finding the earlier call that bears on a request, and what the table says to do about it."""

from typing import NamedTuple

from counterfoil.calls import table
from counterfoil.calls.request import Asked, CallRequest, mismatch
from counterfoil.calls.state import CallState, copy_in, intent_of, is_ref, state_of
from counterfoil.calls.table import Action, State
from counterfoil.db import Query
from counterfoil.ledger import index
from counterfoil.ledger.events import AskRef
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import digest

_BY_ID = "SELECT ref, request FROM identities WHERE name = ? AND session = ?"
_IDENTICAL = """SELECT ref, session, state, updated_ms FROM calls
    WHERE likeness = ? AND watched = 1 AND (session = ? OR reach = ?) ORDER BY updated_ms DESC"""


class Ruling(NamedTuple):
    action: Action
    earlier: CallState | None = None  # None exactly when the action is RUN
    is_same_identity: bool = False
    ask: AskRef | None = None  # the request's own


class Lookups(NamedTuple):
    """The queries for the earlier calls that can bear on a request."""

    by_key: Query | None
    by_id: Query | None
    identical: Query

    @classmethod
    def of(cls, ledger: Ledger, journal: Journal, request: CallRequest) -> "Lookups":
        seen = request.sighted
        is_new = bool(seen and (seen.is_new or seen.announced))
        return cls(
            (index.KEY_HOLDERS, request.key_name, ledger.tenant) if request.key_name else None,
            (_BY_ID, request.id_name, journal.id) if request.id_name and not is_new else None,
            (_IDENTICAL, request.likeness, journal.id, request.reach_name),
        )

    @property
    def all(self) -> list[Query]:
        return [query for query in self if query]


def rule(
    ledger: Ledger, writer: Writer, request: CallRequest, asked: Asked | None, lookups: Lookups
) -> Ruling:
    ruling = _read_table(ledger, writer, request, asked, lookups)
    if ruling.earlier and ruling.action is Action.RESUME:  # a fork may be resuming it under another identity
        writer.tx.lock(ruling.earlier.row.ref.encode())
        return _read_table(ledger, writer, request, asked, lookups)
    return ruling


def _read_table(
    ledger: Ledger, writer: Writer, request: CallRequest, asked: Asked | None, lookups: Lookups
) -> Ruling:
    if earlier := _under_its_identity(ledger, writer, request, asked, lookups):
        if request.retry and earlier.state is State.FAILED:
            return Ruling(Action.RESUME, earlier, True)
        return Ruling(table.asked_again(earlier.state, writes=earlier.row.writes), earlier, True)
    rulings = [
        Ruling(_action_for_identical(ledger, writer, request, earlier), earlier)
        for earlier in _identical(ledger, writer, asked, lookups.identical)
    ]
    ruling = max(rulings, key=lambda ruling: ruling.action, default=Ruling(Action.RUN))
    return Ruling(Action.RUN) if ruling.action is Action.RUN else ruling


def _action_for_identical(ledger: Ledger, writer: Writer, request: CallRequest, earlier: CallState) -> Action:
    row, state = earlier
    covers = None if row.state == "completed" else intent_of(writer.tx, row).approval
    is_covered = covers is None or (covers == request.given_digest and not request.key)
    action = table.identical(state, writes=row.writes, once=request.once, is_covered=is_covered)
    if request.sighted:
        action = request.sighted.action_for(writer, earlier, action)
    trusts_owner = state is State.RUNNING or (state is State.COMPLETED and row.undelivered)
    # A lease outlasts its owner. If that has died, this request is the retry that must not run.
    if action is Action.RUN and row.writes and trusts_owner and row.owner is not None:
        return action if ledger.db.owners.surely_lives(writer.tx, row.owner) else Action.WAIT
    return action


def _under_its_identity(
    ledger: Ledger, writer: Writer, request: CallRequest, asked: Asked | None, lookups: Lookups
) -> CallState | None:
    tx = writer.tx
    named: list[tuple[str, str, bytes]] = []
    if lookups.by_key:
        found = tx.all(*lookups.by_key)
        named += [(f"The key {request.key!r}", ref, made) for ref, made in found]
    if asked and asked.ref:
        named.append(("", asked.ref, request.digest))
    elif request.id and lookups.by_id and not asked:
        found = tx.all(*lookups.by_id)
        if not found and is_ref(request.id) and (own := copy_in(ledger, tx, request.id, writer.journal.id)):
            first = intent_of(tx, own)  # its arguments as they were asked for, or as they were rewritten
            is_as_given = digest(first.tool, first.arguments) == request.digest
            found = [(own.ref, request.digest if is_as_given else first.request)]
        named += [(f"The id {request.id!r}", ref, made) for ref, made in found]
    for what, _, earlier_request in named:
        if earlier_request != request.digest:
            raise mismatch(what)
    return next((now for _, ref, _ in named if (now := state_of(ledger, tx, ref))), None)


def _identical(ledger: Ledger, writer: Writer, asked: Asked | None, query: Query) -> list[CallState]:
    """Newest first."""
    limits, session_id = ledger.limits, writer.journal.id
    window_start_ms = writer.now_ms - int(limits.retry_window_seconds * 1000)
    hold_start_ms = writer.now_ms - int(limits.hold_seconds * 1000)
    found = []
    for ref, its_session, state, updated_ms in writer.tx.all(*query):
        if state == "completed" and updated_ms < window_start_ms:
            continue
        now = None if asked and ref in asked.siblings else state_of(ledger, writer.tx, ref)
        if now is None:
            continue
        may_lapse = now.state is State.DECLINED or (
            now.state is State.INTERRUPTED and its_session != session_id
        )
        if not (may_lapse and now.row.updated_ms < hold_start_ms):
            found.append(now)
    return found
