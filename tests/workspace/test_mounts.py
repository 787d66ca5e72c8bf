import json
import os
import socket
import subprocess
import sys
import threading
import zipfile

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from obstore.store import LocalStore, MemoryStore, from_url

import counterfoil
from counterfoil import CounterfoilError, DriftError, Mount
from tests.support.crashes import in_child
from tests.support.files import change, edit, fill, kinds, refusal
from tests.support.mounts import bucket


@pytest.mark.parametrize(
    "mounts",
    [
        {},
        "dir",
        {"repo": "."},
        {"/a/../b": "."},
        {"/a": ".", "/a/": "."},
        {"/a": "/no/such"},
        {"/a": 7},
        {"/a": "no://x"},
    ],
)
def test_a_bad_mount_is_refused_and_not_remembered(session, mounts):
    assert refusal(session.workspace, mounts) == "bad_mount"
    assert session.mounts() == []


@pytest.mark.parametrize(
    "spelled",
    ["file://{}".format, lambda root: DirFileSystem(str(root), fsspec.filesystem("file")), LocalStore],
)
def test_a_local_directory_is_confined_however_it_is_named(session, root, spelled):
    (root / "up").symlink_to(fill(root.parent / "outside", {"f": ""}))
    workspace = session.workspace({"/repo": spelled(root)})
    assert (refusal(workspace.read, "up/f"), workspace.caveats) == ("outside_root", {})


