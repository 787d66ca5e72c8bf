"""An observer reads steps and history through the index of stretches, and gets what the whole fold gives."""

import random

import pytest

import counterfoil
from counterfoil import CounterfoilError
from counterfoil.context.fold import state
from counterfoil.ledger import records
from counterfoil.ledger.events import Notice
from tests.support.chat import user
from tests.support.dialects import output, reply, results, step
from tests.support.upkeep import rows_in

SECRET = "sk-live-51Hq7ZpXw9"


@pytest.fixture(autouse=True)
def _short_stretches(monkeypatch):
    monkeypatch.setattr(state, "STRETCH_EVENTS", 16)


def wander(session, seed, turns=40):
    """Calls, last words, pruning, summaries, and notices that come while the model is replying."""
    chance = random.Random(seed)
    for number in range(turns):
        view = session.view()
        if chance.random() < 0.3:
            with session._journal.write() as writer:
                writer.append(Notice(text=f"Notice {number}."))
        for turn in range(chance.choice((1, 1, 2))):  # a second reply to one view carries a notice further
            calls = [(f"c{n}", "run", {"n": [number, turn, n]}) for n in range(chance.randrange(3))]
            said = reply(session.format, *calls, text="Next.", after=view if number % 3 else None)
            usage = {"input_tokens": 500 + number, "cache_read_input_tokens": 0}
            session.add(*said if session.format != "anthropic" else [said[0] | {"usage": usage}])
            answers = [(id, output(number, chance.choice((50, 2_000, 30_000))) + SECRET) for id, *_ in calls]
            session.add(*results(session.format, *answers) if calls else [user("Go on.")])
        if chance.random() < 0.08:
            session.compact(lambda messages: "So far.", keep_turns=chance.randrange(4))


def observed(location, name, positions=(None,)):
    with counterfoil.open(location) as store:
        return reading(store.session(name), positions)


def reading(session, positions=(None,)):
    return list(session.steps()), [list(session.history(at=at)) for at in positions]


def run_sql(store, sql):
    with store._ledger.db.write() as tx:
        assert tx.run(sql)


@pytest.fixture
def long(start):
    session = start(prune_over_tokens=100, keep_turns=4)
    for number in range(30):
        step(session, number, output(number) + SECRET)
    return session


@pytest.mark.parametrize("seed", range(2))
def test_an_observer_gets_what_the_whole_fold_gives(start, format, seed, store, location):
    session = start(format, prune_over_tokens=100, keep_turns=1 + 5 * seed, thinking="drop")
    for part in range(4):  # so that the index ends at different places
        wander(session, f"{seed} {part}", turns=8)
        positions = (None, session.position // 2)
        assert observed(location, session.name, positions) == reading(session, positions)
    assert store.check().problems == []


def test_a_summary_after_the_index_counts_the_pruned_rounds_that_it_keeps_as_pruned(long, location):
    long.compact(lambda messages: "So far.", keep_turns=20)
    step(long, 30)

    assert observed(location, long.name) == reading(long)


def test_an_observer_reads_few_events_of_a_long_session(long, location, monkeypatch):
    decoded, decode = [], records.decode
    monkeypatch.setattr(records, "decode", lambda *row: decoded.append(row[0]) or decode(*row))
    with counterfoil.open(location) as store:
        session = store.session(long.name)
        assert session.steps()[10] == long.steps()[10]
        assert session.history()[20] == long.history()[20]
    assert len(set(decoded)) < long.position / 3


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM stretches",
        "DELETE FROM stretches WHERE position BETWEEN 40 AND 70",
        "UPDATE stretches SET checksum = checksum + 1 WHERE position > 40",
    ],
)
def test_a_damaged_index_changes_no_answer_and_is_rebuilt(long, store, location, damage):
    run_sql(store, damage)

    assert observed(location, long.name) == reading(long)
    assert "index of stretches" in store.check().problems[0]
    assert store.check(reindex=True).problems == []


def test_forks_restores_and_scrubs_keep_the_index_true_and_a_delete_removes_it(
    long, store, location, tmp_path
):
    long.snapshot(tmp_path / "snapshot")
    copies = [long.fork("fork", at=long.position - 20), store.restore(tmp_path / "snapshot", name="restored")]
    assert store.check().problems == []
    before = observed(location, long.name)

    store.scrub(SECRET)

    assert store.check().problems == []
    assert observed(location, long.name)[0] != before[0]
    for session in (long, *copies):
        session.view(commit=False)
        assert observed(location, session.name) == reading(session)
        store.delete(session.name)
    assert rows_in(store, "stretches") == {"stretches": 0}


def test_a_history_whose_session_is_deleted_under_it_says_so(long, store, location):
    with counterfoil.open(location) as observer:
        history = observer.session(long.name).history()
        store.delete(long.name)
        with pytest.raises(CounterfoilError) as refusal:
            history[10]
    assert refusal.value.code == "session_deleted"
