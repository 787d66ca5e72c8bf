"""Bringing files on local disk to other states, all or nothing.

The intent and every content are durable first, and each step can be taken twice. So whoever next holds the
trees' locks finishes an undo that was cut off, and one that fails goes back the way it came.
"""

import errno
import posixpath
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Notice
from counterfoil.ledger.sessions import Ledger
from counterfoil.system.interrupts import contextmanager
from counterfoil.workspace.events import TreeChanged
from counterfoil.workspace.mounts.refusals import IS_MOUNT_POINT, refusal_for
from counterfoil.workspace.mounts.storage import Changed
from counterfoil.workspace.replies import Refusal
from counterfoil.workspace.watch import kept, trees
from counterfoil.workspace.watch.disk import Disk
from counterfoil.workspace.watch.kept import Difference, Found
from counterfoil.workspace.watch.trees import Tree, Watch

_CUT_OFF = "The undo may be partly made. Run it again, and it will be finished."


class Ending(msgspec.Struct):
    """What an undo appends once it is made, by the ids of the sessions."""

    receipts: list[tuple[int, TreeChanged]]
    notices: list[tuple[int, Notice]]


def restore(ledger: Ledger, session_id: int, receipt: str, plan: Sequence[Found], ending: Ending) -> None:
    """Carry out a plan whose roots are locked, and all of whose contents are kept."""
    with ledger.db.write() as tx:
        for found in plan:
            kept.add_found(ledger, tx, receipt, session_id, found)
            watch = Watch(receipt=receipt, session=session_id, root=found.root, machine=found.machine)
            watch.began_ms, watch.events = found.look, kept.sealed(ending)
            trees.add_watch(ledger, tx, watch)
    _carry_out(ledger, receipt, plan, ending, is_first_try=True)


def _carry_out(
    ledger: Ledger, receipt: str, plan: Sequence[Found], ending: Ending, *, is_first_try: bool
) -> None:
    for found in plan:
        try:
            Disk(ledger, found.root).bring(found.differences, receipt, is_first_try=is_first_try)
        except (OSError, Changed) as error:
            raise refusal(ledger, found.root, error, _go_back(ledger, receipt, plan)) from error
    try:
        _end(ledger, receipt, ending)
    except CounterfoilError as error:
        raise Refusal("failed", error.code, f"{error.message} {_CUT_OFF}") from error


def _go_back(ledger: Ledger, receipt: str, plan: Sequence[Found]) -> str:
    with suppress(OSError, CounterfoilError):
        for found in reversed(plan):
            back = [Difference(each.path, each.after, each.before) for each in found.differences]
            Disk(ledger, found.root).bring(back, receipt, is_first_try=False)
        with ledger.db.write() as tx:
            trees.remove_watch(ledger, tx, receipt)
            kept.drop_found(ledger, tx, receipt)
        return "Nothing was changed."
    return _CUT_OFF


def _end(ledger: Ledger, receipt: str, ending: Ending) -> None:
    events = [*ending.receipts, *ending.notices]
    with ledger.db.write() as tx:
        trees.remove_watch(ledger, tx, receipt)
        for session_id in sorted({id for id, _ in events}):
            if (row := ledger.row(tx, session_id)) and row.head:
                writer = ledger.writer(tx, session_id, row.name)
                for event in (event for id, event in events if id == session_id):
                    writer.append(event)
                writer.finish()


def refusal(ledger: Ledger, root: str, error: OSError | Changed, state: str) -> Refusal:
    if isinstance(error, Changed):
        message = f"{root}/{error.path} changed during the undo. {state}"
        return Refusal("conflict", "changed_after_edit", message, applied=False)
    path = posixpath.join(root, error.filename if isinstance(error.filename, str) else "")
    number = IS_MOUNT_POINT if error.errno == errno.EBUSY else error.errno
    reply = refusal_for(path, number, error.strerror, ledger.limits.edit_file_bytes).reply
    return Refusal(reply.status, reply.code or reply.status, f"{reply.text} {state}", applied=False)


@contextmanager
def holding(
    ledger: Ledger, roots: Collection[str], deadline: float | None = None
) -> Iterator[list[TreeChanged]]:
    """Lock the roots, with no undo half made in them. Gives the receipts of those that had to be finished."""
    roots, deadline = set(roots), deadline or time.monotonic() + ledger.limits.busy_seconds
    while True:
        with trees.locked(ledger, [Tree(ledger, root).key for root in roots], deadline):
            with ledger.db.read() as tx:
                undos = [watch for watch in trees.watches(ledger, tx) if not watch.ref]
            ours = {watch.receipt: watch for watch in undos if watch.root in roots}
            if roots.issuperset(more := {watch.root for watch in undos if watch.receipt in ours}):
                yield [event for watch in ours.values() for event in _finish(ledger, watch)]
                return
        roots |= more


def _finish(ledger: Ledger, watch: Watch) -> list[TreeChanged]:
    with ledger.db.read() as tx:
        plan = kept.found_for(ledger, tx, watch.receipt)
    ending = kept.unsealed(watch.events, Ending)
    try:
        _carry_out(ledger, watch.receipt, plan, ending, is_first_try=False)
    except Refusal as refused:
        if _CUT_OFF in refused.message:
            raise
        return []
    return [event for _, event in ending.receipts[:1]]
