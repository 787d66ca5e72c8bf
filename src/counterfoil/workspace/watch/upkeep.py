"""What `gc`, `delete`, `scrub`, `check` and `doctor` need of the files that are kept for undo."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import digest, pack, to_bytes
from counterfoil.workspace.watch import kept, trees
from counterfoil.workspace.watch.kept import Found
from counterfoil.workspace.watch.trees import EVERY_TREE, Directory, Tree, TreeState, Watch

T = TypeVar("T")

_HOUR_MS = 3_600_000
_PAGE = 50


class Room(NamedTuple):
    size_bytes: int
    directories: list[str]
    receipts: int


class Collected(NamedTuple):
    receipts: list[str]
    size_bytes: int


def room(ledger: Ledger) -> Room:
    with ledger.db.read() as tx:
        ((size, receipts),) = tx.all(
            "SELECT (SELECT SUM(size_bytes) FROM kept_contents WHERE tenant = ?),"
            " (SELECT COUNT(DISTINCT receipt) FROM kept_changes WHERE tenant = ?)",
            *(ledger.tenant, ledger.tenant),
        )
        roots = {state.root for state in _states(ledger, tx).values() if state and state.epoch}
    return Room(int(size or 0), sorted(roots), receipts)


def watched_by(ledger: Ledger, session_ids: set[int]) -> list[str]:
    with ledger.db.read() as tx:
        states = _states(ledger, tx).values()
    return sorted({each.root for each in states if each and each.epoch and session_ids & set(each.sessions)})


def _or_none(data: bytes, kind: type[T]) -> T | None:
    with suppress(CounterfoilError):
        return kept.unsealed(data, kind)
    return None


def _states(ledger: Ledger, tx: Transaction) -> dict[bytes, TreeState | None]:
    rows = tx.all("SELECT tree, state FROM trees WHERE tenant = ? AND tree <> ?", ledger.tenant, EVERY_TREE)
    return {key: _or_none(data, TreeState) for key, data in rows}


def _watches(ledger: Ledger, tx: Transaction) -> list[tuple[str, Watch | None]]:
    rows = tx.all("SELECT receipt, data FROM watches WHERE tenant = ?", ledger.tenant)
    return [(receipt, _or_none(data, Watch)) for receipt, data in rows]


def _pages(
    tx: Transaction, table: str, within: str, of: Any, key: str, column: str
) -> Iterator[tuple[bytes, bytes]]:
    sql, last = f"SELECT {key}, {column} FROM {table} WHERE {within} = ? AND {key} > ? ORDER BY {key}", b""
    while rows := tx.all(f"{sql} LIMIT {_PAGE}", of, last):
        yield from rows
        last = rows[-1][0]


def _directories(tx: Transaction, key: bytes) -> Iterator[Directory | None]:
    return (
        _or_none(data, Directory)
        for _, data in _pages(tx, "tree_directories", "tree", key, "name", "listing")
    )


def _hashes_in(directory: Directory | None) -> Iterator[bytes]:
    return (entry.sha256 for entry in (directory.listing.values() if directory else ()) if entry.sha256)


def _receipts(ledger: Ledger, tx: Transaction) -> Iterator[tuple[str, int, int, list[Found] | None]]:
    """Newest first: each one's id, session, time and, unless that is damaged, what its looks found."""
    sql = "SELECT receipt, session, MAX(look) FROM kept_changes WHERE tenant = ? GROUP BY receipt, session"
    for receipt, session_id, look in tx.all(f"{sql} ORDER BY 3 DESC", ledger.tenant):
        try:
            found = kept.found_for(ledger, tx, receipt)
        except CounterfoilError as error:
            if error.code != "damaged":
                raise
            yield receipt, session_id, look, None
        else:
            yield receipt, session_id, look, found


def _has_any(ledger: Ledger) -> bool:
    with ledger.db.read() as tx:
        return tx.one("SELECT 1 FROM trees WHERE tenant = ? LIMIT 1", ledger.tenant) is not None


def collect_if_due(ledger: Ledger, state: TreeState | None) -> None:
    """So that the bounds hold though nobody runs `gc`. It waits for no one, and spares the last hour."""
    if not state or (
        state.look - state.collected_ms < 24 * _HOUR_MS and state.added_bytes <= ledger.limits.undo_bytes // 4
    ):
        return
    with suppress(CounterfoilError), trees.locked(ledger, [EVERY_TREE], time.monotonic()):
        _collect(ledger, dry_run=False, spared_ms=_HOUR_MS)
        with ledger.db.write(synced=False) as tx:
            now = (tree := Tree(ledger, state.root)).state(tx)
            now.collected_ms, now.added_bytes = state.look, 0
            tree.save(tx, now)


def collect(ledger: Ledger, *, dry_run: bool = False) -> Collected:
    """Remove what is too old, over the size, or a deleted session's. No look runs meanwhile."""
    if not _has_any(ledger):
        return Collected([], 0)
    if dry_run:
        return _collect(ledger, dry_run=True)
    with trees.locked(ledger, [EVERY_TREE], time.monotonic() + ledger.limits.busy_seconds):
        return _collect(ledger, dry_run=False)


