"""No query reads a whole table unless its work needs all of it.

Every statement in the source is planned, so a new one needs no entry here unless this test asks for one.
"""

from contextlib import closing
from datetime import UTC, datetime
from fnmatch import fnmatch
from itertools import product
from types import SimpleNamespace

import pytest

import counterfoil
from counterfoil.calls import queries
from counterfoil.hosts.hooks.sessions import Agent
from counterfoil.ledger import sessions
from tests.support.plans import Invalid, PostgresPlans, SQLitePlans
from tests.support.statements import Module, in_the_source, recording
from tests.support.upkeep import converse, cut_off

# By file and function, the tables or partial indexes that it may read whole.
WHOLE = {
    # Upkeep has to look at everything, and holds up no writer while it does.
    "upkeep/check.py:*": "*",
    "upkeep/copy.py:*": "*",
    "scrub/*": "*",
    "ledger/index.py:_newly_indexed": "events",
    "ledger/index.py:borrowed_calls": "sessions identities calls",
    "ledger/mentions.py:unnamed": "artifacts mentions",
    "ledger/sessions.py:rows": "sessions",
    "ledger/sessions.py:of_every_tenant": "*",
    "ledger/text_index.py:_remove_in_steps": "sessions artifacts search_texts",
    "ledger/text_index.py:count_again": "usage_totals",
    "artifacts/bodies/collect.py:collect": "bodies artifacts",
    "artifacts/catalog.py:bodies": "bodies",
    "access/chat_records.py:damaged_records": "conversations",
    "workspace/watch/upkeep.py:*": "kept_* trees watches",
    # The answer is about all of them.
    "access/audit.py:entries": "audit",
    "access/conversations.py:keys": "conversations",
    "access/tokens.py:list": "tokens",
    "ledger/listing.py:_few_that_may_match": "sessions labels",
    "search/index.py:_behind": "sessions",
    "transcripts/sync/cursors.py:stamps": "log_cursors",
    "usage/*": "sessions labels usage_totals",
    # These hold what is under way, or a row for each tenant, directory or fork.
    "access/conversations.py:*": "conversation_settings",
    "context/unfinished.py:names": "unfinished",
    "hosts/hooks/announced.py:announced": "calls_of_hosts",
    "hosts/hooks/sessions.py:open_calls": "calls_watched",
    "hosts/setup/stores.py:prove": "meta",
    "ledger/index.py:open_edits": "open_edits",
    "upkeep/fork.py:_made_here": "events_forked",
    "workspace/watch/trees.py:*": "trees watches",
    # It stops after so many rows, whichever they are.
    "calls/queries.py:_within_reach": "sessions",
}
# Those that it may go through in order, since it stops when it has a page.
PAGED = {
    "access/audit.py:_last_erasure": "audit",
    "access/gate.py:_append": "audit",
    "hosts/hooks/files.py:_is_anothers_edit": "calls",
    "ledger/labels.py:values_of": "labels",
    "ledger/mentions.py:newest_handles": "artifacts",
    "ledger/sessions.py:newest": "sessions",
    "search/index.py:_insert": "search_texts",
}


def exercise(store, monkeypatch):
    """Run the statements that are put together as the program runs."""
    for module in (sessions, queries):
        monkeypatch.setattr(module, "_FIRST_REACH", 1)  # so that a small store takes each way
    for n in range(6):
        session = store.session(f"s{n}", labels={"all": "x", "old": str(n < 2)})
        session.call("pay", lambda n: n, {"n": n}, key=f"k{n}", id="c")
        session.call("pay", lambda n: n, {"n": n}, id="d")
    converse(session)
    store.resolve(session.call("send", cut_off).key, happened=True)
    with session.begin("send", {"n": 1}, server="mail", reach="/work") as attempt:
        attempt.run(lambda: 1)
    for labels, limit in product(({}, {"all": "x"}, {"all": "x", "old": "True"}), (None, 1)):
        for more in ({}, {"prefix": "s"}, {"prefix": "s1"}, {"since": 60}, {"names": ["s1"]}):
            store.sessions(labels=labels, limit=limit, **more)
        for more in ({}, {"tool": "pay", "where": {"n": 1}}, {"session": "s1"}, {"status": "failed"}):
            store.calls(labels=labels, limit=limit or 50, **more)
    for status, name in product(("unknown", "denied", "awaiting_approval"), (None, "s1")):
        store.calls(status=status, session=name)
    store.calls(key=attempt.key)
    store.sessions(matching="lesson")
    for more in ({}, {"session": "s5"}, {"since": 60}):
        store.search("fetch", tool="fetch", **more)
        store.search(file="a.py", **more)
        store.usage(by="label:old", **more)
    store.tokens.revoke(store.tokens.create("agent").id)
    store.audit.entries(since=datetime.now(UTC), action="token", key="k", refused=True, before=9, limit=1)
    session.fork("fork")
    agent = SimpleNamespace(conversation="s1", ledger=store._ledger)
    with store._ledger.db.read() as tx:
        Agent.open_calls(agent, tx)
        Agent.open_calls(agent, tx, b"alike")
    store.delete("s5", labels={"old": "True"}, artifacts_older_than=0, wipe=False)
    store.gc()


