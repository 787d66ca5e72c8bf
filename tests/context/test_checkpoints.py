"""A process that resumes from a checkpoint gives every answer that one which folds from the start gives."""

import random
import zlib

import pytest

import counterfoil
from counterfoil import Policy
from counterfoil.context import open_session
from counterfoil.context.events import Said, Transition
from counterfoil.context.fold import state
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.pruning.plan import PruningPlan
from counterfoil.ledger import checkpoints, records
from counterfoil.scrub import in_events
from counterfoil.upkeep.hidden_sessions import new_batch
from tests.context.odd_histories import History
from tests.support.chat import asks, says, user
from tests.support.checkpoints import checkpoint_often, forget, resumes_the_same, stored_in
from tests.support.dialects import output, step

SECRET = "sk-live-51Hq7ZpXw9"


def in_short(messages):
    return "So far."


@pytest.fixture
def _often(monkeypatch):
    checkpoint_often(monkeypatch)
    monkeypatch.setattr(state, "STRETCH_EVENTS", 16)


often = pytest.mark.usefixtures("_often")


class ResumedHistory(History):
    """Each turn is a new process's, and so is each second view."""

    def view(self):
        self.seen["partial"] += resumes_the_same(self.session)
        view = super().view()
        if self.rng.random() < 0.5:
            forget(self.session)
        return view

    def interrupt(self):
        super().interrupt()
        rng, session = self.rng, self.session
        if rng.random() < 0.3:
            session.compact(self.summarize, keep_turns=rng.randrange(3))
        if rng.random() < 0.3:
            session.add(user("Mind this."), key=f"key {rng.randrange(4)}")
        if completed := self.store.calls(session=session.name, status="completed"):
            old = rng.choice(completed)
            try:
                assert session.call(old.tool, pytest.fail, old.arguments, id=old.id).replayed
                self.seen["replays"] += 1
            except counterfoil.CounterfoilError as refusal:  # a later reply has used that id
                assert refusal.code == "identity_mismatch"


@often
def test_odd_histories_resume_to_the_same_views_plans_and_asks(tmp_path):
    with counterfoil.open(tmp_path / "store") as store:
        played = [ResumedHistory(store, seed).play(turns=14) for seed in range(9)]
        assert store.check().problems == []  # so the steps that resumed folds indexed are true too
    assert all(sum(seen[what] for seen in played) > 25 for what in ("partial", "replays", "summaries"))


@often
def test_pruning_weighs_the_whole_length_of_a_resumed_session(tmp_path):
    def pruned(name, between):
        session = store.session(name)
        for number in range(90):
            step(session, number, output(number, 600))
            if number % 30 == 29:
                session.compact(in_short)
            between(session)
        return [event.position for event in session.events(kinds=[Transition.kind])]

    with counterfoil.open(tmp_path / "store") as store:
        assert pruned("resumed", forget) == pruned("warm", lambda _: None)


@often
def test_a_hidden_call_that_was_asked_for_again_stays_what_it_became(session):
    session.add(user("Go."), asks(("failed", "look", {}), ("read", "look", {"n": 1})))
    session.call("look", lambda: 1 / 0, id="failed", effect="read")
    session.call("look", lambda n: "seen", {"n": 1}, id="read", effect="read")
    session.add(says("Done."), user("Again."), says("No."))
    session.compact(in_short, keep_turns=0)

    for _ in range(2):
        assert session.call("look", lambda: "at last", id="failed", effect="read").value == "at last"
        assert session.call("look", pytest.fail, {"n": 1}, id="read", effect="read").value == "seen"
        assert resumes_the_same(session)


@pytest.fixture
def long(start):
    return lengthened(start(prune_over_tokens=100, keep_turns=2))


def lengthened(session):
    for number in range(12):
        step(session, number, output(number) + SECRET)
        if number % 5 == 4:
            session.compact(in_short)
    return session


