"""Queries for calls in a store of a million, against the same in a store of 10,000.

Both stores have the same 1,000 real calls, which are the oldest and hold all that the queries find. The rest
are copies made in SQL, with other keys, users and orders in the indexes. The stores take turns, and a
figure is the best of its rounds.
"""

import sys
import tempfile
import time
from contextlib import ExitStack

import counterfoil
from counterfoil.ledger import call_terms
from tests.support import services

SESSIONS, CALLS_EACH = 100, 10
SIZES, ROUNDS = (10_000, 1_000_000), 30
GOAL = 3

QUERIES = {
    "One argument's value": {"where": {"order": 7}},
    "A tool, a common value and a rare one": {"tool": "refund", "where": {"currency": "EUR", "order": 7}},
    "A label": {"labels": {"user": "7"}},
    "Failed": {"status": "failed"},
    "The last 5 that failed, of a tool": {"tool": "refund", "status": "failed", "limit": 5},
    "Unknown": {"status": "unknown"},
}


def refund(order, currency):
    if order == 98:
        raise ValueError("The order has not been paid.")
    if order == 99:
        raise counterfoil.OutcomeUnknown
    return "Refunded."


def fill(store, size):
    for number in range(SESSIONS * CALLS_EACH):
        session = store.session(f"s{number % SESSIONS}", labels={"user": str(number % SESSIONS)})
        session.call("refund", refund, {"order": (number + number // SESSIONS) % 100, "currency": "EUR"})
    common = call_terms.ANY_CALL, call_terms.of_tool("refund"), call_terms.of_argument("currency", "EUR")
    copies = f"(SELECT DISTINCT (id - 1) / {SESSIONS} AS n FROM sessions WHERE id > {SESSIONS}) AS copies"
    real, its_session = f"session <= {SESSIONS}", f"session + n * {SESSIONS}"
    with store._ledger.db.write() as tx:
        tx.run_many(
            "INSERT INTO sessions (tenant, name, format, head, configured, created_ms, updated_ms)"
            " SELECT tenant, ?, format, head, configured, created_ms, updated_ms FROM sessions WHERE id = ?",
            [(f"s{number}", number % SESSIONS + 1) for number in range(SESSIONS, size // CALLS_EACH)],
        )
        sql = f"INSERT INTO labels SELECT {its_session}, name, ? FROM {copies} CROSS JOIN labels WHERE {real}"
        tx.run(sql, b"another")
        tx.run(f"""INSERT INTO events SELECT {its_session}, position, kind, at_ms, checksum, payload
            FROM {copies} CROSS JOIN events WHERE {real} AND kind = 'intent'""")
        tx.run(f"""INSERT INTO calls SELECT ref || n, {its_session}, 'completed', effect, once, attempt,
            owner, intent, outcome, settled_by, 0, 0, likeness, reach, 0, updated_ms
            FROM {copies} CROSS JOIN calls WHERE {real}""")
        tx.run(f"""INSERT INTO call_terms SELECT {its_session}, position,
            CASE WHEN term IN {common} THEN term ELSE term / 2 + n END, at_ms + n * 60000
            FROM {copies} CROSS JOIN call_terms WHERE {real}""")
    with store._ledger.db.read() as tx:
        assert tx.one("SELECT COUNT(*) FROM calls") == (size,)


def milliseconds(store, query):
    start = time.perf_counter()
    assert len(store.calls(**query)) == query.get("limit", 10)
    return (time.perf_counter() - start) * 1000


def compare(name, locations):
    """Return the greatest ratio."""
    with ExitStack() as closing:
        stores = [closing.enter_context(counterfoil.open(location)) for location in locations]
        for store, size in zip(stores, SIZES, strict=True):
            fill(store, size)
        print(f"{name:40}{SIZES[0]:>12,}{SIZES[1]:>12,}{'times':>8}")
        ratios = []
        for about, query in QUERIES.items():
            rounds = [[milliseconds(store, query) for store in stores] for _ in range(ROUNDS)]
            small, large = map(min, zip(*rounds, strict=True))
            print(f"{about:40}{small:>9.2f} ms{large:>9.2f} ms{large / small:>8.2f}", flush=True)
            ratios.append(large / small)
        return max(ratios)


def main(database="sqlite"):
    if database == "postgresql":
        with services.a_run():
            postgres = services.shared(services.Postgres)
            return compare("PostgreSQL", [postgres.schema() for _ in SIZES]) > GOAL
    with tempfile.TemporaryDirectory() as directory:
        return compare("SQLite", [f"{directory}/{size}" for size in SIZES]) > GOAL


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
