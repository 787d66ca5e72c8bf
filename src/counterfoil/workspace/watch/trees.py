"""The record of a watched directory, which all sessions share: its listings, lock and open watches."""

import hashlib
import posixpath
import time
from collections.abc import Collection, Iterable, Iterator

import msgspec

from counterfoil.calls.begin import pauses
from counterfoil.db import Claim, Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import Ledger
from counterfoil.system.interrupts import contextmanager
from counterfoil.values import digest, to_bytes
from counterfoil.workspace.mounts.paths import within
from counterfoil.workspace.watch.kept import State, batches, is_whole, sealed, this_machine, unsealed

EVERY_TREE = b""  # its lock shuts out all the others


class Entry(msgspec.Struct, array_like=True):
    """A name in a directory, with its mode, inode, size and times.

    One that `is_racy` changed so shortly before it was read that another change could leave the same times.
    """

    status: tuple[int, int, int, int, int]
    sha256: bytes | None
    is_ignored: bool = False
    is_racy: bool = False

    @property
    def state(self) -> State:
        return State(self.status[0], self.sha256)


Listing = dict[str, Entry]


class Stamp(msgspec.Struct, array_like=True):
    """Enough of a directory to tell, without its listing, that nothing in it has changed."""

    digest: bytes  # of its entries' status, and of the rules for ignoring them
    names: bytes  # with slashes between
    basis: bytes | None  # its own status. While that stays, so do the names.
    below: list[int]  # which of them are directories


_stamps = msgspec.msgpack.Decoder(Stamp)


class Directory(msgspec.Struct, array_like=True):
    path: str
    listing: Listing


class TreeState(msgspec.Struct, kw_only=True):
    root: str
    epoch: str = ""  # names the listings, and is empty while there are none
    look: int = 0
    sessions: list[int] = []  # the latest to have used it
    left_out: list[str] = []  # the directories that are not covered
    refusal: str | None = None  # why it is not watched
    collected_ms: int = 0
    added_bytes: int = 0  # since then


class Watch(msgspec.Struct, kw_only=True):
    """A call between its two looks. With no `ref` it is an undo under way, which will end in `events`."""

    receipt: str
    session: int
    root: str
    machine: str
    ref: str = ""
    attempt: int = 0
    began_ms: int = 0
    head: str | None = None
    doubt: str | None = None  # set once nobody will come back for it
    beside: list[tuple[int, str]] = []  # edits, and calls that watched above or below this root, meanwhile
    events: bytes = b""


class Tree:
    def __init__(self, ledger: Ledger, root: str) -> None:
        self.ledger, self.root, self.machine = ledger, root, this_machine(ledger)
        self.key = digest(ledger.tenant, self.machine, root)

    def state(self, tx: Transaction) -> TreeState:
        row = tx.one("SELECT state FROM trees WHERE tenant = ? AND tree = ?", self.ledger.tenant, self.key)
        return unsealed(row[0], TreeState) if row and row[0] else TreeState(root=self.root)

    def save(self, tx: Transaction, state: TreeState) -> None:
        sql = "UPDATE trees SET state = ? WHERE tenant = ? AND tree = ?"
        tx.queue(sql, sealed(state), self.ledger.tenant, self.key)

    def stamps(self, paths: Collection[str] | None = None) -> dict[bytes, Stamp]:
        """By `name_of` their paths."""
        sql, rows = "SELECT name, stamp FROM tree_directories WHERE tree = ?", []
        with self.ledger.db.read() as tx:
            if paths is None:
                rows = tx.all(sql, self.key)
            for some in batches([name_of(path) for path in paths or ()]):
                rows += tx.all(f"{sql} AND name IN ({', '.join('?' * len(some))})", self.key, *some)
        return {name: _stamp(data) for name, data in rows}

    def listing(self, path: str) -> Listing:
        with self.ledger.db.read() as tx:
            sql = "SELECT listing FROM tree_directories WHERE tree = ? AND name = ?"
            row = tx.one(sql, self.key, name_of(path))
        return unsealed(row[0], Directory).listing if row else {}

    def put(self, tx: Transaction, rows: Iterable[tuple[str, Stamp, bytes]], gone: Iterable[str]) -> None:
        """Each row is a path, a stamp and a sealed `Directory`."""
        sql = "DELETE FROM tree_directories WHERE tree = ? AND name = ?"
        tx.run_many(sql, [(self.key, name_of(path)) for path in gone])
        tx.run_many(
            "INSERT INTO tree_directories VALUES (?, ?, ?, ?) ON CONFLICT (tree, name)"
            " DO UPDATE SET stamp = excluded.stamp, listing = excluded.listing",
            [(self.key, name_of(path), sealed(stamp), listing) for path, stamp, listing in rows],
        )


