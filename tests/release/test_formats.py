"""What each released format wrote still opens, whole."""

import json

import pytest

import counterfoil
from counterfoil.db.migrations import FORMAT_VERSION
from tests.release.fixtures import FORMATS, ODD, RECORD, contents_of, reading_of, unpack
from tests.support.chat import user


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format-{}".format)
def fixtures(request):
    return FORMATS / str(request.param)


@pytest.fixture
def expected(fixtures):
    return json.loads((fixtures / "contents.json").read_text())


def test_a_released_store_reads_the_same_and_still_guards_its_calls(fixtures, expected, tmp_path):
    unpack(fixtures, tmp_path)
    with counterfoil.open(tmp_path) as store:
        assert contents_of(store) == expected
        assert store.conversations.read("doc:a", "1") == RECORD

        session = store.session("calls")
        assert session.call("pay", pytest.fail, key="paid").value == ODD
        assert session.call("pay", pytest.fail, key="of a deleted session").replayed
        assert session.call("post", pytest.fail).status == "unknown"
        assert not session.add(user("Again."), key="task")
        assert store.check().problems == []


def test_a_fixture_is_too_small_to_hold_files_of_the_machine_that_made_it(fixtures, tmp_path):
    unpack(fixtures, tmp_path)
    assert (tmp_path / "counterfoil.db").stat().st_size < 1_000_000


def test_a_store_of_format_2_keeps_its_approvals_receipts_search_and_usage(tmp_path):
    unpack(FORMATS / "2", tmp_path)
    with counterfoil.open(tmp_path) as store:
        [waiting] = store.calls(status="awaiting_approval", labels={"user": "42"})
        assert store.approve(waiting.key).arguments == {"order": 2}
        [hosted] = [info for info in store.sessions(labels={"host": "claude-code"}) if info.name != "s-1"]
        [receipt] = (session := store.session(hosted.name)).receipts()
        assert len(session.diffs(receipt.id)) == 1
        assert [hit.session for hit in store.search("café")] == ["s-1"]
        assert store.usage(session="s-1").total.cache_read_tokens == 1_800


def test_a_released_snapshot_restores_with_its_view_fingerprints_and_receipts(
    fixtures, expected, store, tmp_path
):
    repo = tmp_path / "repo"
    repo.mkdir()
    (repo / "a.txt").write_text("two\n")
    session = store.restore(fixtures / "files.snapshot", mounts={"/repo": repo})
    assert reading_of(session) == expected["sessions"]["files"]
    assert reading_of(session.child("helper")) == expected["sessions"]["files/helper"]
    assert [(change.path, change.kind) for change in session.drift()] == [("/repo/b.txt", "deleted")]
    assert store.check().problems == []
