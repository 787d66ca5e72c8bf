"""One file under several names, and several files under what looks like one."""

import errno
import fcntl
import http.server
import os
import posix
import subprocess
import sys
import threading

import pytest

import counterfoil
from tests.support import programs
from tests.support.files import change, edit, fill, refusal, tree
from tests.support.watching import run, watching


@pytest.fixture
def mount():
    """Run a command that mounts something on its last argument, for as long as the test lasts."""
    mounted = []

    def run(*command):
        ran = subprocess.run(command, capture_output=True, text=True)
        if ran.returncode:
            pytest.skip(f"This machine lets nothing be mounted: {ran.stderr.strip()}")
        mounted.append(command[-1])

    yield run
    for place in reversed(mounted):
        subprocess.run(["umount", "--lazy", place], check=True)


@pytest.fixture
def caseless(mount, tmp_path, root):
    """A real volume that ignores case, as a Mac's does."""
    with (image := tmp_path / "image").open("wb") as file:
        file.truncate(8 << 20)
    subprocess.run([programs.find("mkntfs"), "--force", "--quick", image], capture_output=True, check=True)
    mount(programs.find("lowntfs-3g"), "-o", "ignore_case", image, root)
    return root


@pytest.mark.parametrize("spelled", [".git", ".Git"])
def test_a_read_only_mount_holds_under_every_case(session, caseless, spelled):
    fill(caseless, {".git/hooks/sample": "1"})
    guard = counterfoil.Mount(caseless / spelled, read_only=True)
    workspace = session.workspace({"/repo": caseless, "/repo/.git": guard})
    workspace.write("own", "x")
    for path in (".GIT/hooks/x", ".Git/HOOKS/new/x", caseless / ".gIt/hooks/x", "a/../.GIT/x"):
        assert refusal(workspace.write, path, "x") == "read_only"
        assert refusal(workspace.move, "own", path) == "read_only"
    workspace.read(".GIT/hooks/SAMPLE")
    assert refusal(workspace.delete, ".GIT/hooks/SAMPLE") == "read_only"
    assert refusal(workspace.move, ".GIT", "free") == "read_only"
    assert tree(caseless) == {".git/hooks/sample": b"1", "own": b"x"}


def test_two_spellings_of_one_file_are_one_file(session, caseless):
    workspace = session.workspace({"/repo": fill(caseless, {"src/é.txt": "a b"})})
    workspace.read("SRC/É.TXT")
    workspace.edit([change("src/é.txt", "a", "1"), change("Src/É.txt", "b", "2")])
    assert tree(caseless) == {"src/é.txt": b"1 2"}
    assert [file.path for file in session.receipts()[0].files] == ["/repo/src/é.txt"]
    assert session.drift() == []


@pytest.fixture
def keeping_case(mount, tmp_path, root):
    """A real volume that ignores case and lists names as they were given. Its times are coarse, too."""
    programs.find("mount.exfat-fuse")
    with (image := tmp_path / "image").open("wb") as file:
        file.truncate(8 << 20)
    subprocess.run([programs.find("mkfs.exfat"), image], capture_output=True, check=True)
    mount("mount", "-t", "exfat-fuse", "-o", "loop", image, root)
    return root


def test_a_command_that_changes_only_the_case_of_names_is_undone(store, keeping_case):
    start = tree(root := fill(keeping_case, {"Readme": "1", "Src/a": "2", "gone": "3"}))
    run(agent := watching(store, root), "mv Readme t; mv t README; mv Src t; mv t src; echo 4 > src/a")
    agent.undo()
    assert tree(root) == start
    run(agent, "rm gone")
    fill(root, {"GONE": "a person's"})
    assert refusal(agent.undo) == "changed_after_edit"


def test_where_case_counts_two_names_are_two_files(workspace, given, root):
    given({"makefile": "a"})
    if not (root / "MAKEFILE").exists():
        workspace.write("MAKEFILE", "b")
        workspace.edit([change("MAKEFILE", "b", "c")])
        assert tree(root) == {"makefile": b"a", "MAKEFILE": b"c"}


def test_a_read_only_mount_holds_under_a_bind_mounts_name(session, root, mount):
    fill(root, {"guarded/f": "1", "alias/hidden": ""})
    mount("mount", "--bind", root / "guarded", root / "alias")
    workspace = session.workspace({"/repo": root, "/g": counterfoil.Mount(root / "guarded", read_only=True)})
    assert refusal(workspace.write, "alias/new", "x") == "read_only"


