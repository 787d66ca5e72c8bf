import pytest

import counterfoil
from tests.support.chat import asks, results_in, says, user
from tests.support.cli import cli
from tests.support.crashes import FAULTS, crashes
from tests.support.upkeep import code_of, contents, converse, cut_off, names, never, noise


def test_a_fork_at_any_event_shows_the_view_as_it_stood_there(store, session):
    converse(session)
    for at in range(1, session.position + 1):
        assert session.fork(str(at), at=at).view(commit=False) == session.view(at=at)
    assert (contents(store)["artifacts"], contents(store)["bodies"]) == (1, 1)
    assert store.check().problems == []


def test_each_goes_its_own_way_and_the_fork_outlives_its_parent(store, session):
    handle = converse(session)
    session.call("pay", lambda: "paid", id="p", key="k")
    fork, shared = session.fork("fork"), session.view()
    session.add(user("Left."))
    fork.add(user("Right."))
    assert session.view() == [*shared, user("Left.")]

    assert store.delete("test").artifacts == 0
    store.gc()

    assert store.session("fork").view() == [*shared, user("Right.")]
    assert store.artifacts.read(handle).decode() == noise(0)
    assert fork.call("pay", never, id="p").value == fork.call("pay", never, key="k").value == "paid"
    assert store.delete("fork").artifacts == 1
    assert store.session("next").call("pay", never, key="k").replayed


def test_a_fork_keeps_a_result_that_only_its_deleted_parent_had_delivered(store, session):
    session.add(asks(("a", "pay", {})))
    session.call("pay", lambda: "paid", id="a", key="k")
    fork = session.fork("fork")
    session.add(says("Paid."))
    assert store.delete("test").remembered == 0
    assert fork.call("pay", never, key="k").value == "paid"


def test_effects_before_the_fork_stay_done_and_later_ones_are_the_forks_to_make(session):
    session.add(asks(("a", "first", {}), ("b", "second", {})))
    session.call("first", lambda: "one", id="a")
    at = session.position
    session.call("second", lambda: "parent's", id="b")
    fork = session.fork("fork", at=at)
    fork.run_pending({"first": never, "second": lambda: "fork's"})
    assert results_in(fork.view()) == ["one", "fork's"]


@pytest.mark.parametrize("parent_is_deleted", [False, True])
def test_a_call_under_way_at_the_fork_runs_once(store, session, parent_is_deleted):
    session.add(asks(("a", "send", {})))
    with session.begin("send", id="a") as attempt:
        fork = session.fork("fork")
        assert fork.begin("send", id="a", wait=False) is None
        attempt.complete("sent")
    if parent_is_deleted:
        store.delete("test")
    assert [(result.status, result.replayed) for result in fork.run_pending({"send": never})] == [
        ("completed", True)
    ]


def test_an_unknown_call_is_held_in_both_and_settled_for_both(session):
    key = session.call("send", cut_off).key
    fork = session.fork("fork")
    assert fork.call("send", never).code == "held_back"
    fork.resolve(key, happened=True, result="sent")
    assert session.call("send", never, id=key).value == "sent"


def test_messages_keep_their_key(session):
    session.add(user("Task."), key="task")
    assert not session.fork("fork", at=2).add(user("Task."), key="task")


def test_a_fork_inside_an_edit_never_rolls_back_what_the_parent_committed(session, tmp_path):
    (tmp_path / "repo").mkdir()
    session.workspace({"/repo": tmp_path / "repo"}).write("/repo/a.txt", "written")
    fork = session.fork("fork", at=next(session.events(kinds=["edit_intent"])).position)
    assert fork.workspace().read("/repo/a.txt") == b"written"
    assert fork.receipts() == []


def test_a_taken_name_or_a_position_out_of_range_is_refused(store, session):
    assert code_of(session.fork, "test") == "name_taken"
    assert {code_of(session.fork, "fork", at=at) for at in (0, 2, -1, "1", True)} == {"out_of_range"}
    assert contents(store)["sessions"] == 1


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_leaves_the_whole_fork_or_none(tmp_path, fault):
    def prepare(root):
        with counterfoil.open(root / "store") as store:
            converse(store.session("parent"))

    def workload(root, note):
        counterfoil.open(root / "store").session("parent").fork("fork")
        note("forked")

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            store.gc()
            assert "fork" in names(store) or not crash.notes
            assert contents(store)["sessions"] == len(names(store))
            for name in names(store):
                assert store.session(name).history(whole=True)[2].message["content"] == noise(0)


def test_the_command_says_where_it_forked(session, location):
    converse(session)
    assert cli("fork", "test", "b", "--at", "2", "--json", store=location).json == {
        "session": "b",
        "parent": "test",
        "at": 2,
    }