def allowances(place, kinds):
    return [
        table
        for kind in kinds
        for pattern, tables in kind.items()
        if fnmatch(f"{place.file}:{place.function}", pattern)
        for table in tables.split()
    ]


def faults(plans, statements):
    """Of a statement's variants, some may be none that the program would put together."""
    found = set()
    for place, variants in statements.items():
        where, errors = f"{place} in {place.function}", []
        for sql in variants:
            try:
                for scan in plans.scans(sql):
                    allowed = allowances(place, (WHOLE, PAGED) if scan.is_in_order else (WHOLE,))
                    if not any(fnmatch(scan.through, table) for table in allowed):
                        found.add(f"{where} scans {scan.through}: {' '.join(sql.split())}")
            except Invalid as error:
                errors.append(error)
        if not variants:
            found.add(f"{where} has a statement that must run to be known. Add a call of it to `exercise`.")
        elif len(errors) == len(variants):
            found.add(f"{where} cannot be planned: {errors[0]}")
    return found


# What a later change might add: each function's name says whether it must be found out.
NEWCOMER = """
def good(tx, session_id):
    tx.all("SELECT kind FROM events WHERE session = ? AND position > ?", session_id, 0)

def bad_with_no_index(tx):
    sql = "SELECT ref FROM calls"
    tx.all(f"{sql} WHERE updated_ms = ?", 0)

def bad_by_tenant_alone(tx):
    tx.one("SELECT id FROM sessions WHERE tenant = ? AND format = ?", "", "")

def bad_by_a_later_column(tx):
    tx.run("DELETE FROM identities WHERE name = ?", b"")

def bad_in_one_branch(tx, is_fast):
    tx.all(f"SELECT * FROM artifacts WHERE {'body' if is_fast else 'expires_ms'} = ?", 0)

def bad_and_never_run(tx, sql):
    tx.all(sql)
"""


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_no_query_scans_what_its_work_does_not_need(store, database, request, monkeypatch):
    with recording() as seen:
        exercise(store, monkeypatch)
    statements = {}
    for place, variants in in_the_source().items():
        run = (seen.get((place.file, line), ()) for line in range(place.line, place.last_line + 1))
        if "*" not in allowances(place, [WHOLE]):
            statements[place] = variants or set().union(*run)
    newcomer = {place: variants or () for place, variants in Module("new.py", NEWCOMER, {}).statements()}
    bad = {place.function for place in newcomer} - {"good"}

    def check(plans):
        found = faults(plans, statements)
        assert not found, "\n".join(sorted(found))
        assert {fault.split()[2] for fault in faults(plans, newcomer)} == bad

    if database == "sqlite":
        with closing(SQLitePlans(store.location)) as plans:
            check(plans)
    else:
        url = request.getfixturevalue("postgres").schema()
        with counterfoil.open(url) as other, closing(PostgresPlans(other._ledger.db)) as plans:
            check(plans)  # as a new store is planned, and one that has just been filled
            plans.analyze()
            check(plans)
    assert len(statements) > 150 and len(bad) == 5


def test_every_allowance_is_for_a_function_that_has_a_query():
    names = {f"{place.file}:{place.function}" for place in in_the_source()}
    assert [each for each in (*WHOLE, *PAGED) if not any(fnmatch(name, each) for name in names)] == []
