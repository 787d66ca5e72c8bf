"""Which tables a statement reads whole, by each database's own plan for it.

To go through all of one tenant's rows, or all from some value on, is a scan too: most stores have one tenant.
"""

import json
import re
from typing import NamedTuple

import apsw
import psycopg

from counterfoil.db.postgres.wire import _spelled

_SHARED = {("labels", "name")}  # like `tenant`, a column that does not narrow a search
_ROWS = 2_000
_USUAL = {"tenant": "'default'", "state": "'completed'", "kind": "'message'", "watched": "0", "is_key": "0"}


class Invalid(Exception):
    pass


class Scan(NamedTuple):
    """`through` is a table, or one of its partial indexes. A scan that is in order can stop early."""

    through: str
    is_in_order: bool


def _narrows(table, columns, tests):
    """Whether comparisons, such as ("name", "="), bound an index of these columns at both ends."""
    for column in columns:
        signs = {sign[0] for name, sign in tests if name == column}
        if column != "tenant" and (table, column) not in _SHARED:
            return "=" in signs or {"<", ">"} <= signs
        if "=" not in signs:
            return False
    return False


class SQLitePlans:
    """The product never runs ANALYZE, so an empty store is planned as a full one is."""

    def __init__(self, location):
        self._raw = apsw.Connection(f"{location}/counterfoil.db")
        self._raw.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        schema = self._raw.execute("SELECT type, name, sql FROM sqlite_schema").fetchall()
        self._tables = {name for kind, name, _ in schema if kind == "table"}
        self._partial = {name for kind, name, sql in schema if kind == "index" and " WHERE " in (sql or "")}

    def close(self):
        self._raw.close()

    def scans(self, sql):
        try:
            unknown = [None] * re.sub("'[^']*'", "", sql).count("?")
            steps = [row[3] for row in self._raw.execute(f"EXPLAIN QUERY PLAN {sql}", unknown)]
        except apsw.SQLError as error:
            raise Invalid(error) from None
        names = {table: table for table in self._tables}
        names |= {alias: table for table in self._tables for alias in re.findall(rf"\b{table} (\w+)", sql)}
        is_in_order = bool(re.search(r"LIMIT|MAX\(", sql)) and not any(
            "TEMP B-TREE" in step for step in steps
        )
        for step in steps:
            if (found := re.match(r"(?:SCAN|SEARCH) (\w+)(.*)", step)) and (table := names.get(found[1])):
                how, tests = found[2], re.findall(r"(\w+)([=<>])\?", found[2])
                is_narrow = _narrows(table, dict.fromkeys(name for name, _ in tests), tests)
                if "AUTOMATIC" in how or not (is_narrow or re.search(r"VIRTUAL TABLE INDEX \d+:.*[M=]", how)):
                    yield Scan(
                        next((name for name in how.split() if name in self._partial), table), is_in_order
                    )


class PostgresPlans:
    """A plan there follows the tables' sizes and statistics, so both are fixed.

    Every table gets the same made-up rows each time: so few that ANALYZE reads them all, and samples none.
    No vacuum runs. The settings are those of the product's connections.
    """

    def __init__(self, db):
        self._raw = psycopg.connect(**db._address.settings, autocommit=True)
        self._raw.execute(db._server._for_session[0])
        columns = self._raw.execute(
            "SELECT table_name, array_agg(ARRAY[column_name, data_type]::text[] ORDER BY ordinal_position)"
            " FROM information_schema.columns WHERE table_schema = current_schema() GROUP BY 1"
        ).fetchall()
        self._tables = [table for table, _ in columns]
        for table, kinds in columns:
            self._raw.execute(
                f"ALTER TABLE {table} SET (autovacuum_enabled = false); INSERT INTO {table}"
                f" SELECT {', '.join(_made_up(*each) for each in kinds)}"
                f" FROM generate_series(1, {_ROWS}) n ON CONFLICT DO NOTHING"
            )
        indexes = self._raw.execute(
            "SELECT indexrelid::regclass::text, indrelid::regclass::text, indpred IS NOT NULL,"
            " ARRAY(SELECT pg_get_indexdef(indexrelid, n, true) FROM generate_series(1, indnatts) n)"
            " FROM pg_index JOIN pg_class c ON c.oid = indrelid"
            " WHERE relnamespace = current_schema()::regnamespace"
        )
        self._is_analyzed = False
        self._indexes = {name: rest for name, *rest in indexes}

    def analyze(self):
        self._is_analyzed = True
        self._raw.execute(f"ANALYZE {', '.join(self._tables)}")

    def close(self):
        self._raw.close()

    def scans(self, sql):
        result = self._raw.pgconn.exec_(b"EXPLAIN (GENERIC_PLAN, FORMAT JSON) " + _spelled(sql))
        if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
            raise Invalid(result.get_error_message())
        return self._scans(json.loads(result.get_value(0, 0))[0]["Plan"], is_in_order=False)

    def _scans(self, node, *, is_in_order):
        kind = node["Node Type"]
        if kind == "Seq Scan":
            yield Scan(node["Relation Name"], is_in_order)
        elif index := node.get("Index Name"):
            table, is_partial, columns = self._indexes[index]
            tests = re.findall(
                r"(\w+) ([=<>])", node.get("Index Cond", "").replace('"', "").replace("@@", "=")
            )
            if not _narrows(table, [column.strip('"') for column in columns], tests):
                # With no statistics it expects a handful of rows, and may as well sort them.
                yield Scan(index if is_partial else table, is_in_order or not self._is_analyzed)
        is_in_order = kind == "Limit" or (is_in_order and kind not in ("Sort", "Hash", "Bitmap Heap Scan"))
        for child in node.get("Plans", ()):
            yield from self._scans(child, is_in_order=is_in_order)


def _made_up(column, kind):
    """Each session has a few rows, and all else differs from row to row."""
    number = "n / 4" if column == "session" else "n"
    if column in _USUAL and kind != "bytea":
        return _USUAL[column]
    return {"text": "n::text", "bytea": "int4send(n)", "tsvector": "n::text::tsvector"}.get(kind, number)
