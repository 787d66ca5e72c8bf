"""A watched call is bracketed by two looks at a directory, and what differs is its receipt.

A directory has one record for all sessions, and each look brings it up to date under the directory's lock.
What a look finds is put down to every call that has had its first look and not its second. If there is
none it was someone else's doing, and if there are several, each receipt says so. All of this is in tables,
so each look may come in another process, and none folds a session.
"""

import logging
import math
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from counterfoil.calls import wording
from counterfoil.calls.state import state_of
from counterfoil.calls.table import State as CallState
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import marks
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import random_name
from counterfoil.workspace.attach import is_in_store
from counterfoil.workspace.events import UNWATCHED, Overlap, TreeChanged, Unwatched
from counterfoil.workspace.mounts.paths import within
from counterfoil.workspace.mounts.spelling import real_path
from counterfoil.workspace.watch import git, kept, trees, upkeep
from counterfoil.workspace.watch.kept import Found
from counterfoil.workspace.watch.restore import holding
from counterfoil.workspace.watch.scan import OutOfTime, Scan, TooLarge
from counterfoil.workspace.watch.summary import changed_paths, net
from counterfoil.workspace.watch.trees import Tree, TreeState, Watch

Directory = str | Path

_log = logging.getLogger("counterfoil")
_SESSIONS_REMEMBERED = 20
_HOUR_MS = 3_600_000
_DENIED = "denied"


class Watcher:
    """For one session's calls, by their keys. It never raises: a call that cannot be watched runs all the
    same, and gets a receipt that says so. `start` needs no session."""

    def __init__(self, ledger: Ledger, journal: Journal | None = None) -> None:
        self._ledger, self._session = ledger, journal.id if journal else 0

    def start(self, directory: Directory) -> None:
        """Take a look in the background, so that the first command finds the files stored."""
        with suppress(RuntimeError):  # no thread can be started
            threading.Thread(target=self.prepare, args=[directory], daemon=True).start()

    def prepare(self, directory: Directory) -> None:
        """What `start` does, in this thread."""
        with suppress(CounterfoilError, OSError, TooLarge):
            if not _refusal(self._ledger, root := _root(directory)):
                with holding(self._ledger, [root]):
                    look(self._ledger, root, session=self._session, tries_again=True)

    def before(self, ref: str, directory: Directory) -> str | None:
        """Call it once the intent is recorded. Returns a notice for the owner, once in a session."""
        ledger, root = self._ledger, _root(directory)
        seconds = ledger.limits.watch_wait_seconds
        watch = Watch(
            receipt=f"edit-{random_name(10)}",
            session=self._session,
            root=root,
            machine=kept.this_machine(ledger),
            ref=ref,
        )
        try:
            if reason := _refusal(ledger, root):
                return self._tell_once(root, reason)
            if not Path(root).is_dir():
                _log.warning("%s is to be watched, and is not a directory.", root)
            with holding(ledger, [root], deadline := time.monotonic() + seconds):
                look(ledger, root, session=self._session, opening=watch, deadline=deadline)
        except TooLarge as reason:
            return self._tell_once(root, str(reason))
        except (OutOfTime, CounterfoilError, OSError) as error:
            cause = _cause(error)
            if isinstance(error, OutOfTime) or getattr(error, "code", None) == "busy":
                cause = f"storing the files took over {seconds:g} seconds (Limits.watch_wait_seconds)"
            if isinstance(error, OutOfTime):
                self.start(root)
            _log.warning("A call in %s was not watched: %s.", root, cause)
            with suppress(CounterfoilError), ledger.db.write() as tx:
                _append(ledger, tx, watch.session, _receipt(watch, [], gap=cause))
        return None

    def after(self, ref: str, *, doubt: str | None = None, background: bool = False) -> str | None:
        """Call it before the outcome is recorded. Returns the receipt's id, if anything changed.

        `doubt` says why a person may have made some of the changes. A call that went to the `background`
        is left for the next look.
        """
        ledger = self._ledger
        with suppress(CounterfoilError):  # it stays open, for the next look
            for watch in self._open(ref):
                if background:
                    watch.doubt = "its command went on in the background"
                    with ledger.db.write(synced=False) as tx:
                        trees.save_watch(ledger, tx, watch)
                    return None
                with ledger.db.read() as tx:
                    doubt = doubt or _doubt(ledger, tx, watch, has_ended=True)
                with holding(ledger, [watch.root]):
                    made, state = _close(ledger, watch, doubt)
                upkeep.collect_if_due(ledger, state)
                return watch.receipt if made else None
        return None

    def drop(self, ref: str) -> None:
        """The call never ran, so whatever changed meanwhile was not its doing."""
        with suppress(CounterfoilError):
            for watch in self._open(ref):
                _drop(self._ledger, watch)

    def settle(self) -> None:
        """Give the session's calls that were cut off, or went to the background, their receipts."""
        with suppress(CounterfoilError, OSError, TooLarge):
            for root in {watch.root for watch in self._open()}:
                with holding(self._ledger, [root]):
                    look(self._ledger, root)

    def _open(self, ref: str | None = None) -> list[Watch]:
        with self._ledger.db.read() as tx:
            found = trees.watches(self._ledger, tx, self._session)
        here = kept.this_machine(self._ledger)
        return [watch for watch in found if watch.ref and ref in (None, watch.ref) and watch.machine == here]

    def _tell_once(self, root: str, reason: str) -> str | None:
        event = Unwatched(root=root, reason=reason)
        with suppress(CounterfoilError):
            with self._ledger.db.read() as tx:
                if marks.position(tx, self._session, UNWATCHED, root):
                    return None
            with self._ledger.db.write() as tx:
                _append(self._ledger, tx, self._session, event)
        _log.warning("%s", event.notice)
        return event.notice


