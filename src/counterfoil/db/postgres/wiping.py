"""Leaving no deleted bytes in the server's tables, its own included."""

from time import monotonic, sleep

from counterfoil.db.postgres.connection import Connection

# ANALYZE copies sample values into pg_statistic, which only a superuser can rewrite. So it may sample only
# what a plan depends on, and of that no name that a user chose. This covers the tables that its own
# transaction has made or altered.
BAR_SAMPLING = """DO $$ DECLARE found record; BEGIN
    FOR found IN SELECT c.relname, a.attname FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE c.relkind = 'r' AND c.xmin = pg_current_xact_id()::xid
        AND a.atttypid IN ('text'::regtype, 'bytea'::regtype) AND a.attname NOT IN ('kind', 'state')
        AND (a.atttypid = 'text'::regtype AND a.attname IN ('name', 'key', 'id')
             OR NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND a.attnum = ANY (indkey)))
    LOOP
        EXECUTE format('ALTER TABLE %I ALTER %I SET STATISTICS 0', found.relname, found.attname);
    END LOOP;
END $$"""

# Readers count in this database and on standbys. Writers count in every database, prepared ones too.
_OLDER = """SELECT 1 FROM (
    SELECT backend_xmin FROM pg_stat_activity WHERE (datname = current_database() OR datname IS NULL)
        AND backend_type IS DISTINCT FROM 'autovacuum worker'
    UNION ALL SELECT pg_snapshot_xmin(pg_current_snapshot())::xid
    UNION ALL SELECT xmin FROM pg_replication_slots
) AS horizons (xid) WHERE age(xid) > age(?::xid)"""


def outwait_older_transactions(connection: Connection, seconds: float) -> bool:
    """A rewrite keeps each deleted row that one of them could still see."""
    deadline = monotonic() + seconds
    ((newest,),) = connection.all("SELECT pg_current_xact_id()::xid::text")
    while connection.one(_OLDER, newest):
        if monotonic() > deadline:
            return False
        sleep(0.02)
    return True


def rewrite(connection: Connection, table: str) -> bool:
    """Say whether it was done: the server skips another role's table with a mere warning."""
    file = "SELECT pg_relation_filenode(?::regclass)::bigint"
    before = connection.one(file, table)
    connection.maintain(f"VACUUM (FULL, ANALYZE) {table}")
    return connection.one(file, table) != before
