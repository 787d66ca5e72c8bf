"""One connection, which sends any number of statements in one round trip.

It drives libpq's pipeline mode itself. psycopg's `Connection.pipeline()` takes no time limit, so it would
wait for ever for a silent server, and it nearly triples the processor time of a call.
"""

import re
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import call
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.types.numeric import NumericBinaryLoader

from counterfoil.db.interface import Row
from counterfoil.system import sockets

Statement = tuple[str, Sequence[Any]]
Reply = list[Row] | int  # the rows, or for a statement that returns none how many it changed

LOST, _BAD_VALUE = "08006", "22023"

_Shape = tuple[Any, ...]  # a statement and the types of its parameters
_Encoder = Callable[[Any], bytes | None]

# For each type of parameter, PostgreSQL's number for it and what makes its binary form.
_TYPES: dict[type, tuple[int, _Encoder]] = {
    bytes: (17, bytes),
    int: (20, struct.Struct(">q").pack),
    str: (25, str.encode),
    float: (701, struct.Struct(">d").pack),
    type(None): (0, lambda _: None),
}
_BINARY = 1
_ROWS, _DONE, _SYNC = pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK, pq.ExecStatus.PIPELINE_SYNC
_CONNECTED, _IDLE = pq.ConnStatus.OK, pq.TransactionStatus.IDLE
_MOST_PREPARED = 300


class Failure(Exception):
    """`state` is the SQLSTATE. The message leaves out the server's detail, which can quote rows."""

    def __init__(self, state: str, message: str) -> None:
        super().__init__(" ".join(message.split()))
        self.state = state

    @property
    def is_lost(self) -> bool:
        return self.state.startswith(("08", "57P", "25P03"))


class _WholeNumbers(NumericBinaryLoader):
    """The sum of integers is a decimal here, and an integer in SQLite."""

    def load(self, data: Any) -> Any:
        number = super().load(data)
        return int(number) if number == int(number) else float(number)


class Wire:
    def __init__(self, settings: dict[str, Any]) -> None:
        try:
            self._connection = psycopg.connect(**settings, autocommit=True)
        except psycopg.Error as error:
            raise Failure(LOST, str(error)) from None
        self._connection.adapters.register_loader("numeric", _WholeNumbers)
        self._loader = Transformer(self._connection)
        self._pq = self._connection.pgconn
        self._pq.enter_pipeline_mode()
        self._prepared: dict[_Shape, tuple[bytes, list[_Encoder], list[int]]] = {}
        self._names = 0
        self.is_closed = False
        self.is_direct = False
        # A pooler makes up the process id. Behind one, each transaction may meet another server process,
        # so nothing is prepared and no setting outlasts a transaction.
        (reply,) = self.exchange([("SELECT pg_backend_pid()", ())], 60)
        self.is_direct = reply == [(self._pq.backend_pid,)]

    @property
    def encoding(self) -> str:
        return (self._pq.parameter_status(b"server_encoding") or b"UTF8").decode()

    @property
    def in_transaction(self) -> bool:
        return not self.is_closed and self._pq.transaction_status != _IDLE

    def exchange(self, statements: Sequence[Statement], seconds: float | None) -> list[Reply]:
        """Outside a transaction, the statements make one. The server may stay silent for `seconds`."""
        try:
            preparing = [self._send(sql, parameters) for sql, parameters in statements]
            self._pq.pipeline_sync()
            while self._pq.flush():
                self._wait(seconds, or_writable=True)
            results = self._receive(seconds)
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error):
                raise Failure(LOST, str(error)) from None
            if isinstance(error, struct.error | UnicodeError):
                raise Failure(_BAD_VALUE, "a number is over 64 bits, or a text is not Unicode") from None
            raise
        return self._replies(results, preparing)

    def _send(self, sql: str, parameters: Sequence[Any]) -> _Shape | None:
        """Return the statement's shape if it is being prepared too."""
        shape = (sql, *map(type, parameters))
        if known := self._prepared.get(shape):
            name, encoders, formats = known
            self._pq.send_query_prepared(name, list(map(call, encoders, parameters)), formats, _BINARY)
            return None
        kinds = [_kind_of(value) for value in parameters]
        types, encoders = [number for number, _ in kinds], [encoder for _, encoder in kinds]
        values, formats = list(map(call, encoders, parameters)), [_BINARY] * len(kinds)
        if not self.is_direct or not _is_preparable(sql) or len(self._prepared) >= _MOST_PREPARED:
            self._pq.send_query_params(_spelled(sql), values, types, formats, _BINARY)
            return None
        self._names += 1
        name = b"s%d" % self._names
        self._prepared[shape] = name, encoders, formats
        self._pq.send_prepare(name, _spelled(sql), types)
        self._pq.send_query_prepared(name, values, formats, _BINARY)
        return shape

    def _wait(self, seconds: float | None, *, or_writable: bool = False) -> None:
        if not sockets.is_ready(self._pq.socket, seconds, or_writable=or_writable):
            raise Failure(LOST, "the server stopped answering")
        self._pq.consume_input()

    def _receive(self, seconds: float | None) -> list[pq.abc.PGresult]:
        is_busy, get_result = self._pq.is_busy, self._pq.get_result
        results: list[pq.abc.PGresult] = []
        while True:
            while is_busy():
                self._wait(seconds)
            result = get_result()
            if result is None:
                if self._pq.status != _CONNECTED:
                    raise Failure(LOST, self._pq.get_error_message())
            elif result.status == _SYNC:
                return results
            else:
                results.append(result)

    def _replies(self, results: list[pq.abc.PGresult], preparing: list[Any]) -> list[Reply]:
        replies: list[Reply] = []
        remaining = iter(results)
        for at, key in enumerate(preparing):
            result = next(remaining)
            if key and result.status == _DONE:
                result = next(remaining)
            if (status := result.status) == _DONE:
                replies.append(result.command_tuples or 0)
            elif status == _ROWS and not result.ntuples:
                replies.append([])
            elif status == _ROWS:
                self._loader.set_pgresult(result)
                replies.append(self._loader.load_rows(0, result.ntuples, tuple))
            else:
                for unsure in filter(None, preparing[at:]):
                    del self._prepared[unsure]
                raise _failure(result)
        if refused_commit := next(remaining, None):
            raise _failure(refused_commit)
        return replies

    def close(self) -> None:
        self.is_closed = True
        self._connection.close()


def _failure(result: pq.abc.PGresult) -> Failure:
    state = result.error_field(pq.DiagnosticField.SQLSTATE) or LOST.encode()
    message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    return Failure(state.decode(), message.decode(errors="replace"))


def _kind_of(value: Any) -> tuple[int, _Encoder]:
    for base in type(value).__mro__:
        if kind := _TYPES.get(base):
            return kind
    raise Failure(_BAD_VALUE, f"a {type(value).__name__} was given")


def _is_preparable(sql: str) -> bool:
    return sql.lstrip().startswith(("SELECT", "INSERT", "UPDATE", "DELETE", "BEGIN", "COMMIT"))


@lru_cache(1024)
def _spelled(sql: str) -> bytes:
    if sql.startswith("CREATE TABLE"):
        sql = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', sql)  # sort by bytes, as SQLite does
    numbers = iter(range(1, len(sql)))
    return re.sub(
        r"'[^']*'|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql
    ).encode()