def test_a_bind_mounted_file_is_named_as_one_and_nothing_changes(workspace, given, root, tmp_path, mount):
    fill(root, {"hosts": ""})
    mount("mount", "--bind", fill(tmp_path / "elsewhere", {"hosts": "1"}) / "hosts", root / "hosts")
    given({"a": "1"})
    workspace.read("hosts")
    reply = edit(workspace, change("a", "1", "2"), change("hosts", "1", "2"))
    assert (reply.code, reply.retryable) == ("mount_point", False) and "hosts is a bind mount" in reply.text
    assert refusal(workspace.delete, "hosts") == refusal(workspace.move, "hosts", "b") == "mount_point"
    assert tree(root) == {"a": b"1", "hosts": b"1"}


@pytest.mark.parametrize(
    ("real", "typed"),
    [
        ("Shot 9.01\u202fAM.txt", "Shot 9.01 AM.txt"),
        ("re\u0301sume\u0301.md", "r\xe9sum\xe9.md"),
        ("caf\xe9/menu", "cafe\u0301/menu"),
        ("Ann’s\xa0notes/a\u200b", "Ann's notes/a\u200b"),
    ],
)
def test_a_name_that_looks_like_another_is_told_of_it_and_makes_no_twin(workspace, given, root, real, typed):
    given({real: "x", "other": "y"})
    if (root / typed).exists():
        pytest.skip("This volume takes both spellings for one.")
    for tool, arguments in (
        ("read_file", {"path": typed}),
        ("write_file", {"path": typed, "content": "z"}),
        ("edit_files", {"edits": [change(typed, "x", "z")]}),
        ("delete_file", {"path": typed}),
        ("move_file", {"source": "other", "destination": typed}),
    ):
        reply = workspace.call(tool, arguments)
        assert reply.code == "look_alike" and ascii(real) in reply.text
        assert reply.next_action["arguments"] == {"path": real}
    assert tree(root) == {real: b"x", "other": b"y"}
    workspace.move(real.split("/")[0], typed.split("/")[0])  # which is how it is mended
    assert tree(root) == {typed: b"x", "other": b"y"}


def test_a_mac_volume_without_a_full_sync_takes_an_edit_and_attributes_are_copied(
    workspace, given, root, monkeypatch
):
    """Simulated: the two calls that only macOS has are stood in for."""
    given({"f": "1"})
    real, copied = fcntl.fcntl, []

    def control(descriptor, command, *more):
        if command == fcntl.F_FULLFSYNC:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        return real(descriptor, command, *more)

    def copy(source, target, flags):
        copied.append((os.fstat(source).st_ino, os.fstat(target).st_ino, flags))

    old = (root / "f").stat().st_ino
    with monkeypatch.context() as mac:
        mac.setattr(sys, "platform", "darwin")
        mac.setattr(fcntl, "fcntl", control)
        mac.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        for name, value in {"_fcopyfile": copy, "_COPYFILE_ACL": 1, "_COPYFILE_XATTR": 4}.items():
            mac.setattr(posix, name, value, raising=False)
        workspace.edit([change("f", "1", "2")])
    assert (tree(root), copied) == ({"f": b"2"}, [(old, (root / "f").stat().st_ino, 5)])


def test_a_key_with_an_empty_name_in_it_hides_no_other(session):
    """SeaweedFS tidies such keys away, so a few lines stand in for the listing of Amazon's S3."""
    from urllib.parse import parse_qs, urlsplit

    keys = ["top.txt", "p/x.txt", "p//y.txt", "p/q/z.txt", "r/../w.txt", "r/v.txt"]

    class Bucket(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start = parse_qs(urlsplit(self.path).query).get("prefix", [""])[0]
            below = {key[len(start) :].partition("/")[:2] for key in keys if key.startswith(start)}
            file = "<Contents><Key>{}</Key><Size>1</Size>"
            file += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            folder = "<CommonPrefixes><Prefix>{}/</Prefix></CommonPrefixes>"
            rows = "".join((folder if slash else file).format(start + name) for name, slash in sorted(below))
            body = f"<ListBucketResult>{rows}</ListBucketResult>".encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}
        options |= {"endpoint": f"http://127.0.0.1:{server.server_port}"}
        bucket = counterfoil.Mount("s3://bucket", options=options | {"client_options": {"allow_http": True}})
        try:
            listed = session.workspace({"/data": bucket}).list()
        finally:
            server.shutdown()
    assert listed == ["p/q/z.txt", "p/x.txt", "r/v.txt", "top.txt"]
