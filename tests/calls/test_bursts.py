"""In a burst of calls the mark of delivery is written later, and must count all the same."""

import subprocess
import sys

import pytest

import counterfoil
from counterfoil.ledger import deliveries
from tests.support.chat import user


@pytest.fixture
def burst(monkeypatch, session, mail):
    """The last call's mark is waiting, however slow the machine."""
    monkeypatch.setattr(deliveries, "_BURST_GAP_SECONDS", 600)
    monkeypatch.setattr(deliveries.Deliveries, "_start_watch", lambda self: True)
    for _ in range(20):
        assert not session.call("send", mail).replayed
    assert session._ledger.deliveries._waiting


def test_a_deliberate_repeat_from_another_worker_runs(location, burst, mail):
    with counterfoil.open(location) as other:
        assert not other.session("test").call("send", mail).replayed


def test_a_deliberate_repeat_runs_after_the_store_is_closed(store, location, burst, mail):
    store.close()
    with counterfoil.open(location) as reopened:
        assert not reopened.session("test").call("send", mail).replayed


def test_a_refused_call_does_not_lose_the_mark(store, session, burst, mail):
    session.call("send", mail, key="k")
    with pytest.raises(counterfoil.CounterfoilError):
        session.call("send", mail, {"to": "bob"}, key="k")
    assert len(list(session.events(kinds=["delivered"]))) == len(mail.sent) == 21
    assert store.check().problems == []


def test_the_mark_is_not_taken_for_a_rival_writer(session, burst, mail):
    position = session.position
    assert list(session.events())[-1].position == position
    assert session.add(user("Go."), after=position)


def test_a_program_that_ends_without_closing_its_store_loses_no_mark(store, location):
    program = """if True:
        import counterfoil, sys
        session = counterfoil.open(sys.argv[1]).session("s")
        for _ in range(100):
            assert not session.call("send", int).replayed
    """
    subprocess.run([sys.executable, "-c", program, location], check=True)
    assert len(list(store.session("s").events(kinds=["delivered"]))) == 100


def test_a_deliberate_repeat_runs_in_a_fork(session, burst, mail):
    fork = session.fork("fork")
    assert len(list(fork.events(kinds=["delivered"]))) == 20
    assert not fork.call("send", mail).replayed
