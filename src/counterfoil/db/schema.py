"""The tables, as each format adds to them. A released format's statements never change."""

# Any step may append these. The others have an index, which a query uses by repeating its condition exactly.
COMMON_KINDS = ("message", "keyed", "note", "transition", "intent", "referred", "outcome", "delivered")
# Not NOT IN, for which SQLite builds a table at every insert.
IS_RARE = " AND ".join(f"kind <> '{kind}'" for kind in COMMON_KINDS)

# A dialect fills in {id}, a key that is never used twice; {blob}; and {clustered}, for narrow tables.
FORMAT_1 = [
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
]

# The states that few calls have at a time. A query uses their index by repeating this exactly.
IS_FOUND_BY_STATE = "state <> 'completed'"

# What each dialect makes of {search_words}: a full-text index that stems English and has no stop words.
WORDS_IN_SQLITE = """CREATE VIRTUAL TABLE search_words
    USING fts5 (words, content = '', contentless_delete = 1, tokenize = 'porter ascii')"""
WORDS_IN_POSTGRES = """DO $$ BEGIN
    CREATE TEXT SEARCH DICTIONARY search_stems (TEMPLATE = pg_catalog.snowball, LANGUAGE = english);
    CREATE TEXT SEARCH CONFIGURATION search_stems (COPY = pg_catalog.simple);
    ALTER TEXT SEARCH CONFIGURATION search_stems ALTER MAPPING FOR asciiword WITH search_stems;
    CREATE TABLE search_words (rowid BIGINT PRIMARY KEY, words TSVECTOR NOT NULL);
    CREATE INDEX search_words_by_word ON search_words USING gin (words);
    ALTER TABLE search_words ALTER words SET STATISTICS 0;
END $$"""

FORMAT_2 = [
    "CREATE INDEX sessions_by_age ON sessions (tenant, updated_ms, id)",
    f"CREATE INDEX calls_by_state ON calls (state, session, intent) WHERE {IS_FOUND_BY_STATE}",
    "CREATE INDEX calls_of_hosts ON calls (owner) WHERE owner < 0 AND watched = 1",
    "CREATE INDEX events_forked ON events (session, position) WHERE kind = 'forked'",
    # How far each host's log has been synced: see transcripts/sync/cursors.py.
    """CREATE TABLE log_cursors (
        tenant TEXT NOT NULL,
        key {blob} NOT NULL,
        part BIGINT NOT NULL,
        stamp {blob},
        state {blob} NOT NULL,
        PRIMARY KEY (tenant, key, part))""",
    # What is kept for the undo of commands, in these five, may expire: see workspace/watch/.
    """CREATE TABLE trees (
        tenant TEXT NOT NULL,
        tree {blob} NOT NULL,
        owner BIGINT NOT NULL,
        state {blob},
        PRIMARY KEY (tenant, tree))""",
    """CREATE TABLE tree_directories (
        tree {blob} NOT NULL,
        name {blob} NOT NULL,
        stamp {blob} NOT NULL,
        listing {blob} NOT NULL,
        PRIMARY KEY (tree, name))""",
    """CREATE TABLE watches (
        tenant TEXT NOT NULL,
        receipt TEXT NOT NULL,
        tree {blob} NOT NULL,
        machine TEXT NOT NULL,
        session BIGINT NOT NULL,
        data {blob} NOT NULL,
        PRIMARY KEY (tenant, receipt, tree))""",
    """CREATE TABLE kept_changes (
        tenant TEXT NOT NULL,
        receipt TEXT NOT NULL,
        look BIGINT NOT NULL,
        session BIGINT NOT NULL,
        data {blob} NOT NULL,
        PRIMARY KEY (tenant, receipt, look))""",
    """CREATE TABLE kept_contents (
        tenant TEXT NOT NULL,
        sha256 {blob} NOT NULL,
        size_bytes BIGINT NOT NULL,
        data {blob} NOT NULL,
        PRIMARY KEY (tenant, sha256))""",
    # The search index, in these four, follows the events at a distance: see ledger/text_index.py.
    "CREATE TABLE search_cursors (session BIGINT PRIMARY KEY, position BIGINT NOT NULL) {clustered}",
    """CREATE TABLE search_texts (
        id BIGINT PRIMARY KEY,
        session BIGINT NOT NULL,
        position BIGINT NOT NULL,
        part INTEGER NOT NULL,
        first_char BIGINT NOT NULL,
        at_ms BIGINT NOT NULL,
        weight INTEGER NOT NULL,
        tool BIGINT,
        handle TEXT,
        digest BIGINT NOT NULL) {clustered}""",
    "CREATE INDEX search_texts_by_session ON search_texts (session, id)",
    """CREATE TABLE search_files (
        name BIGINT NOT NULL,
        session BIGINT NOT NULL,
        position BIGINT NOT NULL,
        at_ms BIGINT NOT NULL,
        PRIMARY KEY (name, session, position)) {clustered}""",
    "CREATE INDEX search_files_by_session ON search_files (session)",
    "{search_words}",
    # So do the usage totals, in these two: see usage/totals.py. `lack` is the output's tokens, negated.
    """CREATE TABLE usage_totals (
        session BIGINT PRIMARY KEY,
        position BIGINT NOT NULL,
        method BIGINT NOT NULL,
        last_ms BIGINT NOT NULL,
        checksum BIGINT NOT NULL,
        data {blob} NOT NULL)""",
    """CREATE TABLE usage_requests (
        session BIGINT NOT NULL,
        identity BIGINT NOT NULL,
        lack BIGINT NOT NULL,
        at_ms BIGINT NOT NULL,
        PRIMARY KEY (session, identity)) {clustered}""",
    "CREATE INDEX usage_requests_by_rank ON usage_requests (identity, lack, at_ms, session)",
    # The tables below are indexes of the events, and can be rebuilt from them.
    """CREATE TABLE marks (
        session BIGINT NOT NULL,
        topic TEXT NOT NULL,
        name {blob} NOT NULL,
        position BIGINT NOT NULL,
        PRIMARY KEY (session, topic, name)) {clustered}""",
    # A row for a turn that is still open, with no ref, and one for each postponed call.
    """CREATE TABLE unfinished (
        session BIGINT NOT NULL,
        ref TEXT NOT NULL,
        PRIMARY KEY (session, ref)) {clustered}""",
    """CREATE TABLE labels (
        session BIGINT NOT NULL,
        name TEXT NOT NULL,
        value {blob} NOT NULL,
        PRIMARY KEY (session, name)) {clustered}""",
    "CREATE INDEX labels_by_value ON labels (name, value, session)",
    """CREATE TABLE call_terms (
        session BIGINT NOT NULL,
        position BIGINT NOT NULL,
        term BIGINT NOT NULL,
        at_ms BIGINT NOT NULL,
        PRIMARY KEY (session, position, term)) {clustered}""",
    "CREATE INDEX call_terms_by_age ON call_terms (term, at_ms, position, session)",
    # Where a new process takes up each fold: see ledger/checkpoints.py.
    """CREATE TABLE checkpoints (
        session BIGINT NOT NULL,
        fold TEXT NOT NULL,
        position BIGINT NOT NULL,
        checksum BIGINT NOT NULL,
        data {blob} NOT NULL,
        PRIMARY KEY (session, fold))""",
]
