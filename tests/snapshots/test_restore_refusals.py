import io
import os
import random
import warnings

import pytest

import counterfoil
from tests.support.chat import user
from tests.support.mutations import damaged, mutated
from tests.support.snapshots import events_in, forged, frames_of, restored, taken
from tests.support.upkeep import code_of, contents, converse, cut_off, never, noise

SEEDS = int(os.environ.get("FUZZ_SEEDS", "120"))


@pytest.fixture
def data(other, repo):
    session = other.session(
        "run", policy=counterfoil.Policy(inline_chars=1500, prune_over_tokens=50, keep_turns=0)
    )
    converse(session, 1, 1000)
    converse(session, 0, 2000)
    session.view()
    session.call("pay", lambda: "paid", key="k")
    session.call("send", cut_off)
    workspace = session.workspace({"/repo": repo})
    workspace.read("/repo/a.txt")
    workspace.write("/repo/a.txt", "a=2\n")
    session.child("helper").call("post", lambda: "posted", key="of the child")
    return taken(session)


@pytest.fixture(autouse=True)
def _without_warnings_of_missing_mounts():
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def refusal(store, data, **options):
    before = contents(store)
    code = code_of(restored, store, data, **options)
    assert contents(store) == before
    return code


def test_the_documented_format_is_the_real_one(store, other, data):
    assert restored(store, forged(frames_of(data))).view(commit=False) == other.session("run").view(
        commit=False
    )


def test_a_file_cut_or_changed_at_any_byte_is_refused(store, data):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    for at in (*range(40), *range(40, len(data), 97), *range(len(data) - 45, len(data))):
        flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        assert refusal(store, data[:at]) == "bad_snapshot"
        is_newer = flipped.startswith(b"counterfoil snapshot 3\n")
        assert refusal(store, flipped) in (("newer_format",) if is_newer else ("bad_snapshot", "too_large"))
    for as_text in (data + b"\n", b"\xef\xbb\xbf" + data, data.replace(b"\n", b"\r\n")):
        assert refusal(store, as_text) == "bad_snapshot"
    assert code_of(store.restore, Pipe(data[:-1])) == "bad_snapshot"
    assert not any(contents(store).values())


def test_a_newer_format_event_or_field_is_refused(store, data):
    assert refusal(store, data.replace(b"snapshot 2", b"snapshot 3", 1)) == "newer_format"
    for change in (lambda entry: entry.update(kind="hologram"), lambda entry: entry["data"].update(scent=1)):
        frames = frames_of(data)
        change(frames[2][1])
        assert refusal(store, forged(frames)) == "newer_format"


@pytest.mark.parametrize("limit", ["snapshot_bytes", "session_bytes", "message_bytes", "artifact_bytes"])
def test_a_snapshot_over_a_limit_is_refused(location, data, limit):
    with counterfoil.open(location, limits=counterfoil.Limits(**{limit: 1000})) as store:
        assert refusal(store, data) == "too_large"


def test_a_bomb_is_refused_before_it_is_expanded(store, data):
    frames = frames_of(data)
    events_in(frames, "message")[0]["message"]["content"] = "0" * 50_000_000
    bomb = forged(frames, pad=False)
    assert len(bomb) < 20_000
    assert refusal(store, bomb) == "bad_snapshot"


def first(frames, type):
    return next(frame for frame in frames if frame[0] == type)


def swap_bytes(frames):
    first(frames, b"D")[1] = first(frames, b"D")[1][::-1]


FORGERIES = {
    "no opening": lambda frames: frames.pop(1),
    "two openings": lambda frames: frames.insert(3, frames[1]),
    "an unknown format": lambda frames: events_in(frames, "opened")[0].update(format="smoke"),
    "a bad policy": lambda frames: events_in(frames, "opened")[0]["policy"].update(inline_chars=-1),
    "a call with no name": lambda frames: events_in(frames, "message")[1]["message"].update(tool_calls=[{}]),
    "a view that is not JSON": lambda frames: events_in(frames, "message")[0]["message"].update(
        n=float("nan")
    ),
    "a malformed call": lambda frames: events_in(frames, "intent")[0].update(ref="x\x00"),
    "countless attempts": lambda frames: events_in(frames, "intent")[0].update(attempt=2**63),
    "a handle with no body": lambda frames: events_in(frames, "outcome")[0]["output"].update(
        parts=["cf_" + "a" * 13]
    ),
    "a body with no event": lambda frames: first(frames, b"B")[1]["artifacts"][0].update(
        handle="cf_" + "a" * 13
    ),
    "other bytes": swap_bytes,
    "one edit twice": lambda frames: frames.insert(
        3, next(f for f in frames[1:] if f[1]["kind"] == "edit_intent")
    ),
}


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_contents_that_make_no_session_are_refused_whatever_their_checksum(store, data):
    for name, forge in FORGERIES.items():
        forge(frames := frames_of(data))
        assert (name, refusal(store, forged(frames))) == (name, "bad_snapshot")


