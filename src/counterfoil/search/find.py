"""Asking the index, and reading each hit back from the ledger."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from counterfoil.artifacts.bodies.read import read_text
from counterfoil.db import Transaction
from counterfoil.db.interface import Row
from counterfoil.db.scratch import Scratch
from counterfoil.errors import CounterfoilError
from counterfoil.formats import format_named
from counterfoil.ledger import labels, records
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.text_index import among
from counterfoil.search.engines import FTS5, Engine, Term, engine_of
from counterfoil.search.index import PIECE_CHARS, file_number, number_of
from counterfoil.search.texts import Kind, Texts, files_in, with_slashes
from counterfoil.search.words import Query
from counterfoil.values import moment, valid_unicode

_CANDIDATES_PER_HIT, _FEWEST_CANDIDATES = 20, 200
_MOST_RANKED = 2_000  # where more texts match, the last to be indexed


@dataclass(frozen=True, kw_only=True)
class SearchHit:
    """A stored text has a `handle`, and the snippet is from past its character `offset`.

    It is `partial` if nothing had all the words, and this has some. `title` is its session's.
    `marks` are the start and end of each place in the snippet that has one of the words.
    """

    session: str
    position: int
    kind: Kind
    snippet: str
    at: datetime
    tool: str | None = None
    handle: str | None = None
    offset: int = 0
    title: str | None = None
    partial: bool = False
    marks: tuple[tuple[int, int], ...] = ()


class Scope(NamedTuple):
    """`sessions` are ids, or None for all of the tenant's."""

    sessions: Sequence[int] | None
    since_ms: int = 0
    tool: str | None = None


class _Session(NamedTuple):
    name: str
    labels: dict[str, str]
    texts: Texts


