import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import pytest

import counterfoil
from counterfoil.artifacts.catalog import HANDLE
from counterfoil.db.waiting import busy
from counterfoil.upkeep import gc, wiping
from tests.support.chat import user
from tests.support.cli import cli
from tests.support.crashes import FAULTS, crashes
from tests.support.privacy import traces
from tests.support.upkeep import bytes_on_disk, code_of, contents, converse, cut_off, names, never, noise
from tests.support.workers import until

DAY = 86_400


def make_older(store, days):
    with store._ledger.db.write() as tx:
        tx.run("UPDATE sessions SET updated_ms = updated_ms - ?", days * DAY * 1000)
        tx.run("UPDATE artifacts SET created_ms = created_ms - ?", days * DAY * 1000)


def test_a_session_goes_with_the_artifacts_that_it_alone_names(store):
    gone, kept = store.session("gone"), store.session("kept")
    handles = converse(gone), converse(kept)  # two handles of one body

    report = store.delete("gone")

    assert (report.sessions, report.artifacts, report.remembered, report.wiped) == (["gone"], 1, 0, True)
    assert names(store) == ["kept"]
    assert code_of(store.artifacts.read, handles[0]) == "deleted"
    assert store.artifacts.read(handles[1]).decode() == noise(0)
    assert code_of(gone.add, user("Hello?")) == code_of(gone.view) == "session_deleted"
    assert store.session("gone").view() == []
    assert store.check().problems == []


def test_a_session_goes_with_its_descendants_but_not_with_lookalikes_or_forks(store):
    child = store.session("team").child("scout")
    child.child("deeper")
    child.fork("copy")
    store.session("team/alice").child("scout")

    family = ["team/scout/deeper", "team/scout", "team"]
    assert store.delete("team", dry_run=True).sessions == family
    assert store.delete("team", "team/scout").sessions == family
    assert sorted(names(store)) == ["copy", "copy/deeper", "team/alice", "team/alice/scout"]


def test_one_wrong_name_deletes_nothing(store, session):
    assert code_of(store.delete, "test", "tset") == "not_found"
    assert names(store) == ["test"]


@pytest.mark.parametrize("age", [None, -1, float("nan"), "30", True, timedelta(days=-1)])
def test_no_choice_or_a_senseless_age_is_refused(store, session, age):
    assert code_of(store.delete, older_than=age) == "invalid_input"


def test_age_counts_from_the_last_change(store):
    store.session("idle")
    store.session("resumed")
    make_older(store, 10)
    store.session("resumed").add(user("Go on."))
    assert store.delete(older_than=11 * DAY).sessions == store.delete(older_than=float("inf")).sessions == []
    assert store.delete(older_than=timedelta(days=9), dry_run=True).sessions == ["idle"]
    assert store.delete(older_than=timedelta(days=9)).sessions == ["idle"]
    assert names(store) == ["resumed"]


def test_deleting_by_age_names_the_unknown_calls_that_go(store):
    attempt = store.session("idle").begin("pay")
    attempt.release()
    make_older(store, 10)
    assert store.delete(older_than=9 * DAY).unknown == [attempt.key]


def test_artifacts_go_by_age_only_if_no_session_names_or_quotes_them(store, session):
    own, old, quoted = (
        converse(session),
        store.artifacts.put("old").handle,
        store.artifacts.put("quoted").handle,
    )
    session.add(user(f"The report is in {quoted}."))
    make_older(store, 10)
    new = store.artifacts.put("new").handle

    assert store.delete(artifacts_older_than=DAY, dry_run=True).artifacts == 1
    assert store.delete(artifacts_older_than=DAY).artifacts == 1

    assert code_of(store.artifacts.read, old) == "deleted"
    assert all(store.artifacts.read(handle) for handle in (own, quoted, new))


def test_a_running_call_keeps_its_session_unless_forced(store, session):
    with session.begin("send", {}, key="k"):
        assert code_of(store.delete, "test") == "session_busy"
        assert store.delete(older_than=0).busy == ["test"]
        assert store.delete("test", force=True).sessions == ["test"]
    assert store.session("next").call("send", never, key="k").status == "unknown"


def test_a_key_stays_spent(store, session):
    first = session.call("pay", lambda cents: "receipt 7", {"cents": 5}, key="order-1")
    assert store.delete("test").remembered == 1
    assert (store.sessions(), store.calls()) == ([], [])

    again = store.session("next").call("pay", never, {"cents": 5}, key="order-1")

    assert (again.status, again.replayed, again.code, again.key) == ("completed", True, "deleted", first.key)
    assert "receipt 7" not in again.text
    assert code_of(lambda: again.value) == "deleted"
    assert (
        code_of(store.session("next").call, "pay", never, {"cents": 6}, key="order-1") == "identity_mismatch"
    )
    store.delete(older_than=0)
    assert store.session("third").call("pay", never, {"cents": 5}, key="order-1").replayed
    assert store.check().problems == []


