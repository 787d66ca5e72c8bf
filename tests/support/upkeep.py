"""Small sessions to delete, copy and move, and ways to look at what a store's files hold."""

import random
from pathlib import Path

import pytest

import counterfoil
from tests.support.chat import asks, result, says, user


def noise(seed, chars=30_000):
    """Text that goes behind a stub, and does not compress away."""
    return random.Random(seed).randbytes(chars // 2).hex()


def converse(session, seed=0, chars=30_000):
    """One round with a large result. Returns its handle."""
    session.add(user("Fetch the log."), asks(("c1", "fetch", {"n": seed})))
    handle = session.call("fetch", lambda n: noise(n, chars), {"n": seed}, id="c1").handle
    session.add(asks(("c2", "count", {})), result("c2", "3"), says("Done."))
    return handle


def cut_off(**_):
    raise counterfoil.OutcomeUnknown


def never(**_):
    pytest.fail("the effect was repeated")


def code_of(action, *arguments, **options):
    with pytest.raises(counterfoil.CounterfoilError) as refusal:
        action(*arguments, **options)
    return refusal.value.code


def names(store):
    return sorted(info.name for info in store.sessions())


def rows_in(store, *tables):
    with store._ledger.db.read() as tx:
        return {table: tx.one(f"SELECT COUNT(*) FROM {table}")[0] for table in tables}


def contents(store):
    return rows_in(
        store, "sessions", "events", "artifacts", "bodies", "chunks", "mentions", "calls", "identities"
    )


def bytes_on_disk(location):
    return sum(file.stat().st_size for file in Path(location).rglob("*") if file.is_file())
