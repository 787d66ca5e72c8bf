"""What the rest of Counterfoil may ask of a database. SQL is written once, with `?` placeholders."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from counterfoil.db.waiting import Deadline
from counterfoil.system.interrupts import always

Row = tuple[Any, ...]
Query = tuple[str, *tuple[Any, ...]]  # a SELECT, and then its parameters


class Transaction(Protocol):
    def run(self, sql: str, *parameters: Any) -> int:
        """Execute a statement, and return how many rows it changed."""

    def queue(self, sql: str, *parameters: Any) -> None:
        """As `run`, but it may travel with the next query or the commit, and fail there."""

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """`queue` a statement once for each row."""

    def all(self, sql: str, *parameters: Any) -> list[Row]: ...

    def one(self, sql: str, *parameters: Any) -> Row | None: ...

    def prefetch(self, queries: Sequence[Query]) -> None:
        """Read in one round trip what is about to be asked for. A write or a lock discards the answers."""

    def allow_loss(self) -> None:
        """Say that nothing builds on this write, so a crash of the server may take it unnoticed."""

    def lock(self, name: bytes) -> None:
        """Keep every other writer that locks this name waiting, from the next statement to the end."""

    def now_ms(self) -> int:
        """The database's clock, which all who share the store agree on."""


class Owners(Protocol):
    """Tokens that say whether a piece of work still has someone doing it."""

    def claim(self) -> int:
        """A new token, which lives until it is released or its process ends."""

    def release(self, token: int) -> None:
        """End a token. Never raises, and a second release does nothing."""

    def lives(self, tx: Transaction, token: int) -> bool:
        """One on another machine counts as living until its lease lapses."""

    def surely_lives(self, tx: Transaction, token: int) -> bool:
        """Whether it has shown life since the first asking. Ask until it has, or `lives` is false."""


class Claim:
    """A token for the length of a block."""

    _token: int | None = None

    def __init__(self, owners: Owners) -> None:
        self._owners = owners

    def __enter__(self) -> int:
        self._token = self._owners.claim()
        return self._token

    @always
    def __exit__(self, *_: object) -> None:
        if self._token is not None:
            self._owners.release(self._token)


class Database(Protocol):
    """Safe to share between threads, and across a fork. Every failure is a `CounterfoilError`."""

    @property
    def location(self) -> str:
        """Where it is, fit to show: it holds no password."""

    @property
    def directory(self) -> Path | None:
        """The local directory that holds it, if one does."""

    @property
    def owners(self) -> Owners: ...

    def deadline(self) -> Deadline:
        """For a caller who must wait for a lock of its own first, and then passes this to `write`."""

    def read(self, *, snapshot: bool = False) -> AbstractContextManager[Transaction]:
        """Each query sees all that was committed before it; with `snapshot`, before the first query."""

    def write(
        self, *, synced: bool = True, deadline: Deadline | None = None
    ) -> AbstractContextManager[Transaction]:
        """Commit on leaving, or roll back on an exception. Writes do not nest.

        Writers may overlap, so one that decides from what it reads takes a lock first. A commit that is
        not `synced` survives a kill, and survives a power loss once any later one is synced.
        """

    def step(self) -> AbstractContextManager[Transaction]:
        """A short write that is not synced, in a long run of them. Other writers get in after each."""

    def remove(self, table: str, where: str, *parameters: Any) -> None:
        """Delete any number of rows, to which nobody is adding, and keep no writer waiting for long."""

    def problems(self) -> list[str]:
        """What the database's own integrity check finds."""

    def reclaim(self) -> None:
        """Give back the space of deleted rows, in steps that keep no writer waiting for long."""

    def drop_deleted_words(self) -> None:
        """Merge the words of deleted rows out of the search index, where it would keep them."""

    def wipe(self, *, thorough: bool = False, seconds: float | None = None) -> bool:
        """Leave no deleted bytes in the log, and with `thorough` none in the tables. Writers go on meanwhile.

        Call it outside any transaction. False means that a reader still holds on to some after `seconds`, or
        by default `busy_seconds`: try again later.
        """

    def close(self) -> None: ...
