"""The programs that the tests need beside Python.

`python -m tests.support.programs [FOLDER...]` installs them, and what each folder's package.json lists.

Those from conda-forge go into one directory that every checkout on the machine shares. It is under /var/tmp,
because PostgreSQL refuses to run as root and no other user may enter root's home.
"""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

HOME = Path(os.environ.get("COUNTERFOIL_TEST_PROGRAMS", f"/var/tmp/counterfoil-programs-{os.geteuid()}"))
_PREFIX = HOME.absolute() / "conda"
_COMPLETE = HOME / "conda.installed"
NO_SKIPS = "COUNTERFOIL_TEST_NO_SKIPS"

_CONDA = ("postgresql", "redis-server", "seaweedfs", "nodejs>=22")
_DEBIAN = {  # each program's package
    "pgbouncer": "pgbouncer",
    "chromium": "chromium",
    "haproxy": "haproxy",
    "mkntfs": "ntfs-3g",
    "lowntfs-3g": "ntfs-3g",
    "mkfs.exfat": "exfatprogs",
    "mount.exfat-fuse": "exfat-fuse",
}


class Missing(Exception):
    pass


def find(name):
    """The path of a program, such as "node" or "chromium". It is installed first if need be.

    The test is skipped if only root could install the program, unless COUNTERFOIL_TEST_NO_SKIPS is set.
    """
    if name in _DEBIAN:
        if reason := _reason_to_skip(name):
            pytest.skip(reason)
        return _on_the_system(name)
    _install_from_conda_forge()
    if not (path := shutil.which(name, path=_PREFIX / "bin")):
        raise Missing(f"{name} is not in {_PREFIX / 'bin'}. Remove {HOME} to install everything again.")
    return path


def search_path():
    """A PATH on which `node` and `npm` are recent enough."""
    return os.pathsep.join([str(Path(find("node")).parent), os.environ["PATH"]])


def install():
    _install_from_conda_forge()
    for name in _DEBIAN:
        if reason := _reason_to_skip(name):
            print(f"{reason} The tests that need it will be skipped.", file=sys.stderr)


def install_from_npm(folder):
    """Install what the folder's package.json lists into its node_modules, and run none of their scripts."""
    print(f"Installing the packages of {folder}/package.json", file=sys.stderr)
    options = ["--no-package-lock", "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    _run(find("npm"), "install", *options, cwd=folder, PATH=search_path())


@contextmanager
def locked(path):
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def installing():
    HOME.mkdir(0o755, parents=True, exist_ok=True)
    if HOME.stat().st_uid != os.geteuid():
        raise Missing(
            f"{HOME} belongs to another user. Set COUNTERFOIL_TEST_PROGRAMS to a directory of yours."
        )
    return locked(HOME / "lock")


def _has_conda_programs():
    return _COMPLETE.exists() and _COMPLETE.read_text().split() == list(_CONDA)


def _install_from_conda_forge():
    if _has_conda_programs():
        return
    with installing():
        if _has_conda_programs():  # another process held the lock
            return
        print(f"Installing {', '.join(_CONDA)} into {_PREFIX}", file=sys.stderr)
        _COMPLETE.unlink(missing_ok=True)
        shutil.rmtree(_PREFIX, ignore_errors=True)
        _run(sys.executable, "-P", Path(__file__).with_name("conda_forge.py"), _PREFIX, *_CONDA)
        _COMPLETE.write_text(" ".join(_CONDA))


def _on_the_system(name):
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


@functools.cache
def _reason_to_skip(name):
    try:
        _install_from_debian(name)
    except Missing as missing:
        if os.environ.get(NO_SKIPS):
            raise
        return str(missing)
    return None


def _install_from_debian(name):
    if _on_the_system(name):
        return
    if os.geteuid() == 0 and shutil.which("apt-get"):
        with installing():
            print(f"Installing {name} with apt-get", file=sys.stderr)
            _run("apt-get", "update")
            options = ["--yes", "--no-install-recommends"]
            _run("apt-get", "install", *options, _DEBIAN[name], DEBIAN_FRONTEND="noninteractive")
    if not _on_the_system(name):
        how = f"sudo apt-get install {_DEBIAN[name]}"
        raise Missing(f"{name} is not on PATH. Install it, for example with `{how}`.")


def _run(*command, cwd=None, **variables):
    environment = {**os.environ, **variables}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, umask=0o022)
    if done.returncode:
        raise Missing(f"`{' '.join(map(str, command))}` failed:\n{(done.stdout + done.stderr)[-2000:]}")


if __name__ == "__main__":
    try:
        install()
        for folder in sys.argv[1:]:
            install_from_npm(folder)
    except Missing as missing:
        sys.exit(str(missing))
