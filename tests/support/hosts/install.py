"""The tests' own copies of the hosts, beside their other programs.

They are the versions in package.json or, with COUNTERFOIL_TEST_HOSTS=newest, the newest.
"""

import hashlib
import json
import os
import shutil
from pathlib import Path

from tests.support import programs

_PINNED = json.loads(Path(__file__).with_name("package.json").read_text())
NEWEST = os.environ.get("COUNTERFOIL_TEST_HOSTS") == "newest"


def packages(*, again=False):
    """The node_modules that holds the hosts, installed first if need be."""
    versions = _PINNED["dependencies"]
    name = "newest" if NEWEST else hashlib.sha256(json.dumps(versions).encode()).hexdigest()[:12]
    folder = programs.HOME.absolute() / "hosts" / name
    complete = folder / "installed"
    if again or not complete.exists():
        programs.find("npm")  # which takes the same lock
        with programs.installing():
            if again or not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                wanted = dict.fromkeys(versions, "latest") if NEWEST else versions
                (folder / "package.json").write_text(json.dumps({**_PINNED, "dependencies": wanted}))
                programs.install_from_npm(folder)
                complete.touch()
    return folder / "node_modules"


def versions():
    return {
        name: json.loads((packages() / name / "package.json").read_text())["version"]
        for name in _PINNED["dependencies"]
    }
