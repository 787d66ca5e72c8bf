"""What a scrub leaves in the files of PostgreSQL's tables, and in each backend for artifacts."""

import json
import re

import pytest

import counterfoil
from counterfoil.values import SCRUB_MARK as MARK
from tests.support.privacy import holds, traces

SECRET = "made-up-9Zq7Kx2Lm4"
LARGE = "a line of the log\n" * 70_000 + SECRET


def test_no_file_of_postgresqls_tables_or_indexes_keeps_the_secret(postgres):
    url = postgres.schema()

    def files_that_hold_it():
        with postgres.connect() as server:
            server.execute("CHECKPOINT")
            found = server.execute(
                "SELECT c.relname, pg_read_binary_file(pg_relation_filepath(c.oid))"
                " FROM pg_class c, pg_class t WHERE t.relnamespace = %s::regnamespace"
                " AND c.oid IN (t.oid, t.reltoastrelid) AND c.relkind IN ('r', 'i', 't')",
                [url.partition("schema=")[2]],
            )
            return {name for name, data in found if holds(data, SECRET)}

    with counterfoil.open(url) as store:
        store.session(SECRET).call("env", lambda: SECRET)
        store.artifacts.put(SECRET, label=SECRET)
        store.conversations.write("doc:a", "1", json.dumps(SECRET))
        assert files_that_hold_it() >= {"sessions", "events", "artifacts", "chunks", "conversations"}
        report = store.scrub(SECRET)
    assert files_that_hold_it() == set()
    assert (report.problems, "write-ahead log" in " ".join(report.beyond)) == ([], True)


@pytest.mark.parametrize("backend", ["directory", "redis", "s3"])
def test_no_object_in_a_backend_keeps_the_secret(tmp_path, request, backend):
    if backend == "redis":
        import redis

        place = request.getfixturevalue("redis").url()

        def is_kept():
            with redis.Redis.from_url(place) as server:
                return any(holds(server.get(key) or b"", SECRET) for key in server.scan_iter(_type="string"))
    elif backend == "s3":
        s3 = request.getfixturevalue("s3")
        place = f"s3://ready/{tmp_path.name}"

        def is_kept():
            keys = re.findall(
                r"<Key>(.+?)</Key>", s3.request("GET", f"ready?prefix={tmp_path.name}").decode()
            )
            return any(holds(s3.request("GET", f"ready/{key}"), SECRET) for key in keys)
    else:
        place = str(tmp_path / "bodies")

        def is_kept():
            return bool(traces(place, SECRET))

    with counterfoil.open(tmp_path / "store", artifacts=place) as store:
        handles = [store.artifacts.put(text).handle for text in (SECRET, LARGE)]
        assert is_kept()
        report = store.scrub(SECRET)
        assert not is_kept()
        assert [store.artifacts.read(handle).decode() for handle in handles] == [
            MARK,
            LARGE.replace(SECRET, MARK),
        ]
        assert store.check().problems == []
    assert "old versions" in report.beyond[-1]