class Finder:
    """`unindexed` holds what the store's index does not."""

    def __init__(self, ledger: Ledger, unindexed: Scratch | None) -> None:
        self._ledger, self._unindexed = ledger, unindexed
        self._sessions: dict[int, _Session | None] = {}

    def by_words(self, query: Query, scope: Scope, limit: int | None) -> Iterator[SearchHit]:
        """The words as one phrase come first. Each session's best hit comes before any session's second."""
        most = None if limit is None else min(max(limit * _CANDIDATES_PER_HIT, _FEWEST_CANDIDATES), 2**62)
        rows = self._matches(query.terms, scope, most, needs_all=True)
        if rows and query.whole:
            rows = self._matches([query.whole], scope, most, needs_all=True) + rows
        if is_partial := not rows:
            rows = self._matches(query.parts, scope, most, needs_all=False)
        shown = set()
        for session_id, position, part, start in _sessions_in_turn(list(dict.fromkeys(rows))):
            hit = self._hit(query, session_id, position, part, start, is_partial)
            if hit and (seen := (hit.session, hit.kind, hit.snippet)) not in shown:
                shown.add(seen)
                yield hit

    def _matches(
        self, terms: Sequence[Term], scope: Scope, most: int | None, *, needs_all: bool
    ) -> list[Row]:
        where, parameters = f"t.at_ms >= ?{among('t.session', scope.sessions)}", [scope.since_ms]
        if scope.tool is not None:
            where, parameters = f"{where} AND t.tool = ?", [*parameters, number_of(scope.tool)]
        latest = "" if most is None else f" ORDER BY w.rowid DESC LIMIT {max(most, _MOST_RANKED):d}"
        best = "" if most is None else f" LIMIT {most:d}"

        def ask(tx: Transaction, engine: Engine, tenants: str = "", *tenant: str) -> list[Row]:
            return tx.all(
                "SELECT session, position, part, first_char FROM (SELECT t.session, t.position, t.part,"
                f" t.first_char, t.at_ms, t.id, {engine.rank} * t.weight AS score FROM {engine.matches}"
                f" CROSS JOIN search_texts t WHERE t.id = w.rowid AND {where}{tenants}{latest}) AS found"
                f" ORDER BY score, at_ms DESC, id DESC{best}",
                *(engine.query(terms, needs_all=needs_all), *parameters, *tenant),
            )

        if not terms:
            return []
        with self._ledger.db.read() as tx:
            own = " AND EXISTS (SELECT 1 FROM sessions s WHERE s.id = t.session AND s.tenant = ?)"
            stored = ask(tx, engine_of(self._ledger.db), own, self._ledger.tenant)
        # The scores of two indexes cannot be compared, so their hits alternate.
        recent = ask(self._unindexed, FTS5) if self._unindexed else []
        return [row for _, row in sorted([*enumerate(stored), *enumerate(recent)])]

    def _hit(
        self, query: Query, session_id: int, position: int, part: int, start: int, is_partial: bool
    ) -> SearchHit | None:
        if not ((session := self._session(session_id)) and (record := self._record(session_id, position))):
            return None
        for text in session.texts.of(record)[part : part + 1]:
            body, end = session.texts.body(text.handle) if text.handle else None, start + PIECE_CHARS
            if piece := read_text(body, start, end)[0] if body else text.text[start:end]:
                snippet = query.snippet(piece)
                return SearchHit(
                    session=session.name,
                    position=position,
                    kind=text.kind,
                    snippet=snippet,
                    marks=query.marks(snippet),
                    at=moment(record.at_ms),
                    tool=text.tool,
                    handle=text.handle,
                    offset=start if body else 0,
                    title=session.labels.get("title"),
                    partial=is_partial,
                )
        return None

    def by_file(self, path: str, scope: Scope) -> Iterator[tuple[int, SearchHit]]:
        """With each one's session's id. The newest come first, and again the sessions take turns."""
        sql = "SELECT session, position, at_ms FROM search_files WHERE name = ? AND at_ms >= ?"
        path = posixpath.normpath(with_slashes(os.path.expanduser(path)))  # noqa: PTH111
        asked = (sql + among("session", scope.sessions), file_number(path), scope.since_ms)
        with self._ledger.db.read() as tx:
            rows = tx.all(*asked) + (self._unindexed.all(*asked) if self._unindexed else [])
        newest = sorted(set(rows), key=lambda row: row[::-1], reverse=True)
        for session_id, position, at_ms in _sessions_in_turn(newest):
            if not (
                (session := self._session(session_id)) and (record := self._record(session_id, position))
            ):
                continue
            for file in files_in(record):
                if scope.tool in (None, file.tool) and _is_same(
                    path, file.path, session.labels.get("project")
                ):
                    shown = Query.of(file.path).snippet(file.within) if file.within else file.path
                    yield (
                        session_id,
                        SearchHit(
                            session=session.name,
                            position=position,
                            kind=file.kind,
                            snippet=valid_unicode(shown),
                            at=moment(at_ms),
                            tool=file.tool,
                            title=session.labels.get("title"),
                        ),
                    )
                    break

    def _session(self, id: int) -> _Session | None:
        """None if it is another tenant's, or has just been deleted."""
        if id not in self._sessions:
            with self._ledger.db.read() as tx:
                row, own = self._ledger.row(tx, id), labels.of_session(tx, id)
            self._sessions[id] = (
                _Session(row.name, own, Texts(self._ledger, id, format_named(row.format)))
                if row and row.tenant == self._ledger.tenant
                else None
            )
        return self._sessions[id]

    def _record(self, session_id: int, position: int) -> Record | None:
        try:
            with self._ledger.db.read() as tx:
                return records.at(tx, session_id, position)
        except CounterfoilError as error:
            if error.code != "damaged":
                raise
            return None


def _sessions_in_turn(rows: list[Row]) -> list[Row]:
    turns: Counter[int] = Counter()

    def turn(row: Row) -> int:
        turns[row[0]] += 1
        return turns[row[0]]

    return sorted(rows, key=turn)


def _is_same(asked: str, named: str, project: str | None) -> bool:
    """A relative path is any that ends so. A call's own relative path starts somewhere in its project."""
    if (named := posixpath.normpath(with_slashes(named))) == asked:
        return True
    if not posixpath.isabs(asked):
        whole = posixpath.normpath(posixpath.join(project or "/", named))
        return whole.endswith(f"/{asked}")
    if posixpath.isabs(named):
        return named == os.path.realpath(asked)
    return asked.endswith(f"/{named}") and (not project or asked.startswith(f"{project.rstrip('/')}/"))