@often
def test_forks_restores_scrubs_and_rivals_keep_checkpoints_true(long, store, location, tmp_path):
    long.snapshot(tmp_path / "snapshot")
    sessions = [
        long,
        long.fork("fork", at=long.position - 5),
        store.restore(tmp_path / "snapshot", name="copy"),
    ]
    assert all(resumes_the_same(session) for session in sessions)
    with counterfoil.open(location) as other:
        rivals, chance = [long, other.session(long.name)], random.Random(0)
        for number in range(12, 24):
            step(chance.choice(rivals), number, output(number) + SECRET)
            if number % 4 == 0:
                chance.choice(rivals).compact(in_short)
            assert rivals[0].view() == rivals[1].view() == long.view(at=long.position)
        assert SECRET.encode() in stored_in(store)

        store.scrub(SECRET)
        step(rivals[1], 24)  # it had folded the secret

    assert SECRET.encode() not in stored_in(store)
    assert all(resumes_the_same(session) for session in sessions)
    assert store.check().problems == []
    for session in sessions:
        store.delete(session.name)
    assert stored_in(store) == b""


@often
def test_a_session_that_is_scrubbed_while_it_is_built_does_not_write_the_secret_back(long, store):
    first, *rest = long._journal.records()
    with new_batch(store._ledger) as batch:
        draft = batch.draft("built", first.event)
        draft.append(rest)
        store.scrub(SECRET)
        draft.append([record for record in rest if record.event.kind == "message"][:1])
        assert SECRET.encode() not in stored_in(store)
        with batch.showing():
            pass

    assert SECRET.encode() not in stored_in(store)
    assert [journal.name for journal in batch.shown()] == ["built"]
    assert resumes_the_same(store.session("built"))
    assert store.check().problems == []


@often
def test_a_session_that_is_shown_as_a_scrub_reaches_it_loses_the_secret(store, location, monkeypatch):
    def show_first(events, journal):
        yield from dirty(events, journal)
        if not readers:
            with batch.showing():
                pass
            readers.append(other.session("built"))
            assert readers[0].view() == [user(SECRET)]

    dirty, readers = in_events.Events._dirty, []
    monkeypatch.setattr(in_events.Events, "_dirty", show_first)
    with counterfoil.open(location) as other, new_batch(store._ledger) as batch:
        draft = batch.draft("built", open_session.opened("openai-chat", Policy()))
        draft.append([records.Record(2, 0, Said(message=user(SECRET)))])
        store.scrub(SECRET)
        assert SECRET not in str(readers[0].view())


@often
def test_a_process_that_held_every_step_still_gives_them_all_after_anothers_scrub(long, location):
    count = len(long.steps())
    with counterfoil.open(location) as other:
        other.scrub(SECRET)
    assert len(long.steps()) == count


@often
def test_a_plan_recalls_that_the_last_summary_did_not_help(session, monkeypatch):
    monkeypatch.setattr(state, "STRETCH_EVENTS", 1)
    for _ in range(3):
        usage = {"prompt_tokens": 9_000, "completion_tokens": 1}
        session.add(user("Go."), {"choices": [{"message": says("No.")}], "usage": usage})
        session.compact(in_short, keep_turns=0)
    forget(session)

    with session._journal.folded(Timeline) as resumed:
        assert resumed.read
        plan = PruningPlan(resumed, Policy(max_tokens=1_000, prune=False), session._ledger.limits)
        assert not plan.fits


@often
def test_values_that_messagepack_lacks_pass_through_a_checkpoint(long):
    long.add(user("\ud800") | {"n": 2**70}, asks(("odd", "look", {"\udc80": -(2**70)})))
    long.run_pending({"look": lambda **_: "\udfff"})
    assert resumes_the_same(long)


@often
def test_a_copy_in_postgresql_resumes_from_the_same_checkpoints(tmp_path, postgres_url):
    with counterfoil.open(tmp_path / "store") as store:
        session = lengthened(store.session("run"))
        assert store.copy(postgres_url).problems == []
        with counterfoil.open(postgres_url) as copy:
            assert resumes_the_same(copy.session("run"))
            assert copy.session("run").view() == session.view()


