"""Whether a store stays as quick at ten times the size, and whether a delete holds up other writers.

    python -m benchmarks.growth [SESSIONS [GIGABYTES]]

Each lookup is timed in a new process, from `open` on, with Python's start and the imports left out. Calls
have a model's pause between them, in which the caches cool. The status is 1 if a ratio is over its bound.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import counterfoil
from counterfoil.ledger import index

MOST_GROWTH, MOST_WAIT = 1.5, 10
PAUSE_SECONDS, ROUNDS, CALLS, DELETES = 0.02, 5, 5, 5
MODELS = 20  # sessions that are really run. The others are copies of their rows.
PROJECTS = 10


def cut_off(**_):
    raise counterfoil.OutcomeUnknown


def build(location, sessions, *, messages=2):
    """Sessions with labels, messages, a keyed call and a `once` call. A few calls are unknown."""
    chance = random.Random(0)
    with counterfoil.open(location) as store:
        for n in range(MODELS):
            labels = {
                "host": ("codex", "gemini")[n % 2],
                "project": f"/p{n % PROJECTS}",
                "title": f"Task {n}",
            }
            policy = counterfoil.Policy(tools={"open": counterfoil.ToolPolicy(once=True)})
            session = store.session(f"s{n}", labels=labels, policy=policy)
            session.add(
                *({"role": "user", "content": chance.randbytes(1_500).hex()} for _ in range(messages))
            )
            session.call("pay", lambda order: "paid", {"order": n}, key=f"k{n}")
            session.call("open", lambda account: "opened", {"account": n})
        for copy in _doublings(sessions):
            _copy_rows(store._ledger.db, *copy)
        for n in range(2 * ROUNDS):
            store.session(f"s{n}").call("send", cut_off, {"n": n}, id=f"cut{n}")


def _doublings(sessions):
    have = MODELS
    while have < sessions:
        yield have, min(have, sessions - have, 500)
        have += min(have, sessions - have, 500)


def _copy_rows(db, have, count):
    """The copies' calls get names of their own in the indexes, and keep their model's events."""
    suffix = f"'-' || CAST({have} AS TEXT)"
    with db.write(synced=False) as tx:
        for table in ("sessions", "events", *index.TABLES):
            key = "id" if table == "sessions" else "session"
            fresh = {key: f"{key} + {have}", "ref": f"ref || {suffix}"}
            if table == "sessions":
                fresh |= {"name": f"name || {suffix}", "updated_ms": f"updated_ms - {have * 60_000}"}
            elif table == "call_terms":
                fresh["at_ms"] = f"at_ms - {have * 60_000}"
            elif column := {"identities": "name", "calls": "likeness"}.get(table):
                fresh[column] = "randomblob(16)" if db.directory else "uuid_send(gen_random_uuid())"
            columns = ", ".join(fresh.get(name, name) for name in _columns(db, tx, table))
            tx.run(f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE {key} <= {count}")
        if not db.directory:
            tx.one("SELECT setval(pg_get_serial_sequence('sessions', 'id'), ?)", have + count)


def _columns(db, tx, table):
    in_postgres = "SELECT attname::text FROM pg_attribute WHERE attrelid = ?::regclass AND attnum > 0"
    sql = "SELECT name FROM pragma_table_info(?)" if db.directory else f"{in_postgres} ORDER BY attnum"
    return [name for (name,) in tx.all(sql, table)]


def lookups(location, turn):
    """In a new process."""
    from counterfoil.cli import calls, main, resolve, sessions  # noqa: F401 (so that no import is timed)

    def keyed():
        with counterfoil.open(location) as store:
            session = store.session(f"new {turn}")
            for n in range(CALLS):
                session.call("pay", lambda order: "paid", {"order": n}, key=f"new {turn} {n}")
                time.sleep(PAUSE_SECONDS)

    def timed_calls():
        start = time.perf_counter()
        keyed()
        return time.perf_counter() - start - CALLS * PAUSE_SECONDS

    def command(*words):
        start = time.perf_counter()
        with open(os.devnull, "w") as null, redirect_stdout(null), redirect_stderr(null):  # noqa: PTH123
            status = main([*words, "--store", location])
        assert not status, words
        return time.perf_counter() - start

    command("calls", "--limit", "0")  # which loads the database's driver
    return {
        "keyed calls": timed_calls(),
        "replays": timed_calls(),
        "resolve": command("resolve", f"cut{turn}", "--happened"),
        "sessions": command("sessions", "--limit", "25"),
        "sessions --label": command("sessions", "--limit", "25", "--label", "project=/p3"),
        "calls": command("calls", "--limit", "15"),
        "a session by prefix": command("calls", "--session", f"only{turn}"),
    }


def in_a_new_process(function, *arguments, **options):
    program = (
        f"import json; from benchmarks import growth; print(json.dumps(growth.{function}(*{arguments!r})))"
    )
    return subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, **options)


def compare_lookups(database, locations, sessions):
    for location, count in zip(locations, (sessions // 10, sessions), strict=True):
        build(location, count)
        with counterfoil.open(location) as store:
            for turn in range(ROUNDS):
                store.session(f"only{turn} of its kind")
    runs = [
        [json.loads(in_a_new_process("lookups", location, turn).communicate()[0]) for location in locations]
        for turn in range(ROUNDS)
    ]
    print(f"{f'{database}, sessions:':34}{sessions // 10:>9,}{sessions:>9,}   ratio")
    worst = 0
    for name in runs[0][0]:
        small, large = (statistics.median(run[size][name] for run in runs) for size in (0, 1))
        print(f"  {name:32}{small * 1e3:6.1f} ms{large * 1e3:6.1f} ms{large / small:8.2f}")
        worst = max(worst, large / small)
    return worst <= MOST_GROWTH


def write(location):
    """In a new process: when each call began and how long it took, until its input ends."""
    os.set_blocking(0, False)
    waits = []
    with counterfoil.open(location) as store:
        session = store.session("writer")
        print(flush=True)
        while sys.stdin.buffer.read() is None:
            start = time.time()
            session.call("count", lambda n: n, {"n": start})
            waits.append((start, time.time() - start))
            time.sleep(PAUSE_SECONDS)
    return waits


@contextmanager
def a_reader(location):
    with counterfoil.open(location) as store, store._ledger.db.read(snapshot=True) as tx:
        tx.all("SELECT 1 FROM events LIMIT 1")
        yield


def compare_waits(title, location, *, has_reader):
    """One slow sync decides a longest call, so there are several deletes, and each must hold."""
    ratios = [wait_ratio(title, location, f"leaver {has_reader} {n}", has_reader) for n in range(DELETES)]
    return max(ratios) <= MOST_WAIT


def wait_ratio(title, location, name, has_reader):
    """The writer's longest call until the wipe has ended, over its longest in about as long afterwards."""
    chance = random.Random(name)
    with counterfoil.open(location) as store:
        for n in range(200):
            text = chance.randbytes(100_000 if n % 10 == 0 else 1_000).hex()
            store.session(name).call("fetch", lambda n, text=text: text, {"n": n})
        os.sync()
        writer = in_a_new_process("write", location, stdin=subprocess.PIPE)
        writer.stdout.readline()
        start = time.time()
        if has_reader:
            with a_reader(location):
                assert not store.delete(name).wiped
            while store._ledger.rows(store._ledger.removing):
                time.sleep(0.1)
        else:
            assert store.delete(name).wiped
        end = time.time()
        time.sleep(min(max(end - start, 3), 10))
    waits = json.loads(writer.communicate("")[0])[1:]
    during, usual = (max(took for at, took in waits if (at < end) == side) for side in (True, False))
    print(f"  {title:32}{usual * 1e3:6.1f} ms{during * 1e3:6.1f} ms{during / usual:8.2f}{end - start:8.1f} s")
    return during / usual


def main():
    from tests.support import services

    sessions = int(sys.argv[1]) if sys.argv[1:] else 10_000
    gigabytes = float(sys.argv[2]) if sys.argv[2:] else 3
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        services.a_run(),
        services.own(services.Postgres, fsync="on") as postgres,
    ):
        small, large = postgres.schema(), postgres.schema()
        held = [
            compare_lookups("SQLite", [f"{folder}/small", f"{folder}/large"], sessions),
            compare_lookups("PostgreSQL", [small, large], sessions),
        ]
        build(f"{folder}/huge", int(gigabytes * 1e9 / 215_000), messages=100)
        size = os.path.getsize(f"{folder}/huge/counterfoil.db") / 1e9  # noqa: PTH202
        print(f"{'The longest call of a writer:':34}{'usual':>9}{'delete':>9}   ratio     wiped")
        held += [
            compare_waits(f"SQLite, {size:.1f} GB", f"{folder}/huge", has_reader=False),
            compare_waits("PostgreSQL", large, has_reader=False),
            compare_waits("PostgreSQL, a reader open", large, has_reader=True),
        ]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