def test_objects_of_obstore_and_fsspec_are_mounted_and_say_what_they_cannot_promise(session, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("d/f.txt", "zipped")
    mounts = {
        "/zip": f"zip://::{tmp_path}/a.zip",
        "/o": MemoryStore(),
        "/f": fsspec.get_mapper("memory://mapped"),
    }
    workspace = session.workspace(mounts)
    assert (workspace.list(), workspace.read("d/f.txt")) == (["d/f.txt"], b"zipped")
    assert workspace.call("write_file", {"path": "new", "content": ""}).is_error
    workspace.write("/o/f", "1")
    assert "neither atomic nor conditional" in workspace.write("/f/f", "1").data["caveats"][0]
    assert workspace.caveats.keys() == mounts.keys()


@pytest.fixture
def moved(store, tmp_path):
    """Restore a session in another store."""
    with counterfoil.open(tmp_path / "elsewhere") as other:

        def restore(session, mounts, **how):
            session.snapshot(tmp_path / "snapshot")
            return other.restore(tmp_path / "snapshot", mounts=mounts, **how)

        yield restore


def overwritten_after_a_read(session, s3, *, versioned):
    data = bucket(s3, versioned=versioned)
    data.revision = data.put("f", b"old")["version"]
    session.workspace({"/data": data.location}).read("f")
    data.put("f", b"new")
    return data


def test_a_restored_session_reads_the_revision_that_it_saw_until_a_write_conflicts(session, s3, moved):
    data = overwritten_after_a_read(session, s3, versioned=True)
    assert kinds(session.drift()) == {"/data/f": "modified"}  # an ordinary resume has no pins
    restored = moved(session, {"/data": data.location})
    workspace = restored.workspace()
    assert (restored.drift(), workspace.read("f"), workspace.read("f")) == ([], b"old", b"old")
    assert edit(workspace, change("f", "old", "mine")).code == "file_changed"
    assert workspace.read("f") == b"new"
    workspace.write("f", "mine")
    assert data.files() == {"f": b"mine"}


def test_what_a_session_wrote_is_pinned_and_outlasts_a_delete(session, s3, moved):
    data = bucket(s3, versioned=True)
    session.workspace({"/data": data.location}).write("f", "mine")
    data.remove("f")
    workspace = moved(session, {"/data": data.location}).workspace()
    assert workspace.read("f") == b"mine"
    assert (refusal(workspace.write, "f", "again"), refusal(workspace.read, "f")) == (
        "file_changed",
        "not_found",
    )


def test_an_unversioned_bucket_reports_the_drift(session, s3, moved):
    data = overwritten_after_a_read(session, s3, versioned=False)
    with pytest.raises(DriftError) as caught:
        moved(session, {"/data": data.location}).view()
    assert kinds(caught.value.changes) == {"/data/f": "modified"}


def test_a_pinned_revision_that_is_gone_is_drift(session, s3, moved):
    data = overwritten_after_a_read(session, s3, versioned=True)
    s3.request("DELETE", f"{data.location.removeprefix('s3://')}/f?versionId={data.revision}")
    restored = moved(session, {"/data": data.location}, on_drift="warn")
    assert kinds(restored.drift()) == {"/data/f": "modified"}
    assert (refusal(restored.workspace().read, "f"), restored.workspace().read("f")) == (
        "file_changed",
        b"new",
    )


def test_off_has_no_pins(session, s3, moved):
    data = overwritten_after_a_read(session, s3, versioned=True)
    assert moved(session, {"/data": data.location}, on_drift="off").workspace().read("f") == b"new"


@pytest.mark.parametrize("trouble", ["no server", "no bucket", "wrong key"])
def test_a_bucket_out_of_reach_is_an_error_and_never_unchanged_or_deleted(store, session, s3, trouble):
    url = overwritten_after_a_read(session, s3, versioned=False).location
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        broken = {
            "no server": Mount(url, options={"endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}"}),
            "no bucket": "s3://no-such-bucket/under",
            "wrong key": from_url(url, secret_access_key="made-up-wrong"),
        }
        session.workspace({"/data": broken[trouble]})
        with pytest.raises(CounterfoilError, match="/data cannot be reached") as caught:
            session.drift()
    assert caught.value.code == "unreachable"
    assert "made-up" not in json.dumps([event.data for event in session.events()], default=str)


def test_a_url_is_remembered_without_its_credentials(store, session):
    session.workspace({"/m": "memory://user:made-up@host/path?token=made-up"})
    [mount] = store.session("test").mounts()
    assert (mount.location, mount.checked) == ("memory://host/path", False)


def test_remote_checks_run_together_within_a_bound(location):
    together, lock, running = threading.Barrier(4, timeout=60), threading.Lock(), [0, 0]

    class Slow(dict):
        is_slow = False

        def get(self, name):
            if self.is_slow:
                with lock:
                    running[:] = running[0] + 1, max(running[1], running[0] + 1)
                together.wait()
                with lock:
                    running[0] -= 1
            return super().get(name)

    files = Slow({str(n): b"" for n in range(12)})
    with counterfoil.open(location, limits=counterfoil.Limits(drift_requests=4)) as store:
        session = store.session("s")
        workspace = session.workspace({"/m": files})
        for name in files:
            workspace.read(name)
        files.is_slow = True
        assert (session.drift(), running[1]) == ([], 4)


def test_an_edit_on_s3_that_is_killed_after_either_put_is_applied_once(tmp_path, s3):
    data = bucket(s3, versioned=True)
    data.put("a", b"a"), data.put("b", b"b")
    # obstore's runtime does not survive a fork, so the agent is a program of its own.
    agent = """if True:
        import os, sys, counterfoil
        from counterfoil.workspace.mounts.obstore_client import BucketClient
        replace = BucketClient.replace
        def replace_and_die(self, path, *more):
            made = replace(self, path, *more)
            return os.kill(os.getpid(), 9) if path == sys.argv[3] else made
        BucketClient.replace = replace_and_die
        workspace = counterfoil.open(sys.argv[1]).session("s").workspace({"/m": sys.argv[2]})
        workspace.read("a"), workspace.read("b")
        workspace.edit([{"path": name, "old": name, "new": name + "+"} for name in "ab"])
    """
    for last, left in (("a", {"a": b"a", "b": b"b"}), ("b", {"a": b"a+", "b": b"b+"})):
        assert (
            subprocess.run([sys.executable, "-c", agent, tmp_path / "store", data.location, last]).returncode
            == -9
        )
        with counterfoil.open(tmp_path / "store") as store:
            workspace = store.session("s").workspace()
            assert data.files() == left
            if last == "b":
                assert edit(workspace, change("a", "a", "a+"), change("b", "b", "b+")).replayed


def test_artifacts_under_a_mounted_bucket_look_as_if_they_were_not_there(location, s3):
    data = bucket(s3, versioned=False)
    with counterfoil.open(location, artifacts=f"{data.location}/artifacts") as store:
        workspace = store.session("s").workspace({"/m": data.location})
        workspace.write("own", "x")
        stored = next(name for name in data.files() if name != "own")
        assert workspace.list() == ["own"]
        assert (refusal(workspace.read, stored), refusal(workspace.delete, stored)) == (
            "not_found",
            "store_path",
        )


def test_a_forked_child_is_refused_where_it_would_hang(session, s3):
    workspace = session.workspace({"/m": bucket(s3, versioned=False).location})
    workspace.write("f", "x")
    assert in_child(lambda: os._exit(refusal(workspace.read, "f") != "not_supported")) == 0