@often
@pytest.mark.parametrize("damage", ["checksum = checksum + 1", "position = position - 1"])
def test_a_damaged_checkpoint_changes_no_answer_and_is_rebuilt(long, store, damage):
    with store._ledger.db.write() as tx:
        tx.run(f"UPDATE checkpoints SET {damage}")

    assert not resumes_the_same(long)
    assert "index of checkpoints" in store.check().problems[0]
    assert store.check(reindex=True).problems == []
    assert resumes_the_same(long)


@often
def test_check_finds_a_checkpoint_that_is_whole_and_untrue(long, store):
    with store._ledger.db.write() as tx:
        found = checkpoints.read(tx, long._journal.id, Timeline.checkpoint)
        untrue = found._replace(state=found.state.replace(b"So far.", b"No way."))
        checkpoints.write(tx, long._journal.id, Timeline.checkpoint, untrue)

    assert "index of checkpoints" in store.check().problems[0]


@often
def test_what_needs_a_hidden_round_gets_it(long):
    def readings():
        yield list(long.history(whole=True))
        yield list(long.history())
        yield list(long.steps())
        yield str(long.recall(search="output 1,"))

    expected = list(readings())
    forget(long)
    assert not long.done
    for index, reading in enumerate(readings()):
        assert reading == expected[index]
        forget(long)
        assert not long.done

    target = next(long.events(kinds=["outcome"])).position
    with long._journal.write() as writer:
        writer.append(Transition(target=target, part="result", reason="stale", digest=b"", value="Gone."))
    assert resumes_the_same(long)


@often
def test_ids_whose_short_hashes_are_equal_are_told_apart(session):
    ids = ["plumless", "buckeroo"]
    assert len({zlib.crc32(id.encode()) for id in ids}) == 1
    session.add(user("Go."), asks((ids[0], "send", {})))
    session.run_pending({"send": lambda: "first"})
    session.add(says("Done."), user("Again."), says("No."))
    session.compact(in_short, keep_turns=0)
    forget(session)

    assert session.call("send", lambda: "unasked", id=ids[1]).value == "unasked"
    assert session.call("send", pytest.fail, id=ids[0]).value == "first"


def test_a_checkpoint_has_every_attribute_of_a_timeline():
    made_again = {"open", "_rendered", "_closed", "prunable"}
    assert set(vars(Timeline())) - made_again <= {
        *state._Saved.__struct_fields__,
        *state._Plain.__struct_fields__,
    }


FIRST_THINGS = {
    "view": lambda session: session.view(),
    "add under the first key": lambda session: session.add(user("Go."), key="task"),
    "call with a new id": lambda session: session.call("send", lambda: "sent", id="new"),
    "call with a key": lambda session: session.call("send", lambda: "sent", key="order 7"),
    "call with the first id": lambda session: session.call("run", pytest.fail, {"n": 0}, id="c0"),
    "run_pending": lambda session: session.run_pending({}),
}


def events_read_by(act, location, name, monkeypatch):
    """Rows that were decoded, or passed over."""
    spans, read = [], records.read
    with monkeypatch.context() as patch, counterfoil.open(location) as store:
        patch.setattr(records, "read", lambda *given: spans.append(given[3] - given[2]) or read(*given))
        act(store.session(name))
    return sum(spans)


def test_a_new_process_reads_only_the_end_of_a_long_session(tmp_path, monkeypatch):
    with counterfoil.open(tmp_path / "store") as store:
        session = store.session("agent", policy=Policy(max_tokens=2_000, summarize=in_short))
        session.add(user("Go."), key="task")
        for number in range(500):
            step(session, number, output(number, 300))
        gateway = store.session("gateway")
        for number in range(1_000):
            gateway.call("run", lambda n: n, {"n": number}, id=f"c{number}", effect="read")
        assert min(session.position, gateway.position) >= 2_000

    for name in ("agent", "gateway"):
        for what, act in FIRST_THINGS.items():
            assert events_read_by(act, tmp_path / "store", name, monkeypatch) < 900, (name, what)


def test_a_view_with_no_summary_is_not_stored_a_second_time(tmp_path):
    with counterfoil.open(tmp_path / "store") as store:
        session = store.session("agent", policy=Policy(prune=False))
        for number in range(150):
            step(session, number, SECRET)
        assert SECRET.encode() not in stored_in(store)
