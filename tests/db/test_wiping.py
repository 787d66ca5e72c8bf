"""What `scrub` and `delete` leave in the files of a PostgreSQL database, and what roles may do there."""

import secrets

import pytest

import counterfoil
from counterfoil import Limits
from counterfoil.db import migrations
from counterfoil.db.postgres import wiping
from counterfoil.db.waiting import keep_trying
from tests.support.chat import user
from tests.support.privacy import holds, refused
from tests.support.upkeep import noise

SECRET = "sk-made-up-secret-0123456789"
IMPATIENT = Limits(busy_seconds=0.3)

# All that a copy of a table could lose.
SCHEMA = """SELECT relname, relowner, relacl::text, reloptions, pg_get_indexdef(c.oid),
        ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid),
        ARRAY(SELECT (attname, attstattarget, attidentity, attcollation, attnotnull)::text FROM pg_attribute
            WHERE attrelid = c.oid AND relkind = 'r' ORDER BY attnum),
        (SELECT count(*) FROM pg_proc WHERE pronamespace = relnamespace)
    FROM pg_class c WHERE relnamespace = 'counterfoil'::regnamespace ORDER BY 1"""
OWN_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'counterfoil'"


@pytest.fixture
def admin(postgres, postgres_url):
    with postgres.connect(postgres_url.rpartition("/")[2]) as connection:
        yield connection


@pytest.fixture
def traces(postgres, admin):
    """The tables, PostgreSQL's own included, whose files hold the secret."""

    def look():
        admin.execute("CHECKPOINT")
        paths = admin.execute("SELECT relname, pg_relation_filepath(oid) FROM pg_class WHERE NOT relisshared")
        files = {name: postgres.directory / "data" / path for name, path in paths if path}
        return [name for name, file in files.items() if holds(file.read_bytes(), SECRET)]

    return look


@pytest.fixture
def guest(postgres, postgres_url, admin):
    """A role that owns nothing, and its URL for a store that another role has made."""
    counterfoil.open(postgres_url).close()
    name = f"guest_{secrets.token_hex(4)}"
    admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{postgres.password}'")
    return name, postgres_url.replace(f"{postgres.user}:", f"{name}:")


@pytest.fixture
def between_steps(monkeypatch):
    """Every table counts as large. Each function in this list is called after each step, with its SQL."""
    step, followers = wiping._Wipe._briefly_locked, []

    def followed(wipe, names, statements, before=()):
        step(wipe, names, statements, before)
        for follower in followers:
            follower(statements[-1])

    monkeypatch.setattr(wiping, "_SMALL_BYTES", 0)
    monkeypatch.setattr(wiping, "_STEP_BYTES", 64 * 1024)
    monkeypatch.setattr(wiping._Wipe, "_briefly_locked", followed)
    return followers


def test_a_large_table_is_replaced_by_its_like_while_another_role_writes_to_it(
    postgres_url, admin, guest, traces, between_steps
):
    name, url = guest
    for statement in (
        f"GRANT USAGE ON SCHEMA counterfoil TO {name}",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA counterfoil TO {name}",
        "ALTER DEFAULT PRIVILEGES GRANT TRUNCATE ON TABLES TO PUBLIC",
        "ALTER TABLE counterfoil.events SET (fillfactor = 90)",
        "CREATE VIEW report AS SELECT * FROM counterfoil.artifacts",
        "CREATE FUNCTION fence() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
        "CREATE TRIGGER needs_format_2 BEFORE INSERT ON counterfoil.events EXECUTE FUNCTION fence()",
    ):
        admin.execute(statement)
    schema, steps = admin.execute(SCHEMA).fetchall(), []

    def write(sql):
        steps.append(sql)
        worker.session("kept").call("count", lambda n: n, {"n": len(steps)})
        worker.conversations.write("doc:a", "1", str(len(steps)))  # which deletes a row

    with counterfoil.open(postgres_url) as store, counterfoil.open(url) as worker:
        store.session("kept").add(*(user(noise(n, 1_500)) for n in range(100)))
        store.session("gone", labels={"about": SECRET}).call("tell", lambda: f"{SECRET}\n" * 2_000)
        write("")
        between_steps.append(write)
        assert store.delete("gone").wiped
        assert traces() == []
        assert admin.execute(SCHEMA).fetchall() == schema
        assert sum("counterfoil.events WHERE ctid" in sql for sql in steps) > 1
        assert [call.arguments["n"] for call in store.calls()] == [*range(1, len(steps) + 1)]
        assert store.conversations.read("doc:a", "1") == str(len(steps))
        assert store.session("new")._journal.id == 4  # one is spent on learning the next
        assert store.check().problems == []


