"""The schema, as one forward-only list. A store's format version is how many of them it has had."""

from collections.abc import Mapping

from counterfoil.db.interface import Database, Transaction
from counterfoil.errors import CounterfoilError

# Any step may append these. The others have an index, which a query uses by repeating its condition exactly.
COMMON_KINDS = ("message", "keyed", "note", "transition", "intent", "referred", "outcome", "delivered")
# Not NOT IN, for which SQLite builds a table at every insert.
IS_RARE = " AND ".join(f"kind <> '{kind}'" for kind in COMMON_KINDS)

# A dialect fills in {id}, a key that is never used twice; {blob}; and {clustered}, for narrow tables.
MIGRATIONS = [
    [
        """CREATE TABLE sessions (
            id {id},
            tenant TEXT NOT NULL,
            name TEXT NOT NULL,
            format TEXT NOT NULL,
            head BIGINT NOT NULL,
            configured BIGINT NOT NULL,
            created_ms BIGINT NOT NULL,
            updated_ms BIGINT NOT NULL,
            UNIQUE (tenant, name))""",
        """CREATE TABLE events (
            session BIGINT NOT NULL,
            position BIGINT NOT NULL,
            kind TEXT NOT NULL,
            at_ms BIGINT NOT NULL,
            checksum BIGINT NOT NULL,
            payload {blob} NOT NULL,
            PRIMARY KEY (session, position))""",
        f"CREATE INDEX events_rare ON events (session, position) WHERE {IS_RARE}",
        """CREATE TABLE bodies (
            id {id},
            tenant TEXT NOT NULL,
            sha256 {blob},
            stager BIGINT,
            size_bytes BIGINT NOT NULL,
            chars BIGINT NOT NULL,
            lines BIGINT NOT NULL,
            UNIQUE (tenant, sha256))""",
        """CREATE TABLE chunks (
            body BIGINT NOT NULL,
            first_byte BIGINT NOT NULL,
            first_char BIGINT NOT NULL,
            first_line BIGINT NOT NULL,
            checksum BIGINT NOT NULL,
            data {blob} NOT NULL,
            PRIMARY KEY (body, first_byte))""",
        "CREATE INDEX chunks_by_char ON chunks (body, first_char)",
        "CREATE INDEX chunks_by_line ON chunks (body, first_line, first_byte)",
        """CREATE TABLE artifacts (
            tenant TEXT NOT NULL,
            handle TEXT NOT NULL,
            body BIGINT,
            loose INTEGER NOT NULL,
            created_ms BIGINT NOT NULL,
            expires_ms BIGINT,
            details {blob} NOT NULL,
            PRIMARY KEY (tenant, handle))""",
        "CREATE INDEX artifacts_by_body ON artifacts (body)",
        "CREATE INDEX artifacts_by_age ON artifacts (tenant, created_ms, handle)",
        """CREATE TABLE conversations (
            tenant TEXT NOT NULL,
            key TEXT NOT NULL,
            id TEXT NOT NULL,
            turn BIGINT NOT NULL,
            version TEXT NOT NULL,
            updated_ms BIGINT NOT NULL,
            size_bytes BIGINT NOT NULL,
            checksum BIGINT NOT NULL,
            data {blob} NOT NULL,
            PRIMARY KEY (tenant, key, id))""",
        "CREATE INDEX conversations_by_turn ON conversations (tenant, key, turn)",
        """CREATE TABLE conversation_settings (
            tenant TEXT PRIMARY KEY,
            enabled INTEGER NOT NULL,
            cap INTEGER) {clustered}""",
        """CREATE TABLE tokens (
            id TEXT PRIMARY KEY,
            tenant TEXT NOT NULL,
            role TEXT NOT NULL,
            label TEXT,
            created_ms BIGINT NOT NULL,
            expires_ms BIGINT,
            revoked_ms BIGINT,
            sha256 {blob} NOT NULL) {clustered}""",
        """CREATE TABLE audit (
            tenant TEXT NOT NULL,
            number BIGINT NOT NULL,
            at_ms BIGINT NOT NULL,
            who TEXT NOT NULL,
            role TEXT NOT NULL,
            action TEXT NOT NULL,
            key TEXT,
            id TEXT,
            outcome TEXT NOT NULL,
            PRIMARY KEY (tenant, number)) {clustered}""",
        # Locks on remote files. One is held for as long as its owner lives.
        "CREATE TABLE file_locks (slot BIGINT PRIMARY KEY, owner BIGINT NOT NULL) {clustered}",
        # These two stay empty in SQLite: who is alive on other machines, and each connection's last commit.
        """CREATE TABLE leases (
            id BIGINT PRIMARY KEY,
            expires_ms BIGINT NOT NULL,
            machine TEXT,
            process BIGINT NOT NULL,
            claimed BIGINT NOT NULL,
            held {blob} NOT NULL)""",
        "CREATE TABLE commits (connection BIGINT PRIMARY KEY, number BIGINT NOT NULL, at_ms BIGINT NOT NULL)",
        # The tables below are indexes of the events, and can be rebuilt from them.
        """CREATE TABLE mentions (
            session BIGINT NOT NULL,
            handle TEXT NOT NULL,
            PRIMARY KEY (session, handle)) {clustered}""",
        "CREATE INDEX mentions_by_handle ON mentions (handle)",
        """CREATE TABLE calls (
            ref TEXT NOT NULL,
            session BIGINT NOT NULL,
            state TEXT NOT NULL,
            effect TEXT NOT NULL,
            once INTEGER NOT NULL,
            attempt INTEGER NOT NULL,
            owner BIGINT,
            intent BIGINT NOT NULL,
            outcome BIGINT,
            settled_by TEXT,
            undelivered INTEGER NOT NULL,
            told INTEGER NOT NULL,
            likeness {blob} NOT NULL,
            reach {blob},
            watched INTEGER NOT NULL,
            updated_ms BIGINT NOT NULL,
            PRIMARY KEY (session, ref)) {clustered}""",
        "CREATE INDEX calls_by_ref ON calls (ref)",
        "CREATE INDEX calls_watched ON calls (likeness) WHERE watched = 1",
        """CREATE TABLE identities (
            name {blob} NOT NULL,
            session BIGINT NOT NULL,
            ref TEXT NOT NULL,
            request {blob},
            is_key INTEGER NOT NULL,
            PRIMARY KEY (session, name)) {clustered}""",
        "CREATE INDEX identities_of_keys ON identities (name) WHERE is_key = 1",
        """CREATE TABLE open_edits (
            session BIGINT NOT NULL,
            receipt TEXT NOT NULL,
            position BIGINT NOT NULL,
            PRIMARY KEY (session, receipt)) {clustered}""",
        """CREATE TABLE stretches (
            session BIGINT NOT NULL,
            position BIGINT NOT NULL,
            checksum BIGINT NOT NULL,
            data {blob} NOT NULL,
            PRIMARY KEY (session, position))""",
    ],
]
FORMAT_VERSION = len(MIGRATIONS)

_META = "CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)"


def stored_version(tx: Transaction, location: str) -> int:
    row = tx.one("SELECT value FROM meta WHERE name = 'format'")
    if row is None:
        return 0
    if not row[0].isdecimal():
        raise CounterfoilError(
            "damaged", f"The format version of the store at {location} is unreadable. Restore a backup."
        )
    if int(row[0]) > FORMAT_VERSION:
        raise CounterfoilError(
            "newer_format",
            f"The store at {location} has format {row[0]}, and this Counterfoil knows up to "
            f"{FORMAT_VERSION}. Nothing was changed. Upgrade Counterfoil.",
        )
    return int(row[0])


def migrate(db: Database, spellings: Mapping[str, str], *finishing: str) -> None:
    """Bring a database to the current format in one transaction. Rivals find the work done."""
    with db.write() as tx:
        tx.lock(b"migrate")
        tx.run(_META)
        for migration in MIGRATIONS[stored_version(tx, db.location) :]:
            for statement in migration:
                tx.run(statement.format_map(spellings))
        for statement in finishing:
            tx.run(statement)
        tx.run(
            "INSERT INTO meta VALUES ('format', ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            str(FORMAT_VERSION),
        )