def test_the_owner_can_forget_the_keys_too(store, session):
    session.call("pay", lambda: "first", key="order-1")
    store.delete("test")
    store.delete("(deleted)")
    assert store.session("next").call("pay", lambda: "second", key="order-1").value == "second"


def test_an_unknown_call_under_a_key_stays_unknown_until_it_is_settled(store, session):
    session.call("pay", cut_off, {"card": "4242"}, key="order-1")
    store.delete("test")
    (call,) = store.calls(status="unknown")
    assert (call.tool, call.arguments) == ("pay", {})
    assert store.session("next").call("pay", never, {"card": "4242"}, key="order-1").status == "unknown"
    store.resolve(call.key, happened=False)
    assert (
        store.session("next").call("pay", lambda card: "paid", {"card": "4242"}, key="order-1").value
        == "paid"
    )


def test_an_interrupted_idempotent_call_keeps_its_downstream_key(store, session):
    first = session.call("put", cut_off, key="k", effect="idempotent")
    store.delete("test")
    again = store.session("next").call(
        "put", lambda: counterfoil.current_call().key, key="k", effect="idempotent"
    )
    assert again.value == first.key


def test_a_read_under_a_key_simply_runs_again(store, session):
    session.call("look", lambda: "old", key="k", effect="read")
    store.delete("test")
    assert contents(store)["sessions"] == 0
    assert store.session("next").call("look", lambda: "new", key="k", effect="read").value == "new"


def test_a_hold_that_reaches_other_sessions_outlives_its_own(store, session):
    with session.begin("send", {"to": "a"}, server="mail", reach="/work") as attempt:
        attempt.run(cut_off)
    store.delete("test")
    with store.session("next").begin("send", {"to": "a"}, server="mail", reach="/work") as attempt:
        assert attempt.result.code == "held_back"


def test_a_result_replayed_in_another_session_stays_readable(store):
    store.session("first").call("fetch", lambda: noise(1), key="k")
    handle = store.session("second").call("fetch", never, key="k").handle
    assert store.delete("first").artifacts == 0
    assert store.artifacts.read(handle).decode() == noise(1)
    assert store.session("second").call("fetch", never, key="k").replayed


def test_a_damaged_session_can_be_deleted_and_its_keys_stay_spent(store, session):
    session.call("pay", lambda: "paid", key="k")
    with store._ledger.db.write() as tx:
        tx.run("UPDATE events SET checksum = 0 WHERE kind = 'intent'")
    store.delete("test")
    assert store.check().problems == []
    assert store.session("next").call("pay", never, key="k").replayed


def test_another_tenants_session_of_the_same_name_stays(store, session, location):
    with counterfoil.open(location, tenant="other") as other:
        handle = converse(other.session("test"))
        store.delete("test")
        assert other.artifacts.read(handle)
        assert len(other.session("test").view()) == 6


@pytest.mark.sqlite
def test_a_deleted_session_leaves_no_trace_and_its_space_returns(store, location):
    secret, empty_bytes = "zq-private-words", store._ledger.db.wipe() and bytes_on_disk(location)
    gone, kept = store.session("gone"), store.session("kept")
    for step in range(300):  # short enough to be stored uncompressed, on pages that both share
        gone.add(user(f"{secret} {step}"))
        kept.add(user(f"public {step}"))
    gone.call("pay", lambda card: secret, {"card": secret}, key=secret, id=secret)
    gone.call("send", cut_off, {"text": secret}, key="k")
    converse(gone, chars=4_000_000)
    assert bytes_on_disk(location) > 2_000_000

    def holders():  # in another process, since closing the database's file here would drop its locks
        return subprocess.run(["grep", "-rl", secret, location], capture_output=True).stdout

    assert holders()
    store.delete("gone")
    assert not holders()
    assert bytes_on_disk(location) < empty_bytes + 100_000


@contextmanager
def a_long_reader(location):
    """As a backup is."""
    with counterfoil.open(location) as other, other._ledger.db.read(snapshot=True) as tx:
        tx.all("SELECT count(*) FROM events")
        yield