def _root(directory: Directory) -> str:
    return real_path(Path(directory).expanduser())


def _refusal(ledger: Ledger, root: str) -> str | None:
    with suppress(RuntimeError):  # there is no home
        if within(real_path(Path.home()), root) is not None:
            return "is a home directory, or holds one"
    if ".git" in root.lower().split("/") or (Path(root).exists() and is_in_store(ledger, Path(root))):
        return "belongs to git or to the store"
    return None


def _cause(error: Exception) -> str:
    return (error.message if isinstance(error, CounterfoilError) else str(error)).rstrip(".")


def look(
    ledger: Ledger,
    root: str,
    *,
    session: int = 0,
    opening: Watch | None = None,
    closing: str | None = None,
    blames: bool = True,
    tries_again: bool = False,
    deadline: float = math.inf,
) -> TreeState:
    """Bring the record of a locked directory up to date, and close the watches that nobody will.

    Unless it `blames`, what it finds is nobody's. One that `tries_again` forgets that the tree was too large.
    """
    tree = Tree(ledger, root)
    with ledger.db.read() as tx:
        state, now_ms, everywhere = tree.state(tx), tx.now_ms(), trees.watches(ledger, tx)
        here = [watch for watch in everywhere if watch.root == root and watch.ref]
        doubts = {watch.receipt: _doubt(ledger, tx, watch) for watch in here if watch.receipt != closing}
        if opening:
            opening.attempt = call.row.attempt if (call := state_of(ledger, tx, opening.ref)) else 0
    for watch in [watch for watch in here if doubts.get(watch.receipt) == _DENIED]:
        _drop(ledger, watch)
        here.remove(watch)
    if state.refusal and not tries_again and now_ms - state.look < _HOUR_MS:
        raise TooLarge(state.refusal)
    state.look, state.collected_ms = max(now_ms, state.look + 1), state.collected_ms or now_ms
    if session and session not in state.sessions:
        state.sessions = [*state.sessions, session][-_SESSIONS_REMEMBERED:]
    scan = _scanned(tree, state, here if blames else [], deadline)
    found = Found(
        root, tree.machine, state.look, scan.differences, [(each.session, each.ref) for each in here]
    )
    same = [each for each in here if opening and (each.ref, each.attempt) == (opening.ref, opening.attempt)]
    # The command starts after this commit, and may destroy what it names.
    with ledger.db.write(synced=opening is not None) as tx:
        tree.put(tx, scan.rows, scan.gone)
        tree.save(tx, state)
        for watch in here if found.differences else ():
            kept.add_found(ledger, tx, watch.receipt, watch.session, found)
        if opening and not same:  # or else a hook and a gateway both saw the call
            _open(ledger, tx, opening, everywhere)
    scan.recorded()
    for watch in here:
        if doubt := doubts.get(watch.receipt):
            _give_receipt(ledger, watch, doubt)
    return state


def _scanned(tree: Tree, state: TreeState, here: Sequence[Watch], deadline: float) -> Scan:
    is_first, ledger = not state.epoch, tree.ledger
    since_ms = min((watch.began_ms for watch in here), default=None)
    scan = Scan(tree, state, since_ms=since_ms, deadline=deadline)
    state.epoch, state.refusal = state.epoch or random_name(10), None
    try:
        scan.run(state.epoch)
    except (TooLarge, CounterfoilError) as error:
        if isinstance(error, CounterfoilError) and error.code != "damaged":
            raise
        # The listings are of no more use, so the next look is a first one.
        state.epoch, state.left_out = "", []
        state.refusal = str(error) if isinstance(error, TooLarge) else None
        for watch in here:
            _give_receipt(ledger, watch, None, f"the directory {error}" if state.refusal else _cause(error))
        with ledger.db.write() as tx:
            tx.run("DELETE FROM tree_directories WHERE tree = ?", tree.key)
            tree.save(tx, state)
        raise
    state.left_out = sorted(scan.left_out)
    state.added_bytes += 0 if is_first else scan.keeper.added_bytes
    return scan


