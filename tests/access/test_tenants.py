"""Nothing that one tenant does shows in what another is told."""

import pytest

import counterfoil
from tests.support.privacy import refused


@pytest.fixture
def other(location):
    with counterfoil.open(location, tenant="other") as opened:
        yield opened


def test_a_key_and_a_hold_stop_at_the_tenant(store, other):
    shared = {"server": "mail", "reach": "/same/directory"}
    store.session("s").call("pay", lambda: "ours", key="k")
    with store.session("s").begin("send", {"to": "a"}, **shared) as attempt:
        attempt.interrupt("it was cut off")
    assert other.session("s").call("pay", lambda amount: "theirs", {"amount": 1}, key="k").value == "theirs"
    with other.session("t").begin("send", {"to": "a"}, **shared) as free:
        assert free.result is None
        free.complete("sent")
    with store.session("t").begin("send", {"to": "a"}, **shared) as held:
        assert held.result.code == "held_back"


def test_equal_bytes_are_not_shared_so_no_report_tells_that_another_holds_them(store, other):
    ours = store.artifacts.put("the same bytes").handle
    other.artifacts.delete(other.artifacts.put("the same bytes").handle)
    assert other.gc().size == len("the same bytes")
    assert store.artifacts.read(ours) == b"the same bytes"


def test_anothers_handle_looks_as_if_it_never_existed_even_once_deleted(store, other):
    kept, deleted = (store.artifacts.put("ours").handle for _ in range(2))
    store.artifacts.delete(deleted)
    for handle in (kept, deleted):
        with refused("not_found"):
            other.session("s").recall(handle)
        assert other.artifacts.delete(handle) is False


def test_a_snapshot_does_not_carry_anothers_artifact_whose_handle_its_session_quotes(store, other, tmp_path):
    ours = store.artifacts.put("ours").handle
    session = other.session("s")
    session.add({"role": "user", "content": f"[Stored as {ours}: use recall.]"})
    session.snapshot(tmp_path / "snapshot")
    with counterfoil.open(tmp_path / "elsewhere") as elsewhere:
        elsewhere.restore(tmp_path / "snapshot")
        assert elsewhere.handles() == []


def test_file_tools_do_not_reach_a_directory_of_artifacts_under_their_root(tmp_path):
    with counterfoil.open(tmp_path / "store", artifacts=tmp_path / "bodies") as store:
        store.artifacts.put("ours")
        body = next(path for path in (tmp_path / "bodies").rglob("*") if path.is_file())
        files = store.as_agent().session("s").workspace({"/repo": tmp_path})
        assert files.list() == []
        answers = [
            files.call("read_file", {"path": f"{body.relative_to(tmp_path)}{end}"}) for end in ("", "x")
        ]
    assert [(answer.status, answer.code) for answer in answers] == [("not_found", "not_found")] * 2
