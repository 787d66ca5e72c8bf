"""The adapters' record follows its session without reading back what it has just written."""

import counterfoil
from counterfoil.adapters import _ledger as ledger
from counterfoil.adapters._messages import user


def test_events_from_memory_are_those_of_the_store_whoever_else_writes_or_scrubs(store, location):
    session = store.session("run")
    journal, kinds = ledger.journal_of(session), ["message", "note"]

    def assert_as_stored(after):
        stored = [(e.position, e.at) for e in session.events(kinds=kinds) if e.position > after]
        events, head = ledger.events_after(journal, after, kinds)
        assert ([(e.position, e.at) for e in events], head) == (stored, session.position)
        return str([event.data for event in events])

    start = session.position
    session.add(user("My word is swordfish-1234."), note={"n": (1, 2)})
    assert journal.just_written(start, session.position)
    assert "[1, 2]" in assert_as_stored(start)
    with counterfoil.open(location) as other:
        other.session("run").add(user("A rival's."))
    assert "rival" in assert_as_stored(start)
    middle = session.position
    session.add(user("Again, swordfish-1234."))
    assert "rival" in assert_as_stored(start)
    store.scrub("swordfish-1234")
    assert "swordfish" not in assert_as_stored(middle)
