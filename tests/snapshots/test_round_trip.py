import os
import shutil
import stat

import pytest

import counterfoil
from tests.support import logs
from tests.support.chat import asks, says, user
from tests.support.cli import cli
from tests.support.crashes import FAULTS, crashes
from tests.support.snapshots import frames_of, restored, taken
from tests.support.upkeep import code_of, contents, converse, names, never, noise


@pytest.mark.sqlite
@pytest.mark.postgresql
@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic"])
def test_a_restored_session_has_the_same_view_history_and_handles(store, other, format):
    results = [noise(0), noise(0), "", "left\x00right \ud83d", *(noise(n, 4000) for n in range(1, 7))]
    session = other.session("run", format=format, policy=counterfoil.Policy(prune_over_tokens=100))
    session.add(*logs.conversation(format, results), key="all")
    big = session.call("dump", lambda: bytes(range(256)) * 9000 + bytes(3_000_000), key="k")
    view = session.view()

    back = restored(store, taken(session))

    assert (back.name, back.format, back.policy, back.tools()) == (
        "run",
        format,
        session.policy,
        session.tools(),
    )
    assert back.view() == view
    assert list(back.history(whole=True)) == list(session.history(whole=True))
    assert store.artifacts.info(big.handle) == other.artifacts.info(big.handle)
    assert back.call("dump", never, key="k").value == big.value
    assert not back.add(user("again"), key="all")
    assert store.check().problems == []
    assert store.gc().bodies == 0


def test_a_snapshot_holds_what_its_text_quotes_and_nothing_else(store, session, other):
    quoted, foreign = store.artifacts.put("quoted").handle, converse(store.session("neighbour"))
    store.conversations.write("doc:a", "1", '"zq-private"')
    session.add(user(f"See {quoted} and cf_doesnotexist00."))
    data = taken(session)
    assert "zq-private" not in repr(frames_of(data))
    restored(other, data)
    other.gc()
    assert other.artifacts.read(quoted) == b"quoted"
    assert code_of(other.artifacts.read, foreign) == "not_found"


def test_quoting_gains_nothing_for_a_session_held_to_its_own_handles(store, other):
    session = store.session("held", policy=counterfoil.Policy(own_handles_only=True))
    session.add(user(handle := store.artifacts.put("not yours").handle))
    restored(other, taken(session))
    assert code_of(other.artifacts.read, handle) == "not_found"


def test_a_deleted_artifact_stays_deleted(store, session, other):
    store.artifacts.delete(handle := converse(session))
    view = session.view()
    assert restored(other, taken(session)).view() == view
    assert code_of(other.artifacts.read, handle) == "deleted"
    assert other.check().problems == []


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_a_deleted_session_comes_back_whole_in_its_own_store(store, session):
    handle = converse(session)
    session.add(asks(("a", "pay", {})))
    session.call("pay", lambda: "receipt", id="a", key="k")
    data = taken(session)
    session.add(says("Paid."))
    assert code_of(restored, store, data) == "name_taken"
    restored(store, data, name="twin")
    assert contents(store)["bodies"] == 1
    store.delete("test", "twin")
    assert restored(store, data).call("pay", never, key="k").value == "receipt"
    assert store.artifacts.read(handle).decode() == noise(0)


def test_tenants_that_hold_one_handle_do_not_share_its_fate(store, session, location):
    handle = converse(session)
    with counterfoil.open(location, tenant="second") as second:
        restored(second, taken(session))
        store.delete("test")
        assert code_of(store.artifacts.read, handle) == "deleted"
        assert second.artifacts.read(handle).decode() == noise(0)


def test_a_call_that_was_running_is_unknown_elsewhere_and_still_running_at_home(store, session, other):
    session.add(asks(("a", "send", {})))
    with session.begin("send", {}, id="a") as attempt:
        data = taken(session)
        twin = restored(store, data, name="twin")
        assert twin.begin("send", {}, id="a", wait=False) is None
        attempt.complete("sent")
    assert restored(other, data).call("send", never, {}, id="a").status == "unknown"
    assert twin.call("send", never, {}, id="a").value == "sent"


def test_a_call_replayed_from_another_session_travels_with_the_snapshot(store, session, other):
    store.session("first").call("pay", lambda: noise(1), key="k")
    session.call("pay", never, key="k")
    assert restored(other, taken(session)).call("pay", never, key="k").value == noise(1)
    assert other.check().problems == []


def read_all(session, repo):
    workspace = session.workspace({"/repo": repo})
    for name in "abc":
        workspace.read(f"/repo/{name}.txt")
    return workspace


