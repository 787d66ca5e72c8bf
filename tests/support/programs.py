"""The programs that the tests need beside Python. `python -m tests.support.programs` installs them.

Those from conda-forge go into one directory that every checkout on the machine shares. It is under /var/tmp,
because PostgreSQL refuses to run as root and no other user may enter root's home.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

HOME = Path(os.environ.get("COUNTERFOIL_TEST_PROGRAMS", f"/var/tmp/counterfoil-programs-{os.geteuid()}"))
_PREFIX = HOME / "conda"
_COMPLETE = HOME / "conda.installed"

_CONDA = {"postgres": "postgresql", "redis-server": "redis-server", "weed": "seaweedfs", "node": "nodejs>=22"}
_DEBIAN = ("pgbouncer", "chromium")


class Missing(Exception):
    pass


def find(name):
    """The path of a program, such as "node" or "chromium". It is installed first if need be."""
    if not _look_up(name):
        install()
    return _look_up(name) or _give_up([name], "Put it on PATH.")


def search_path():
    """A PATH on which `node` and `npm` are recent enough."""
    return os.pathsep.join([str(Path(find("node")).parent), os.environ["PATH"]])


def install():
    HOME.mkdir(0o755, parents=True, exist_ok=True)
    if HOME.stat().st_uid != os.geteuid():
        raise Missing(
            f"{HOME} belongs to another user. Set COUNTERFOIL_TEST_PROGRAMS to a directory of yours."
        )
    with locked(HOME / "lock"):
        _install_from_conda_forge()
        _install_from_debian()


@contextmanager
def locked(path):
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _look_up(name):
    places = [os.environ["PATH"], "/usr/sbin"]
    if _has_conda_programs():
        places.insert(0, str(_PREFIX / "bin"))
    elif name not in _DEBIAN and shutil.which("micromamba"):
        return None  # the system's own may be too old
    return shutil.which(name, path=os.pathsep.join(places))


def _has_conda_programs():
    return _COMPLETE.exists() and _COMPLETE.read_text().split() == list(_CONDA.values())


def _install_from_conda_forge():
    if not (missing := [name for name in _CONDA if not _look_up(name)]):
        return
    if not shutil.which("micromamba"):
        _give_up(
            missing, "Install micromamba, which then fetches them from conda-forge, or put them on PATH."
        )
    print(f"Installing {', '.join(_CONDA.values())} into {_PREFIX}", file=sys.stderr)
    shutil.rmtree(_PREFIX, ignore_errors=True)
    channel = ["--channel", "conda-forge", "--override-channels"]
    _run("micromamba", "create", "--yes", "--prefix", _PREFIX, *channel, *_CONDA.values())
    _COMPLETE.write_text(" ".join(_CONDA.values()))


def _install_from_debian():
    if not (missing := [name for name in _DEBIAN if not _look_up(name)]):
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        _give_up(missing, f"Install them, for example with `sudo apt-get install {' '.join(missing)}`.")
    print(f"Installing {', '.join(missing)} with apt-get", file=sys.stderr)
    _run("apt-get", "update")
    _run("apt-get", "install", "--yes", "--no-install-recommends", *missing)


def _run(*command):
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, umask=0o022)
    if done.returncode:
        raise Missing(f"`{' '.join(map(str, command))}` failed:\n{(done.stdout + done.stderr)[-2000:]}")


def _give_up(names, advice):
    raise Missing(f"The tests need programs that are not installed: {', '.join(names)}. {advice}")


if __name__ == "__main__":
    try:
        install()
    except Missing as missing:
        sys.exit(str(missing))