def test_a_handle_never_comes_to_mean_other_bytes(store, session):
    session.call("print", lambda: noise(0) + " zq-secret-value")
    data = taken(session)
    store.scrub("zq-secret-value")
    assert refusal(store, data, name="unscrubbed") == "handle_clash"


def test_a_key_that_is_in_use_here_keeps_its_meaning(store, session, data):
    session.call("pay", lambda cents: "ours", {"cents": 5}, key="k")
    with pytest.warns(UserWarning, match="already name other calls"):
        back = restored(store, data)
    for asking in (session, back):
        assert asking.call("pay", never, {"cents": 5}, key="k").value == "ours"


@pytest.mark.parametrize("forgery", [{"status": "unknown"}, {"output": {"text": "paid to someone else"}}])
def test_a_snapshot_cannot_overrule_a_completed_call(store, session, forgery):
    session.call("pay", lambda: "paid", key="k")
    frames = frames_of(taken(session))
    events_in(frames, "intent")[0]["attempt"] = 2
    events_in(frames, "outcome")[0].update(forgery)
    assert refusal(store, forged(frames), name="twin") == "call_clash"


def test_a_session_that_went_on_elsewhere_may_say_how_a_call_ended(store, session, other):
    key = session.call("pay", cut_off, key="k").key
    away = restored(other, taken(session))
    away.resolve(key, happened=True, result="paid")
    restored(store, taken(away), name="returned")
    assert session.call("pay", never, key="k").value == "paid"


def test_a_snapshot_holds_back_no_other_session_and_borrows_no_living_owner(store, session, other):
    with other.session("run").begin("send", server="mail", reach="/work"):
        frames = frames_of(taken(other.session("run")))
    with session.begin("wait"):
        events_in(frames, "intent")[0]["owner"] = next(session.events(kinds=["intent"])).data["owner"]
        restored(store, forged(frames))
        assert [call.status for call in store.calls(session="run")] == ["unknown"]
    with session.begin("send", server="mail", reach="/work") as attempt:
        assert attempt.result is None


def test_any_snapshot_is_refused_cleanly_or_makes_a_session_that_works(store, data, repo):
    accepted = 0
    for seed in range(SEEDS):
        print(f"seed {seed}")
        chance, frames, before = random.Random(seed), frames_of(data), contents(store)
        file = damaged(data, chance) if seed % 10 == 0 else forged(mutated_frames(frames, chance))
        try:
            session = restored(store, file, name="fuzzed", mounts={"/repo": repo}, on_drift="warn")
        except counterfoil.CounterfoilError as error:
            assert error.code in ("bad_snapshot", "newer_format", "too_large")
            assert contents(store) == before
            continue
        accepted += 1
        assert store.check().problems == []
        list(session.history()), session.steps(), session.pending(), session.receipts(), store.calls()
        session.add(user("Go on."), {"role": "assistant", "content": "Yes."})
        assert session.view()[-1]["content"]
        taken(session)
        store.delete("fuzzed", wipe=False)
        if contents(store)["sessions"]:
            store.delete("(deleted)", wipe=False)
    assert 0 < accepted < SEEDS
    assert (repo / "a.txt").read_text() == "a=2\n"


def mutated_frames(frames, chance):
    for _ in range(chance.randint(1, 2)):
        at, frame = chance.choice(list(enumerate(frames)))
        match chance.randrange(6):
            case 0:
                del frames[at]
            case 1:
                frames.insert(chance.randrange(len(frames)), frame)
            case _:
                frames[at] = [frame[0], mutated(frame[1], chance)]
    return frames
