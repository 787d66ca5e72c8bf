"""`--watch`: what a server's tool does to a directory can be undone."""

import shutil

import pytest

from tests.support.cli import cli
from tests.support.files import fill
from tests.support.mcp import eventually

FILES = {"a.txt": "one\n", "src/b.py": "two\n"}


def contents(root):
    return {str(file.relative_to(root)): file.read_text() for file in root.rglob("*") if file.is_file()}


def test_a_watched_tools_changes_are_undone_and_another_tools_are_not(gateway, location, tmp_path):
    root = fill(tmp_path / "a=b", FILES)
    wrap = gateway("--session", "run", "--watch", f"se*={root}")
    request = wrap.start("send")
    shutil.rmtree(root / "src")
    (root / "a.txt").write_text("changed\n")
    (root / "new.txt").write_text("new\n")
    wrap.finish(request)
    request = wrap.start("put")
    (root / "kept.txt").write_text("kept\n")
    wrap.finish(request)
    cli("undo", "run", "--last", store=location)
    assert contents(root) == FILES | {"kept.txt": "kept\n"}


def test_the_changes_of_a_call_that_was_cut_off_are_undone_only_by_force(gateway, location, tmp_path, store):
    root = fill(tmp_path / "root", FILES)
    wrap = gateway("--session", "run", "--watch", f"send={root}")
    wrap.start("send")
    (root / "a.txt").unlink()
    wrap.client.kill()
    eventually(lambda: store.calls(status="unknown"))
    cli("undo", "run", "--last", store=location, status=1)
    cli("undo", "run", "--last", "--force", store=location)
    assert contents(root) == FILES


@pytest.mark.parametrize("value", ["send", "=.", "send=no/such/directory"])
def test_a_bad_watch_is_wrong_usage(location, value):
    cli("wrap", "--watch", value, "--", "cat", store=location, status=2)