def test_a_wipe_that_a_reader_holds_up_comes_when_the_reader_goes(store, location, monkeypatch):
    monkeypatch.setattr(wiping, "_READER_SECONDS", 0.05)
    store.session("gone").add(user("zq-private-words"))
    with a_long_reader(location):
        report = store.delete("gone")
        assert (report.sessions, report.wiped) == (["gone"], False)
        assert store.session("other").call("count", lambda: 1).value == 1
        assert contents(store)["sessions"] == 2
    until(lambda: contents(store)["sessions"] == 1)
    assert "://" in location or traces(location, "zq-private-words") == []


@pytest.mark.sqlite
def test_a_wipe_that_finds_the_store_locked_is_tried_again(store, monkeypatch):
    def locked_twice(**options):
        if refusals:
            raise refusals.pop()
        return wipe(**options)

    wipe, refusals = store._ledger.db.wipe, [busy("here"), busy("here")]
    monkeypatch.setattr(wiping, "_FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(store._ledger.db, "wipe", locked_twice)
    assert not store.delete(store.session("gone").name).wiped
    until(lambda: contents(store)["sessions"] == 0)


@pytest.mark.sqlite
def test_a_rivals_wipe_does_not_count_for_artifacts_that_are_deleted_after_it(store, location, monkeypatch):
    def after_a_rival(ledger, handles):
        monkeypatch.setattr(gc, "end_handles", end_handles)
        assert store.gc().unfinished == 1
        return end_handles(ledger, handles)

    end_handles = gc.end_handles
    store.artifacts.put("zq-private-words")
    monkeypatch.setattr(gc, "end_handles", after_a_rival)
    assert store.delete(artifacts_older_than=0).wiped
    assert traces(location, "zq-private-words") == []


def test_a_wipe_that_outlasts_its_process_stays_owed_until_gc(store, location, monkeypatch):
    store.artifacts.put("zq-private-words")
    store.session("other")
    with monkeypatch.context() as impatient, a_long_reader(location):
        impatient.setattr(wiping, "_READER_SECONDS", 0)
        with counterfoil.open(location) as brief:
            assert not brief.delete(artifacts_older_than=0).wiped
        with counterfoil.open(location) as brief:
            assert brief.gc().wipe_owed
        store.delete("other", wipe=False)
    report = store.gc()
    assert (report.unfinished, report.wipe_owed, contents(store)["sessions"]) == (1, False, 0)
    assert "://" in location or traces(location, "zq-private-words") == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_leaves_a_session_whole_or_gone_and_its_keys_spent(tmp_path, fault):
    known = {}

    def prepare(root):
        with counterfoil.open(root / "store") as store:
            session = store.session("gone")
            known.update(handle=converse(session), view=session.view())
            session.call("pay", lambda: "zq-receipt", key="k")

    def workload(root, note):
        counterfoil.open(root / "store").delete("gone")
        note("deleted")

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            store.gc()
            if names(store):
                assert not crash.notes
                assert store.session("gone").view() == known["view"]
                assert store.artifacts.read(known["handle"]).decode() == noise(0)
            else:
                assert contents(store)["bodies"] == 0
            is_gone = not names(store)
            assert store.session("next").call("pay", never, key="k").replayed
        assert not is_gone or b"zq-receipt" not in (crash.location / "counterfoil.db").read_bytes()


def test_the_command_reports_the_count_and_wants_a_unit(store, location):
    converse(store.session("a"))
    assert "needs a unit" in cli("delete", "--older-than", "30", store=location, status=2).err
    assert cli("delete", "--older-than", "0", "--dry-run", "--json", store=location).json["sessions"] == ["a"]
    assert cli("delete", "a", store=location).out == "Deleted 1 session and 1 artifact.\n"
    assert "not_found" in cli("delete", "a", store=location, status=1).err


def test_copies_made_beside_a_delete_are_whole_or_refused(store, location, tmp_path):
    """Each rival shares the doomed session's artifact or key, and races its removal."""
    for turn in range(6):
        doomed = store.session(f"doomed {turn}")
        doomed.call("fetch", partial(noise, turn), key=f"k{turn}")
        doomed.snapshot(tmp_path / "snapshot")
        with ThreadPoolExecutor(5) as pool:
            rivals = [
                pool.submit(doomed.fork, f"fork {turn}"),
                pool.submit(store.restore, tmp_path / "snapshot", name=f"restored {turn}"),
                pool.submit(store.session(f"asker {turn}").call, "fetch", never, key=f"k{turn}"),
                pool.submit(store.gc),
                pool.submit(store.delete, doomed.name, wipe=False),
            ]
        assert getattr(rivals[0].exception(), "code", None) in (None, "session_deleted")
        assert [rival.exception() for rival in rivals[1:]] == [None] * 4
        for name in names(store):
            for handle in HANDLE.findall(repr(list(store.session(name).events()))):
                assert store.artifacts.read(handle)
    assert store.check().problems == []
