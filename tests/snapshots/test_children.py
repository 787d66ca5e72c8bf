"""A sub-agent's session goes with its parent's, into a snapshot or a fork."""

import io
import time

import pytest

import counterfoil
from tests.support.chat import asks, says, user
from tests.support.crashes import FAULTS, crashes
from tests.support.snapshots import events_in, forged, frames_of, restored, taken
from tests.support.upkeep import code_of, contents, converse, cut_off, names, never, noise


def team(store):
    lead = store.session("team")
    lead.add(user("Go."))
    scout = lead.child("scout")
    scout.add(asks(("a", "pay", {}), ("b", "send", {})))
    scout.call("pay", lambda: "paid", id="a")
    scout.call("send", cut_off, id="b")
    handle = converse(scout.child("deeper"))
    lead.add(says(f"See {handle}."))
    store.session("team/alice").child("scout")
    return lead


COPIES = {
    "restore": lambda lead, store, name: restored(store, taken(lead), name=name),
    "fork": lambda lead, store, name: lead.fork(name),
}


@pytest.mark.parametrize("way", COPIES)
def test_a_copy_has_the_descendants_and_repeats_none_of_their_effects(store, other, way):
    target = other if way == "restore" else store
    scout = COPIES[way](team(store), target, "copy").child("scout")
    store.delete("team")
    assert [name for name in names(target) if "copy" in name] == ["copy", "copy/scout", "copy/scout/deeper"]
    assert scout.call("pay", never, id="a").value == "paid"
    assert scout.call("send", never, id="b").status == "unknown"
    assert scout.child("deeper").history(whole=True)[2].message["content"] == noise(0)
    assert target.check().problems == []
    assert target.delete("copy").sessions == ["copy/scout/deeper", "copy/scout", "copy"]


@pytest.mark.parametrize("way", COPIES)
def test_a_childs_name_that_is_taken_refuses_the_whole_copy(store, way):
    lead = team(store)
    store.session("copy/scout/deeper")
    before = contents(store)
    assert code_of(COPIES[way], lead, store, "copy") == "name_taken"
    assert contents(store) == before


def test_an_artifact_that_several_of_them_reach_is_written_once(store):
    report = team(store).snapshot(file := io.BytesIO())
    assert (report.children, report.artifacts) == (["team/scout", "team/scout/deeper"], 1)
    assert [type for type, _ in frames_of(file.getvalue())].count(b"B") == 1


def test_a_child_that_is_held_to_its_own_handles_gains_none(store, session, other):
    handle = store.artifacts.put("private").handle
    session.child("held").add(user(f"Read {handle}."))
    store.session("test/held", policy=counterfoil.Policy(own_handles_only=True))
    restored(other, taken(session))
    assert code_of(other.artifacts.read, handle) == "not_found"


def test_a_restored_child_is_checked_for_drift_in_its_own_mounts_alone(session, other, repo, tmp_path):
    (secrets := tmp_path / "secrets").mkdir()
    session.workspace({"/repo": repo, "/secrets": secrets})
    session.child("reader").workspace({"/repo": repo}).read("a.txt")
    data = taken(session)
    (repo / "a.txt").write_text("changed\n")
    parent = restored(other, data, mounts={"/repo": repo, "/secrets": secrets})
    assert parent.view() == []
    assert [mount.prefix for mount in parent.child("reader").mounts()] == ["/repo"]
    with pytest.raises(counterfoil.DriftError):
        parent.child("reader").view()


def test_an_earlier_fork_takes_what_the_children_had_done_before_the_parent_went_on(store, session):
    session.add(user("One."))
    session.child("early").add(user("Before."))
    at = session.position
    session.add(user("Two."))
    time.sleep(0.002)  # the store's clock counts milliseconds
    session.child("early").add(user("After."))
    session.child("late").child("deeper")
    assert session.fork("fork", at=at).child("early").view() == [user("Before.")]
    assert [name for name in names(store) if "fork" in name] == ["fork", "fork/early"]


@pytest.mark.parametrize("forgery", ["another name", "another parent", "twice"])
def test_a_snapshot_brings_no_session_but_its_own_descendants(store, other, forgery):
    frames = frames_of(taken(team(other)))
    header = [value for type, value in frames if type == b"H"][-1]
    if forgery == "another parent":
        events_in(frames, "opened")[-1]["parent"] = "payroll"
    else:
        header["name"] = "payroll" if forgery == "another name" else "team/scout"
    assert code_of(restored, store, forged(frames)) == "bad_snapshot"
    assert not any(contents(store).values())


@pytest.mark.sqlite
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_restore_leaves_the_whole_family_or_none_of_it(tmp_path, other, fault):
    other.session("team").child("scout").add(user("Go."))
    data = taken(other.session("team"))

    def workload(root, note):
        restored(counterfoil.open(root / "store"), data)
        note("restored")

    def prepare(root):
        counterfoil.open(root / "store").close()

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            store.gc()
            assert names(store) in (["team", "team/scout"], *([] if crash.notes else [[]]))
            assert contents(store)["sessions"] == len(names(store))


def test_a_session_that_would_not_move_with_the_parent_is_not_taken_for_its_child(store):
    parent = store.session("team", policy=counterfoil.Policy(prune=False))
    strangers = {"alice": store.session("team/alice"), "a/b": parent.child("a").child("b")}

    for name, stranger in strangers.items():
        with pytest.raises(counterfoil.CounterfoilError, match="not a child of 'team'") as refusal:
            parent.child(name)
        assert (refusal.value.code, stranger.position) == ("name_taken", 1)