def _open(ledger: Ledger, tx: Transaction, watch: Watch, others: Iterable[Watch]) -> None:
    watch.began_ms, watch.head = tx.now_ms(), git.head(watch.root)
    for other in others:
        is_nested = within(other.root, watch.root) or within(watch.root, other.root)
        if is_nested and other.ref and not _doubt(ledger, tx, other):
            watch.beside = [*watch.beside, (other.session, other.ref)]
            other.beside = [*other.beside, (watch.session, watch.ref)]
            trees.save_watch(ledger, tx, other)
    trees.add_watch(ledger, tx, watch)


def _doubt(ledger: Ledger, tx: Transaction, watch: Watch, *, has_ended: bool = False) -> str | None:
    """Why a person may have made the changes. Of a call that is still running, None."""
    call = state_of(ledger, tx, watch.ref)
    if call and call.state is CallState.DENIED:
        return None if has_ended else _DENIED
    is_live = (
        call and call.state in (CallState.RUNNING, CallState.ABANDONED) and call.row.attempt == watch.attempt
    )
    if watch.doubt or not (is_live or has_ended):
        return watch.doubt or "its call was cut off"
    took_ms = tx.now_ms() - watch.began_ms
    if has_ended and took_ms > ledger.limits.watch_certain_seconds * 1000:
        return f"its call took {wording.age(took_ms)}"
    return None


def _close(ledger: Ledger, watch: Watch, doubt: str | None) -> tuple[bool, TreeState | None]:
    try:
        state = look(ledger, watch.root, closing=watch.receipt)
    except TooLarge as reason:
        _give_receipt(ledger, watch, doubt, f"the directory {reason}")
        return True, None
    except OSError as error:
        return _give_receipt(ledger, watch, doubt, _cause(error)), None
    return _give_receipt(ledger, watch, doubt), state


def _drop(ledger: Ledger, watch: Watch) -> None:
    with ledger.db.write(synced=False) as tx:
        if trees.remove_watch(ledger, tx, watch.receipt):
            kept.drop_found(ledger, tx, watch.receipt)


def _give_receipt(ledger: Ledger, watch: Watch, doubt: str | None, gap: str | None = None) -> bool:
    with ledger.db.read() as tx:
        found = kept.found_for(ledger, tx, watch.receipt)
        beside = [
            call
            for each in trees.watches(ledger, tx, watch.session)
            if each.receipt == watch.receipt
            for call in each.beside
        ]
        calls = dict.fromkeys([*(call for each in found for call in each.calls), *beside])
        meanwhile = [
            each for call in calls if call[1] != watch.ref and (each := _overlap(ledger, tx, watch, *call))
        ]
    if not gap and not net(found):
        _drop(ledger, watch)
        return False
    event = _receipt(watch, found, doubt, meanwhile, gap)
    with ledger.db.write() as tx:
        return trees.remove_watch(ledger, tx, watch.receipt) and _append(ledger, tx, watch.session, event)


def _overlap(ledger: Ledger, tx: Transaction, watch: Watch, session_id: int, ref: str) -> Overlap | None:
    row, call = ledger.row(tx, session_id), state_of(ledger, tx, ref)
    if call and call.state is CallState.DENIED:
        return None
    name = row.name if row and row.head else "a deleted session"
    return Overlap(call=ref, session="" if session_id == watch.session else name)


def _receipt(
    watch: Watch,
    found: Sequence[Found],
    doubt: str | None = None,
    meanwhile: Sequence[Overlap] = (),
    gap: str | None = None,
) -> TreeChanged:
    files, uncovered = changed_paths(found)
    return TreeChanged(
        receipt=watch.receipt,
        root=watch.root,
        call=watch.ref,
        files=files,
        looks=[each.look for each in found],
        uncovered=uncovered,
        uncertain=doubt,
        meanwhile=list(meanwhile),
        unwatched=gap,
        head=watch.head,
    )


def _append(ledger: Ledger, tx: Transaction, session_id: int, event: TreeChanged | Unwatched) -> bool:
    """To the call's session, which may be another than the looker's, unless that has been deleted."""
    if not (row := ledger.row(tx, session_id)) or not row.head:
        return False
    writer = ledger.writer(tx, row.id, row.name)
    writer.append(event)
    writer.finish()
    return True
