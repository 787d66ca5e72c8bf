"""Random histories of calls, beside a model that is written from the table alone."""

import random
from dataclasses import dataclass

import pytest

from counterfoil import CounterfoilError

EFFECTS = {"send": "write", "put": "idempotent", "look": "read"}
ENDINGS = ("completed", "interrupted", "undelivered", "failed", "interrupted", "suspended", "running")


@dataclass
class Modelled:
    key: str
    session: int
    tool: str
    n: int
    state: str = "running"

    @property
    def writes(self):
        return EFFECTS[self.tool] == "write"


def expected(calls, named, session, tool, n):
    """What must happen, and the earlier calls that it may happen to."""
    if named:
        if (named.tool, named.n) != (tool, n):
            return "refused", []
        always = {"running": "waits", "completed": "replays", "undelivered": "replays"}
        for_writes = {"failed": "replays", "interrupted": "unknown"} if named.writes else {}
        return {**always, **for_writes}.get(named.state, "continues"), [named]
    twins = [call for call in calls if (call.session, call.tool, call.n) == (session, tool, n)]
    if cut_off := [call for call in twins if call.state == "interrupted"]:
        return "unknown" if cut_off[0].writes else "continues", cut_off
    if unheard := [call for call in twins if call.state == "undelivered" and call.writes]:
        return "replays", unheard
    return "runs", []


def end(attempt, call, ending):
    call.state = ending
    with attempt:
        if ending in ("completed", "undelivered"):
            attempt.complete(call.key)
        if ending == "completed":
            attempt.deliver()
        elif ending == "failed":
            attempt.fail(call.key)
        elif ending == "suspended":
            attempt.suspend()


class History:
    def __init__(self, store, seed):
        self.store, self.random = store, random.Random(seed)
        self.sessions = [store.session(name) for name in "ab"]
        self.calls, self.names, self.running, self.seen = [], {}, [], set()

    def step(self):
        unknown = [call for call in self.calls if call.state == "interrupted" and call.writes]
        roll = self.random.random()
        if roll < 0.08 and self.running:
            end(*self.running.pop(0), self.random.choice(ENDINGS[:-1]))
        elif roll < 0.18 and unknown:
            call, happened = self.random.choice(unknown), self.random.random() < 0.5
            self.store.resolve(call.key, happened=happened, result=call.key if happened else None)
            call.state = "undelivered" if happened else "undone"
        else:
            self.ask()

    def ask(self):
        pick = self.random.choice
        session, tool, n = pick((0, 1)), pick(["send", *EFFECTS]), pick((0, 1))
        name = self.random.randrange(8)
        identity, slot = pick(
            [({}, None), ({"id": f"i{name}"}, (session, name)), ({"key": f"k{name}"}, (tool, name))]
        )
        action, earlier = expected(self.calls, self.names.get(slot), session, tool, n)
        if action == "continues" and earlier[0].session != session:
            return  # the table does not say which session such a call then holds back
        self.seen.add(action)
        try:
            attempt = self.sessions[session].begin(
                tool, {"n": n}, effect=EFFECTS[tool], wait=False, **identity
            )
        except CounterfoilError as error:
            assert (action, error.code) == ("refused", "identity_mismatch")
            return
        if attempt is None:
            assert action == "waits"
            return
        if action == "runs":
            assert attempt.key not in [call.key for call in self.calls]
            self.calls.append(Modelled(attempt.key, session, tool, n))
            earlier = self.calls[-1:]
        (call,) = [call for call in earlier if call.key == attempt.key]
        if slot and action != "unknown":
            self.names[slot] = call
        self.follow(attempt, call, action)

    def follow(self, attempt, call, action):
        if action in ("runs", "continues"):
            assert attempt.result is None
            call.state = self.random.choice(ENDINGS)
            if call.state == "running":
                self.running.append((attempt, call))
            else:
                end(attempt, call, call.state)
            return
        with attempt:
            if action == "unknown":
                assert attempt.result.status == "unknown"
                return
            assert (action, attempt.result.replayed, attempt.result.value) == ("replays", True, call.key)
            attempt.deliver()
            call.state = "completed" if call.state == "undelivered" else call.state


@pytest.mark.parametrize("seed", range(8))
def test_a_random_history_follows_the_table(store, seed):
    history = History(store, seed)
    for _ in range(250):
        history.step()
    for attempt, _ in history.running:
        attempt.release()
    assert history.seen >= {"runs", "continues", "replays", "unknown", "refused"}
    assert store.check().problems == []
