"""Directories of files for tests, and `serve` on them."""

import os
from pathlib import Path

import pytest

from counterfoil import CounterfoilError
from tests.support.cli import COUNTERFOIL
from tests.support.mcp import LineClient


def fill(root, files):
    """Write a dict of relative paths and contents, as a person would."""
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def tree(root):
    """All under a directory: bytes for a file, text for a link's target, None for an empty directory."""
    found = {}
    for path in Path(root).rglob("*"):
        name = path.relative_to(root).as_posix()
        if path.is_symlink():
            found[name] = str(path.readlink())
        elif path.is_file():
            found[name] = path.read_bytes()
        elif not any(path.iterdir()):
            found[name] = None
    return found


def rewrite_keeping_times(path, data):
    times = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def change(path, old, new, **more):
    return {"path": path, "old": old, "new": new, **more}


def edit(workspace, *changes, **more):
    """As a model would, so that a refusal is a reply."""
    return workspace.call("edit_files", {"edits": list(changes), **more})


def refusal(operation, *arguments, **options):
    """The code with which a method refuses."""
    with pytest.raises(CounterfoilError) as caught:
        operation(*arguments, **options)
    return caught.value.code


def kinds(changes):
    return {change.path: change.kind for change in changes}


def serve(location, log, *flags):
    """A client of a new `counterfoil serve`, past the handshake."""
    return greeted(LineClient([*COUNTERFOIL, "serve", "--store", location, *flags], log))


def greeted(client):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    client.result(client.request("initialize", **hello))
    client.notify("notifications/initialized")
    return client