def test_all_drift_is_reported_at_first_use_and_again_until_it_is_accepted(session, other, repo, tmp_path):
    read_all(session, repo)
    moved = shutil.copytree(repo, tmp_path / "moved")
    (moved / "a.txt").write_text("a=2\n")
    (moved / "b.txt").write_text("b=2\n")
    (moved / "c.txt").unlink()

    back = restored(other, taken(session), mounts={"/repo": moved})

    for use in (back.view, back.view, other.session("test").view):
        with pytest.raises(counterfoil.DriftError) as error:
            use()
        assert [change.kind for change in error.value.changes] == ["modified", "modified", "deleted"]
    back.accept_drift()
    assert back.view() == []
    assert sorted(file.name for file in moved.iterdir()) == ["a.txt", "b.txt"]


def test_fingerprints_survive_a_snapshot_of_a_restored_session(store, session, other, repo):
    read_all(session, repo)
    first = taken(session)
    with pytest.warns(UserWarning, match="/repo"):
        second = taken(restored(other, first))
    fingerprints = [frames_of(data)[0][1]["workspace"]["fingerprints"] for data in (first, second)]
    assert fingerprints[0] == fingerprints[1]
    (repo / "b.txt").write_text("b=2\n")
    assert [c.path for c in restored(store, second, name="third", mounts={"/repo": repo}).drift()] == [
        "/repo/b.txt"
    ]


def test_no_location_in_the_file_is_used(session, other, repo):
    read_all(session, repo).edit([{"path": "/repo/a.txt", "old": "1", "new": "2"}])
    (repo / "b.txt").unlink()
    with pytest.warns(UserWarning, match="unchecked"):
        back = restored(other, taken(session))
    assert back.drift() == []
    assert code_of(back.workspace) == code_of(other.session("test").workspace) == "bad_mount"


def test_bad_mounts_or_a_bad_policy_restore_nothing(session, other, tmp_path):
    assert code_of(restored, other, taken(session), mounts={"/repo": tmp_path / "missing"}) == "bad_mount"
    assert code_of(restored, other, taken(session), on_drift="maybe") == "bad_policy"
    assert names(other) == []


def test_a_snapshot_is_private_under_any_umask(session, tmp_path):
    before = os.umask(0)
    try:
        report = session.snapshot(tmp_path / "snapshot")
    finally:
        os.umask(before)
    found = (tmp_path / "snapshot").stat()
    assert (stat.S_IMODE(found.st_mode), found.st_size) == (0o600, report.size)


def test_a_scrub_during_a_snapshot_stops_it(store, session):
    session.add(user("The key is zq-secret-value."))

    class Scrubbing:
        def write(self, _): ...

        def writelines(self, pieces):
            for number, _ in enumerate(pieces):
                if number == 3:
                    store.scrub("zq-secret-value")

    assert code_of(session.snapshot, Scrubbing()) == "conflict"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_while_a_snapshot_overwrites_an_older_one_leaves_one_whole(tmp_path, other, fault):
    def prepare(root):
        with counterfoil.open(root / "store") as store:
            store.session("run").snapshot(root / "snapshot")
            converse(store.session("run"))

    def workload(root, note):
        counterfoil.open(root / "store").session("run").snapshot(root / "snapshot")
        note("taken")

    for number, crash in enumerate(crashes(tmp_path, workload, prepare=prepare, fault=fault)):
        view = other.restore(crash.root / "snapshot", name=str(number)).view()
        assert len(view) in ((6,) if crash.notes else (0, 6))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_restore_leaves_the_whole_session_or_nothing(tmp_path, other, fault):
    handle = converse(session := other.session("run"))
    session.call("pay", lambda: "paid", key="k")
    data = taken(session)

    def workload(root, note):
        restored(counterfoil.open(root / "store"), data)
        note("restored")

    for crash in crashes(
        tmp_path, workload, prepare=lambda root: counterfoil.open(root / "store").close(), fault=fault
    ):
        with counterfoil.open(crash.location) as store:
            if not names(store):
                assert (crash.notes, store.calls(), code_of(store.artifacts.read, handle)) == (
                    [],
                    [],
                    "not_found",
                )
                store.gc()
                assert not any(contents(store).values())
                restored(store, data)
            assert store.session("run").view() == session.view()
            assert store.artifacts.read(handle).decode() == noise(0)


def test_the_commands_move_a_session_through_a_file_or_a_pipe(session, location, other, repo, tmp_path):
    converse(session)
    read_all(session, repo)
    assert (
        cli("snapshot", "test", tmp_path / "file", "--json", store=location).json["position"]
        == session.position
    )
    ran = cli("restore", tmp_path / "file", "--mount", f"/repo={repo}", "--json", store=other.location)
    assert (ran.json["session"], ran.json["warnings"]) == ("test", [])
    session.child("reviewer")
    piped = cli("snapshot", "test", "-", store=location).stdout
    assert (
        "/repo are unchecked" in cli("restore", "-", "--session", "b", stdin=piped, store=other.location).err
    )
    assert (
        "bad_snapshot"
        in cli("restore", "-", "--session", "c", stdin=piped[:-1], store=other.location, status=1).err
    )
    assert names(other) == ["b", "b/reviewer", "test"]