def name_of(path: str) -> bytes:
    """A path may be too long for an index."""
    return hashlib.sha256(to_bytes(path)).digest()[:16]


def _stamp(data: bytes) -> Stamp:
    """One that is damaged matches nothing, so the directory gets a new one."""
    return _stamps.decode(data[4:]) if is_whole(data) else Stamp(b"", b"", None, [])


def joined(directory: str, name: str) -> str:
    return f"{directory}/{name}" if directory else name


def ancestors(path: str) -> Iterator[str]:
    """Of a relative path, nearest first, and last the root's empty one."""
    while path:
        yield (path := posixpath.dirname(path))


def watches(ledger: Ledger, tx: Transaction, session_id: int | None = None) -> list[Watch]:
    """The open ones, of which a machine has about as many as it has agents at work."""
    sql = "SELECT data FROM watches WHERE tenant = ?"
    if session_id is None:
        rows = tx.all(f"{sql} AND machine = ?", ledger.tenant, this_machine(ledger))
    else:
        rows = tx.all(f"{sql} AND session = ?", ledger.tenant, session_id)
    return sorted((unsealed(data, Watch) for (data,) in rows), key=lambda watch: watch.began_ms)


def add_watch(ledger: Ledger, tx: Transaction, watch: Watch) -> None:
    row = (ledger.tenant, watch.receipt, digest(watch.root), watch.machine, watch.session, sealed(watch))
    tx.queue("INSERT INTO watches VALUES (?, ?, ?, ?, ?, ?)", *row)


def save_watch(ledger: Ledger, tx: Transaction, watch: Watch) -> None:
    sql = "UPDATE watches SET data = ? WHERE tenant = ? AND receipt = ?"
    tx.queue(sql, sealed(watch), ledger.tenant, watch.receipt)


def note_edit(ledger: Ledger, tx: Transaction, locations: Collection[str], by: tuple[int, str]) -> None:
    """An edit needs no looks, and a call that is watched meanwhile will find it all the same."""
    for watch in watches(ledger, tx):
        if watch.ref and any(within(location, watch.root) for location in locations):
            watch.beside = [*watch.beside, by]
            save_watch(ledger, tx, watch)


def remove_watch(ledger: Ledger, tx: Transaction, receipt: str) -> bool:
    return tx.run("DELETE FROM watches WHERE tenant = ? AND receipt = ?", ledger.tenant, receipt) > 0


@contextmanager
def locked(ledger: Ledger, keys: Collection[bytes], deadline: float) -> Iterator[None]:
    """Hold all these trees' locks. A lock ends with its owner, so letting go writes nothing."""
    with Claim(ledger.db.owners) as owner:
        waiting = pauses()
        while not _try_lock(ledger, keys, owner):
            if time.monotonic() > deadline:
                raise CounterfoilError(
                    "busy", "Another process is still looking at a watched directory. Try again."
                )
            time.sleep(next(waiting))
        yield


def _try_lock(ledger: Ledger, keys: Collection[bytes], owner: int) -> bool:
    sql, among = "SELECT owner FROM trees WHERE tenant = ?", [EVERY_TREE, *keys]
    if EVERY_TREE in keys:
        among = []
    else:
        sql += f" AND tree IN ({', '.join('?' * len(among))})"
    with ledger.db.write(synced=False) as tx:
        tx.lock(b"trees " + ledger.tenant.encode())
        if any(ledger.db.owners.lives(tx, holder) for (holder,) in tx.all(sql, ledger.tenant, *among)):
            return False
        tx.run_many(
            "INSERT INTO trees VALUES (?, ?, ?, NULL)"
            " ON CONFLICT (tenant, tree) DO UPDATE SET owner = excluded.owner",
            [(ledger.tenant, key, owner) for key in keys],
        )
    return True
