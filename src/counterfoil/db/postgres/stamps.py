"""Finding out what became of a commit whose reply was lost.

Each commit stamps its number on its connection's row. A transaction's id would not do: it is not known
before the one exchange that most transactions are, and after a crash the server can give it out again.
"""

import secrets
from contextlib import closing

from counterfoil.db.postgres.server import NOW_MS, Server
from counterfoil.db.postgres.wire import Failure, Statement
from counterfoil.errors import CounterfoilError

_BARRED = 2**62
# On a barred row this writes NULL, and so fails.
_STAMP = f"""INSERT INTO commits VALUES (?, ?, {NOW_MS}) ON CONFLICT (connection) DO UPDATE
    SET at_ms = excluded.at_ms,
        number = CASE WHEN commits.number < excluded.number THEN excluded.number END"""
# This waits for a commit that is under way, and bars one that has yet to arrive.
_SETTLE = f"""INSERT INTO commits VALUES (?, {_BARRED}, {NOW_MS}) ON CONFLICT (connection) DO UPDATE
    SET number = CASE WHEN commits.number = ? THEN commits.number ELSE {_BARRED} END RETURNING number"""


class Stamps:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._id, self._number = secrets.randbits(63), 0

    def next(self) -> Statement:
        self._number += 1
        return _STAMP, (self._id, self._number)

    def last_was_committed(self) -> bool:
        asking = [self._server.for_transaction, (_SETTLE, (self._id, self._number))]
        self._id, deadline = secrets.randbits(63), None
        try:
            while True:
                try:
                    with closing(self._server.connect()) as wire:
                        return wire.exchange(asking, self._server.silence_seconds)[1] == [(self._number,)]
                except Failure as failure:
                    deadline = self._server.pause_after(failure, deadline)
        except Failure as failure:
            raise CounterfoilError(
                "commit_unknown",
                f"The store at {self._server.address.location} went away during a commit, which may or may "
                f"not have happened. When it is back, ask again under the same id or key. ({failure})",
            ) from None
