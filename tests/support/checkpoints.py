"""Making a session resume from its checkpoints, and what to compare that with."""

from counterfoil.context.events import Keyed
from counterfoil.context.fold.rounds import Ask
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.pruning.plan import PruningPlan
from counterfoil.ledger import checkpoints, journal
from counterfoil.upkeep.check import FOLDS
from counterfoil.values import digest


def checkpoint_often(monkeypatch, events=1):
    monkeypatch.setattr(journal, "_EVENTS_BETWEEN_CHECKPOINTS", events)
    for kind in FOLDS:
        monkeypatch.setattr(kind, "weight", 0)


def forget(session):
    """All that a new process would not have."""
    session._journal._folds.clear()


def folded_from_the_start(session, kind):
    fold = kind()
    for record in session._journal.records(kinds=kind.kinds):
        fold.apply(record)
    fold.position = session.position
    return fold


def answers(timeline, session, ids, keys):
    """All that a view, a plan or a call is decided from."""
    plan = PruningPlan(timeline, session.policy, session._ledger.limits)
    cuts = [(cut.candidate.piece.position, cut.candidate.path, *cut[1:]) for cut in plan.cuts]
    fields = [name for name in Ask.__slots__ if name != "changes"]
    return {
        "view": repr(session._messages._shown(timeline)),
        "plan": (cuts, plan.tokens, plan.turns_to_keep(0)),
        "asks": {
            id: [[getattr(ask, name) for name in fields] for ask in timeline.latest.get(id)] for id in ids
        },
        "keys": [key in timeline.keys for key in keys],
        "checkpoint": journal._checkpoint_of(timeline),
    }


def resumes_the_same(session):
    """Return whether the checkpoint had left anything out."""
    whole = folded_from_the_start(session, Timeline)
    ids = [*whole.latest.known, "never asked"]
    keys = [digest("never used"), *(event.data["digest"] for event in session.events(kinds=[Keyed.kind]))]
    forget(session)
    with session._journal.folded(Timeline) as resumed:
        assert answers(resumed, session, ids, keys) == answers(whole, session, ids, keys)
        is_partial = resumed.read is not None
    forget(session)
    return is_partial


def stored_in(store):
    """Every checkpoint, decompressed."""
    with store._ledger.db.read() as tx:
        rows = tx.all("SELECT session, fold FROM checkpoints")
        return b"".join(fold.encode() + checkpoints.read(tx, id, fold).state for id, fold in rows)
