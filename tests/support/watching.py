"""Sessions whose shell is watched, and plain copies of a tree to judge an undo by."""

import os
import stat
import subprocess
from pathlib import Path

import counterfoil

GIT = "git -c user.name=test -c user.email=test@example.org -c core.hooksPath= -c commit.gpgSign=false"


def watching(store, root, name="test"):
    return store.session(name, policy=counterfoil.Policy(tools={"sh": {"watch": root}}))


def shell(root, command):
    subprocess.run(["sh", "-ec", command], cwd=root, check=True, capture_output=True)


def run(session, command):
    """As the agent's call."""
    root = session.policy.tools["sh"].watch
    result = session.call("sh", lambda command: shell(root, command), {"command": command})
    assert result.status == "completed", result.text
    return result


def copy_of(root):
    """Each path's type and mode, with a file's bytes or a link's target."""
    found = {}
    for directory, directories, files in os.walk(root):
        for path in (Path(directory, name) for name in directories + files):
            mode = path.lstat().st_mode
            content = str(path.readlink()) if path.is_symlink() else path.is_file() and path.read_bytes()
            found[str(path.relative_to(root))] = (stat.filemode(mode), content)
    return found


def named(receipt, root):
    return [file.path.removeprefix(f"{root}/") for file in receipt.files]
