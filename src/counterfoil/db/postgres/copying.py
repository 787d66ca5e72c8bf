"""The statements that copy a table while it is written, and put the copy in its place."""

from typing import NamedTuple, Self

from counterfoil.db.interface import Transaction

PREFIX = "wiping_"

_KEY = """SELECT quote_ident(c.relname), (SELECT string_agg(quote_ident(attname), ',') FROM pg_attribute
        WHERE attrelid = indrelid AND attnum = ANY (indkey))
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = ?::regclass AND indisprimary"""

# Whether this role can make a copy that lacks nothing of the table's.
_IS_PLAIN = """SELECT 1 FROM pg_class t WHERE oid = ?::regclass
    AND pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE')
    AND NOT relrowsecurity AND NOT relispartition AND reltablespace = 0 AND relreplident = 'd'
    AND NOT EXISTS (SELECT FROM pg_publication)
    AND NOT EXISTS (SELECT FROM pg_attribute
        WHERE attrelid = t.oid AND (attacl IS NOT NULL OR attgenerated <> ''))
    AND NOT EXISTS (SELECT FROM pg_inherits WHERE t.oid IN (inhrelid, inhparent))
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.oid AND NOT starts_with(tgname, 'needs_format_'))
    AND NOT EXISTS (SELECT FROM pg_depend WHERE refobjid IN (t.oid, t.reltype) AND deptype = 'n'
        AND refclassid IN ('pg_class'::regclass, 'pg_type'::regclass)
        AND classid <> 'pg_constraint'::regclass)
    AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = t.oid)"""

_ABANDONED = f"""SELECT format('%I.%I', current_schema(), c.relname),
        format('%I.%I', current_schema(), tgname)
    FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
    WHERE relnamespace = quote_ident(current_schema())::regnamespace AND starts_with(tgname, '{PREFIX}')"""

_ROLE = "CASE WHEN given.grantee = 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END"

# The copy must be sampled no more than the table, and have none of the default privileges.
_GUARD = f"""DO $$ DECLARE given record; BEGIN
    FOR given IN SELECT DISTINCT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = '{{name}}'::regclass AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE ALL ON {{name}} FROM %s', {_ROLE});
    END LOOP;
    FOR given IN SELECT * FROM pg_attribute
        WHERE attrelid = '{{original}}'::regclass AND attnum > 0 AND NOT attisdropped AND attstattarget >= 0
    LOOP
        EXECUTE format('ALTER TABLE {{name}} ALTER %I SET STATISTICS %s', given.attname, given.attstattarget);
    END LOOP;
END $$"""

# It runs as its maker, since a writer's role has no rights on the copy.
_FOLLOW = """CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp AS $$ BEGIN
        IF TG_OP <> 'INSERT' THEN DELETE FROM {name} WHERE {is_old}; END IF;
        IF TG_OP <> 'DELETE' THEN INSERT INTO {name} SELECT NEW.*; END IF;
        RETURN NULL;
    END $$"""

_INDEXES = """ARRAY(SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = {}
    ORDER BY indisprimary, indisunique, substring(pg_get_indexdef(indexrelid) FROM ' USING .*'))"""

