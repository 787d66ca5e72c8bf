"""What `scrub` and `delete` leave in the files of a PostgreSQL database, and what roles may do there."""

import secrets

import pytest

import counterfoil
from counterfoil import Limits
from tests.support.chat import user
from tests.support.privacy import holds, refused

SECRET = "sk-made-up-secret-0123456789"
IMPATIENT = Limits(busy_seconds=0.3)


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


def test_the_planners_statistics_keep_no_sample_of_what_was_deleted(postgres_url, admin, traces):
    with counterfoil.open(postgres_url) as store:
        for number in range(3):
            store.session("run").add(user(f"{number} {SECRET}"))
            store.artifacts.put(f"{number} {SECRET}", label=SECRET)
            store.conversations.write("doc:a", str(number), f'["{number} {SECRET}"]')
        admin.execute("ANALYZE")
        assert {"events", "chunks", "artifacts", "conversations"} <= set(traces())
        store.scrub(SECRET)
        assert traces() == []


def test_a_deleted_conversation_is_gone_from_the_files_once_its_table_is_rewritten(
    postgres_url, admin, traces
):
    with counterfoil.open(postgres_url) as store:
        store.conversations.write("doc:a", "1", f'["{SECRET}"]')
        store.conversations.delete("doc:a", "1")
        assert traces() == ["conversations"]
        admin.execute("VACUUM FULL counterfoil.conversations")  # as the docs say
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