def test_a_wipe_that_is_cut_off_or_crossed_loses_no_row_and_the_next_leaves_nothing(
    postgres_url, admin, traces, between_steps
):
    def stop(sql):
        if "counterfoil.events WHERE ctid" in sql:
            raise KeyboardInterrupt

    def move_the_rows(sql):
        if "counterfoil.events FOR EACH ROW" in sql:
            between_steps[:] = [reverse]

    def reverse(sql):
        if "WHERE ctid >= '(0,0)'" in sql:
            admin.execute("CLUSTER counterfoil.events USING backwards")

    with counterfoil.open(postgres_url) as store:
        admin.execute("CREATE INDEX backwards ON counterfoil.events (position DESC)")
        schema = admin.execute(SCHEMA).fetchall()
        store.session("gone").add(user(SECRET))
        store.session("kept").add(*(user(noise(n, 1_500)) for n in range(200)))
        between_steps.append(stop)
        with pytest.raises(KeyboardInterrupt):
            store.delete("gone")
        assert admin.execute(SCHEMA).fetchall() != schema
        store.session("kept").add(user("Go on."))

        between_steps[:] = [move_the_rows]
        assert not store._ledger.db.wipe(thorough=True)

        between_steps.clear()
        assert not store.gc().wipe_owed
        assert traces() == []
        assert admin.execute(SCHEMA).fetchall() == schema
        assert (len(store.session("kept").view()), store.check().problems) == (201, [])


def test_a_table_is_not_replaced_under_a_snapshot_that_is_older_than_its_copy(
    postgres, postgres_url, between_steps, monkeypatch
):
    def begin(sql):
        if "counterfoil.events FOR EACH ROW" in sql:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            monkeypatch.setattr(wiping, "keep_trying", lambda attempt, seconds: keep_trying(attempt, 0.2))

    with counterfoil.open(postgres_url) as store, postgres.connect(postgres_url.rpartition("/")[2]) as reader:
        store.session("kept")
        between_steps.append(begin)
        assert not store._ledger.db.wipe(thorough=True)
        assert reader.execute("SELECT count(*) FROM counterfoil.events").fetchone() == (1,)


def test_the_planners_statistics_keep_no_sample_of_what_was_deleted(postgres_url, admin, traces):
    with counterfoil.open(postgres_url) as store:
        for number in range(3):
            store.session(f"run {number}", labels={"about": SECRET}).add(user(f"{number} {SECRET}"))
            store.artifacts.put(f"{number} {SECRET}", label=SECRET)
            store.conversations.write("doc:a", str(number), f'["{number} {SECRET}"]')
        admin.execute("ANALYZE")
        assert {"events", "chunks", "artifacts", "conversations", "labels"} <= set(traces())
        store.scrub(SECRET)
        assert traces() == []


def test_another_programs_table_in_the_same_schema_is_left_alone(postgres_url, admin):
    file = "SELECT pg_relation_filenode('counterfoil.orders')"
    with counterfoil.open(postgres_url) as store:
        admin.execute("CREATE TABLE counterfoil.orders (id serial PRIMARY KEY)")
        admin.execute("INSERT INTO counterfoil.orders DEFAULT VALUES")
        before = admin.execute(file).fetchone()
        assert store.delete(store.session("gone").name).wiped
        assert admin.execute(file).fetchone() == before
        others = {name for (name,) in admin.execute(OWN_TABLES)} - set(migrations.TABLES)
        assert others == {"orders"}


def test_a_deleted_conversation_is_gone_from_the_files_after_the_next_wipe(postgres_url, traces):
    with counterfoil.open(postgres_url) as store:
        store.conversations.write("doc:a", "1", f'["{SECRET}"]')
        store.conversations.delete("doc:a", "1")
        assert traces() == ["conversations"]
        assert store.delete(store.session("other").name).wiped
        assert traces() == []


def test_upkeep_works_through_pgbouncer(postgres_url, pgbouncer, traces, tmp_path):
    with counterfoil.open(pgbouncer.before(postgres_url)) as store:
        store.session("run").call("tell", lambda: f"{SECRET}\n" * 2_000)
        assert (store.scrub(SECRET).problems, traces()) == ([], [])
        store.session("run").snapshot(tmp_path / "run.snapshot")
        store.delete("run")
        store.gc()
        assert store.restore(tmp_path / "run.snapshot").position > 1
        assert store.check().problems == []


def test_a_scrub_says_when_a_writer_in_another_database_keeps_old_rows_alive(postgres, postgres_url, traces):
    with counterfoil.open(postgres_url, limits=IMPATIENT) as store, postgres.connect() as elsewhere:
        store.session("run").add(user(SECRET))
        with elsewhere.transaction():
            elsewhere.execute("SELECT pg_current_xact_id()")
            problems = store.scrub(SECRET).problems
            assert traces() == ["events"]
            assert problems
    with counterfoil.open(postgres_url) as store:
        assert (store.scrub(SECRET).problems, traces()) == ([], [])


def test_a_role_that_may_not_rewrite_the_tables_works_but_is_told_that_nothing_was_wiped(guest, admin):
    name, url = guest
    admin.execute(f"GRANT USAGE ON SCHEMA counterfoil TO {name}")
    admin.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA counterfoil TO {name}")
    with counterfoil.open(url) as store:
        assert store.session("run").call("tell", lambda: SECRET).value == SECRET
        for wipe in (lambda: store.scrub(SECRET), lambda: store.delete("run")):
            with refused("not_wiped") as refusal:
                wipe()
            assert "role that owns" in refusal.value.message
        assert store.sessions() == []


def test_a_role_that_may_not_use_the_schema_is_not_told_that_the_store_is_damaged(guest):
    with refused("read_only") as refusal:
        counterfoil.open(guest[1])
    assert "permission denied for schema" in refusal.value.message