def _collect(ledger: Ledger, *, dry_run: bool, spared_ms: int = 0) -> Collected:
    live = {row.id for row in ledger.rows()}
    with ledger.db.read() as tx:
        now_ms = tx.now_ms()
        cutoff_ms = now_ms - max(ledger.limits.undo_seconds * 1000, spared_ms)
        watches = _watches(ledger, tx)
        # An undo that is half made is finished whatever became of its session.
        open = [w for _, w in watches if w and (not w.ref or (w.session in live and w.began_ms > cutoff_ms))]
        in_use = {digest(ledger.tenant, watch.machine, watch.root) for watch in open}
        stale, needed = [], set[bytes]()
        for key, state in _states(ledger, tx).items():
            if state and (key in in_use or (state.look > cutoff_ms and not live.isdisjoint(state.sessions))):
                needed.update(each for directory in _directories(tx, key) for each in _hashes_in(directory))
            else:
                stale.append(key)
        sizes = dict[bytes, int](
            tx.all("SELECT sha256, size_bytes FROM kept_contents WHERE tenant = ?", ledger.tenant)
        )
        pending, expired, left = {watch.receipt for watch in open}, [], ledger.limits.undo_bytes
        closed = {receipt for receipt, _ in watches} - pending
        for receipt, session_id, look, found in _receipts(ledger, tx):
            hashes = set[bytes]().union(*(each.hashes() for each in found or ())) - needed
            is_wanted = (
                found is not None and session_id in live and look > cutoff_ms and receipt not in closed
            )
            left -= sum(sizes.get(each, 0) for each in hashes) if is_wanted else 0
            if receipt in pending or (is_wanted and (left >= 0 or max(now_ms - look, 0) < spared_ms)):
                needed |= hashes
            else:
                expired.append(receipt)
    unneeded = sizes.keys() - needed
    if not dry_run:
        _remove(ledger, stale, [*closed, *expired])
        for some in kept.batches(unneeded):
            with ledger.db.write(synced=False) as tx:
                sql = "DELETE FROM kept_contents WHERE tenant = ? AND sha256 = ?"
                tx.run_many(sql, [(ledger.tenant, each) for each in some])
    return Collected(expired, sum(sizes[each] for each in unneeded))


def _remove(ledger: Ledger, keys: list[bytes], receipts: list[str]) -> None:
    """What names a content goes before the content does."""
    for some in kept.batches(receipts):
        with ledger.db.write() as tx:
            for receipt in some:
                trees.remove_watch(ledger, tx, receipt)
                kept.drop_found(ledger, tx, receipt)
    for key in keys:
        with ledger.db.write() as tx:
            tx.run("DELETE FROM tree_directories WHERE tree = ?", key)
            tx.run("DELETE FROM trees WHERE tenant = ? AND tree = ?", ledger.tenant, key)


def scrub(ledger: Ledger, holds_secret: Callable[[bytes], bool], *, dry_run: bool) -> int:
    """Remove each content that holds it, and each record with it in a path. Return how many those are.

    A file with a mark in the secret's place would be no use to an undo.
    """
    if not _has_any(ledger):
        return 0

    def names_it(*paths: str) -> bool:
        return holds_secret(to_bytes("\0".join(paths)))

    with trees.locked(ledger, [EVERY_TREE], time.monotonic() + ledger.limits.busy_seconds):
        with ledger.db.read() as tx:
            dirty = [
                sha256
                for sha256, data in _pages(tx, "kept_contents", "tenant", ledger.tenant, "sha256", "data")
                if data != kept.SCRUBBED
                and ((whole := kept.expanded(sha256, data)) is None or holds_secret(whole))
            ]
            keys = [
                key
                for key, state in _states(ledger, tx).items()
                if not state
                or names_it(state.root)
                or any(not each or names_it(each.path, *each.listing) for each in _directories(tx, key))
            ]
            receipts = [
                receipt
                for receipt, _, _, found in _receipts(ledger, tx)
                if not found
                or any(names_it(each.root, *(d.path for d in each.differences)) for each in found)
            ]
            receipts += [id for id, watch in _watches(ledger, tx) if not watch or holds_secret(pack(watch))]
        if not dry_run:
            _remove(ledger, keys, receipts)
            with ledger.db.write() as tx:
                sql = "UPDATE kept_contents SET size_bytes = 0, data = ? WHERE tenant = ? AND sha256 = ?"
                tx.run_many(sql, [(kept.SCRUBBED, ledger.tenant, each) for each in dirty])
    return len(dirty) + len(keys) + len(set(receipts))


def problems(ledger: Ledger) -> list[str]:
    """Verify every content and record, and that each content that is named is there."""
    found = []
    with ledger.db.read(snapshot=True) as tx:  # lookers may be at work
        contents = _pages(tx, "kept_contents", "tenant", ledger.tenant, "sha256", "data")
        whole = {
            each for each, data in contents if data == kept.SCRUBBED or kept.expanded(each, data) is not None
        }
        for key, state in _states(ledger, tx).items():
            for directory in _directories(tx, key):
                if not state or not directory:
                    found.append(f"a listing of {state.root if state else 'a directory'} fails its checksum")
                elif not whole.issuperset(_hashes_in(directory)):
                    found.append(f"a file in {state.root}/{directory.path} is missing or damaged")
        for receipt, _, _, looks in _receipts(ledger, tx):
            if looks is None:
                found.append(f"the changes of {receipt} fail their checksum")
            elif not all(whole >= each.hashes() for each in looks):
                found.append(f"a file of {receipt} is missing or damaged")
        found += [f"the watch for {id} fails its checksum" for id, watch in _watches(ledger, tx) if not watch]
    return [f"kept for undo: {problem}" for problem in found]
