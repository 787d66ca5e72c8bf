"""What each released format wrote still opens, whole."""

import json
import lzma

import pytest

import counterfoil
from counterfoil.db.migrations import FORMAT_VERSION
from tests.release.fixtures import FORMATS, ODD, RECORD, contents_of, reading_of
from tests.support.chat import user


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format-{}".format)
def fixtures(request):
    return FORMATS / str(request.param)


@pytest.fixture
def expected(fixtures):
    return json.loads((fixtures / "contents.json").read_text())


def test_a_released_store_reads_the_same_and_still_guards_its_calls(fixtures, expected, tmp_path):
    (tmp_path / "counterfoil.db").write_bytes(lzma.decompress((fixtures / "counterfoil.db.xz").read_bytes()))
    with counterfoil.open(tmp_path) as store:
        assert contents_of(store) == expected
        assert store.conversations.read("doc:a", "1") == RECORD

        session = store.session("calls")
        assert session.call("pay", pytest.fail, key="paid").value == ODD
        assert session.call("pay", pytest.fail, key="of a deleted session").replayed
        assert session.call("post", pytest.fail).status == "unknown"
        assert not session.add(user("Again."), key="task")
        assert store.check().problems == []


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
