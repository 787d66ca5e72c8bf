"""The wipe of an embedded store, which zeroes bytes in the database's file while others use it."""

import itertools
import random
import re
from pathlib import Path

import apsw
import pytest

import counterfoil
from counterfoil.db.sqlite import pages, wiping

PAGE = 4096
INSERT = "INSERT INTO conversation_settings VALUES (?, 1, 1)"


def row(chance, word):
    return f"{chance.randbytes(3).hex()}{word}{'.' * chance.randrange(200)}"


def copies(location, word=b"zq-private"):
    return len(re.findall(word, b"".join(file.read_bytes() for file in Path(location).iterdir())))


@pytest.fixture
def littered(location):
    """With bytes in its gaps. SQLite 3.51 leaves some of its own accord, but 3.55 does not."""
    chance, file = random.Random(0), Path(location, "counterfoil.db")
    with counterfoil.open(location) as store, store._ledger.db.write() as tx:
        tx.run_many(INSERT, [(row(chance, "public"),) for _ in range(5_000)])
    data = bytearray(file.read_bytes())
    for gap in pages.Layout.of(data).gaps(data, 0):
        if gap.stop - gap.start > 100:
            middle = (gap.start + gap.stop) // 2
            data[middle : middle + 10] = b"zq-private"
    file.write_bytes(data)
    assert copies(location) > 100
    with counterfoil.open(location) as store:
        yield store._ledger.db


def test_no_copy_is_left_though_a_writer_brings_back_pages_that_were_swept(littered, location, monkeypatch):
    zero, chance, written = wiping._Sweep._zero, random.Random(1), []

    def beside_a_writer(sweep, offset, size):
        if size == PAGE:
            return zero(sweep, offset, size)
        with other._ledger.db.read() as tx:  # which fills its cache with the pages as they are now
            tx.all("SELECT count(*) FROM conversation_settings")
        found = zero(sweep, offset, size)
        with other._ledger.db.write(synced=False) as tx:
            written.extend(rows := [(row(chance, "new"),) for _ in range(60)])
            tx.run_many(INSERT, rows)
        return found

    monkeypatch.setattr(wiping, "_STRETCH_BYTES", 16 * PAGE)
    monkeypatch.setattr(wiping._Sweep, "_zero", beside_a_writer)
    with counterfoil.open(location) as other:
        assert littered.wipe(thorough=True)
        assert copies(location) == 0
        for db in (other._ledger.db, littered):  # nor is one left in a cache
            with db.write() as tx:
                tx.run("UPDATE conversation_settings SET cap = cap + 1")
        assert copies(location) == 0
    with littered.read() as tx:
        assert tx.one("SELECT count(*) FROM conversation_settings") == (5_000 + len(written),)
    assert written and littered.problems() == []


def test_deleted_words_leave_the_search_index_though_texts_are_added_during_its_merge(location, monkeypatch):
    chance, ids, steps = random.Random(0), itertools.count(1), itertools.count()

    def add(*texts):
        with db.write(synced=False) as tx:
            tx.run_many(
                "INSERT INTO search_words (rowid, words) VALUES (?, ?)", zip(ids, texts, strict=False)
            )

    with counterfoil.open(location) as store:
        db, step = store._ledger.db, store._ledger.db.step
        add("zzqprivat", *(chance.randbytes(120).hex(" ", 6) for _ in range(1_500)))
        with db.write() as tx:
            tx.run("INSERT INTO search_words (search_words) VALUES ('optimize')")  # as a wipe leaves it
            tx.run("DELETE FROM search_words WHERE rowid = 1")
        assert copies(location, b"zqprivat")
        monkeypatch.setattr(db, "step", lambda: (next(steps) > 1 and add("new")) or step())
        assert db.wipe(thorough=True)
        assert (copies(location, b"zqprivat"), db.problems()) == (0, [])


def test_a_database_too_large_to_tell_its_pages_apart_is_rewritten(littered, location, monkeypatch):
    monkeypatch.setattr(wiping, "TOO_MANY_PAGES", 10)
    monkeypatch.delattr(wiping._Sweep, "_zero")
    assert littered.wipe(thorough=True)
    assert (copies(location), littered.problems()) == (0, [])


@pytest.mark.parametrize("size", [512, PAGE, 65_536])
def test_the_gaps_are_in_the_pages_that_sqlite_calls_b_trees_and_in_no_other(tmp_path, size):
    raw, chance = apsw.Connection(str(tmp_path / "db")), random.Random(0)
    raw.execute(f"PRAGMA page_size = {size}; PRAGMA auto_vacuum = 2; CREATE TABLE t (a UNIQUE, b)")
    with raw:
        raw.executemany(
            "INSERT INTO t VALUES (?, ?)",
            [
                (row(chance, ""), b"\x0d\x00\x00\x00\x00\x01\x00" * chance.randrange(2_000))
                for _ in range(400)
            ],
        )
    data = (tmp_path / "db").read_bytes()
    gaps = {gap.start // size + 1: gap.stop - gap.start for gap in pages.Layout.of(data).gaps(data, 0)}
    unused = dict(
        raw.execute("SELECT pageno, unused FROM dbstat WHERE pagetype <> 'overflow' AND pageno > 1")
    )
    assert len(gaps) > len(unused) * 0.8
    assert all(length <= unused[page] for page, length in gaps.items())
    (tmp_path / "wiped").write_bytes(pages.without_gaps(data))
    wiped = apsw.Connection(str(tmp_path / "wiped"))
    assert wiped.execute("PRAGMA integrity_check").get == "ok"
    assert wiped.execute("SELECT * FROM t").fetchall() == raw.execute("SELECT * FROM t").fetchall()