_REPLACE = f"""DO $$ DECLARE
    was pg_class := (SELECT c FROM pg_class c WHERE oid = '{{original}}'::regclass);
    made regclass := '{{name}}';
    names name[] := {_INDEXES.format("was.oid")};
    indexes name[] := {_INDEXES.format("made")};
    triggers text[] := ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = was.oid);
    counted name := (SELECT attname FROM pg_attribute WHERE attrelid = was.oid AND attidentity <> '');
    counter name := (SELECT relname FROM pg_class
        WHERE oid = pg_get_serial_sequence('{{original}}', counted)::regclass);
    given record;
BEGIN
    PERFORM setval(pg_get_serial_sequence('{{name}}', counted), nextval(quote_ident(counter)));
    DROP TABLE {{original}};
    EXECUTE format('ALTER TABLE %s RENAME TO %I', made, was.relname);
    EXECUTE format('ALTER TABLE %s OWNER TO %s', made, was.relowner::regrole);
    IF was.reloptions IS NOT NULL THEN
        EXECUTE format('ALTER TABLE %s SET (%s)', made, array_to_string(was.reloptions, ', '));
    END IF;
    IF counted IS NOT NULL THEN
        EXECUTE format('ALTER SEQUENCE %s RENAME TO %I',
            pg_get_serial_sequence(made::text, counted), counter);
    END IF;
    FOR given IN SELECT unnest(indexes) AS index, unnest(names) AS name LOOP
        EXECUTE format('ALTER INDEX %I RENAME TO %I', given.index, given.name);
    END LOOP;
    FOR given IN SELECT unnest(triggers) AS definition LOOP
        EXECUTE given.definition;
    END LOOP;
    FOR given IN SELECT * FROM aclexplode(was.relacl) WHERE grantee <> was.relowner LOOP
        EXECUTE format('GRANT %s ON %s TO %s %s', given.privilege_type, made, {_ROLE},
            CASE WHEN given.is_grantable THEN 'WITH GRANT OPTION' END);
    END LOOP;
END $$"""


class Key(NamedTuple):
    name: str  # of its index
    columns: list[str]


def primary_key(tx: Transaction, table: str) -> Key | None:
    row = tx.one(_KEY, table)
    return Key(row[0], row[1].split(",")) if row else None


def is_plain(tx: Transaction, table: str) -> bool:
    return tx.one(_IS_PLAIN, table) is not None


def pages(tx: Transaction, table: str) -> int:
    sql = "SELECT pg_relation_size(?::regclass) / current_setting('block_size')::bigint"
    return int(tx.all(sql, table)[0][0])


class Copy(NamedTuple):
    """Both names have their schema. The copy's trigger and its function have the copy's name."""

    original: str
    name: str

    @classmethod
    def of(cls, original: str, token: int) -> Self:
        return cls(original, f"{original.partition('.')[0]}.{PREFIX}{token}")

    def creating(self) -> list[str]:
        like = f"CREATE TABLE {self.name} (LIKE {self.original} INCLUDING ALL)"
        return [like, _GUARD.format(**self._asdict())]

    def following(self, key: Key) -> list[str]:
        is_old = " AND ".join(f"{column} = OLD.{column}" for column in key.columns)
        return [
            _FOLLOW.format(name=self.name, is_old=is_old),
            f"REVOKE ALL ON FUNCTION {self.name} FROM PUBLIC",
            f"CREATE TRIGGER {self.name.partition('.')[2]} AFTER INSERT OR UPDATE OR DELETE "
            f"ON {self.original} FOR EACH ROW EXECUTE FUNCTION {self.name}()",
        ]

    def filling(self, first_page: int, end_page: int) -> str:
        """With no lock on a row, its writer could miss the row's copy, which would then be out of date."""
        rows = f"SELECT * FROM {self.original} WHERE ctid >= '({first_page},0)' AND ctid < '({end_page},0)'"
        return f"WITH held AS ({rows} FOR SHARE) INSERT INTO {self.name} TABLE held ON CONFLICT DO NOTHING"

    def comparing(self) -> str:
        return f"SELECT (SELECT count(*) FROM {self.original}) = (SELECT count(*) FROM {self.name})"

    def replacing(self) -> list[str]:
        return [f"DROP FUNCTION {self.name} CASCADE", _REPLACE.format(**self._asdict())]

    def dropping(self) -> list[str]:
        return [f"DROP FUNCTION {self.name} CASCADE", f"DROP TABLE {self.name}"]


def abandoned(tx: Transaction) -> list[Copy]:
    return [Copy(*row) for row in tx.all(_ABANDONED)]
