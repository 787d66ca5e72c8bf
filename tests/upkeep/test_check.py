import apsw
import pytest

import counterfoil
from tests.support.chat import says, user


@pytest.fixture
def damage(tmp_path):
    with counterfoil.open(tmp_path) as store:
        for name in ("hurt", "whole"):
            session = store.session(name)
            session.add(user("Hello."), says("Hi."))
            session.call("log", lambda name=name: f"{name}\n" * 50_000, key=name)

    def apply(sql):
        raw = apsw.Connection(str(tmp_path / "counterfoil.db"))
        raw.execute(sql)
        assert raw.changes()
        raw.close()
        return counterfoil.open(tmp_path)

    return apply


SECOND = "WHERE session = 1 AND position = 2"


@pytest.mark.parametrize(
    ("sql", "finding"),
    [
        (
            f"UPDATE events SET payload = CAST(replace(payload, 'Hello', 'Jello') AS BLOB) {SECOND}",
            "checksum",
        ),
        (f"UPDATE events SET at_ms = at_ms + 1 {SECOND}", "checksum"),
        (f"UPDATE events SET kind = 'massage' {SECOND}", "checksum"),
        (f"DELETE FROM events {SECOND}", "missing"),
    ],
)
def test_a_damaged_event_is_named_and_never_shown_and_other_sessions_go_on(damage, sql, finding):
    with damage(sql) as store:
        (problem,) = store.check().problems
        assert "'hurt': event 2" in problem and finding in problem
        with pytest.raises(counterfoil.CounterfoilError, match="Event 2"):
            store.session("hurt").view()
        assert len(store.session("whole").view()) == 2


@pytest.mark.parametrize(
    ("sql", "finding"),
    [
        ("UPDATE chunks SET data = x'00' WHERE body = 1 AND first_byte = 0", "checksum"),
        ("DELETE FROM chunks WHERE body = 1 AND first_byte > 0", "missing"),
        ("DELETE FROM artifacts WHERE body = 1", "missing"),
        ("DELETE FROM events WHERE session = 1 AND position > 4", "missing"),
        ("DELETE FROM calls WHERE session = 1", "index of calls"),
        ("UPDATE calls SET state = 'undone' WHERE session = 1", "index of calls"),
        ("DELETE FROM identities WHERE session = 1", "index of identities"),
        ("DELETE FROM mentions WHERE session = 1", "index of mentions"),
    ],
)
def test_check_names_what_is_damaged(damage, sql, finding):
    with damage(sql) as store:
        (problem,) = store.check().problems
        assert finding in problem


@pytest.mark.parametrize("table", ["calls", "identities", "mentions"])
def test_an_index_can_be_dropped_and_rebuilt(damage, table):
    with damage(f"DELETE FROM {table}") as store:
        assert store.check(reindex=True).problems == []
        assert store.session("hurt").call("log", pytest.fail, key="hurt").replayed
