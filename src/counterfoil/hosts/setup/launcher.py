"""The one file that knows where Counterfoil is installed."""

import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from counterfoil.hosts.known import HOSTS
from counterfoil.hosts.resident import client
from counterfoil.hosts.resident.home import Home
from counterfoil.hosts.setup import settings
from counterfoil.system.files import PRIVATE_DIRECTORY


def text() -> str:
    """A launcher of the copy that is running now."""
    searched = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]  # noqa: PTH100
    values = {"PYTHON": sys.executable, "CLIENT": client.__file__, "PYTHONPATH": os.pathsep.join(searched)}
    template = files(__package__).joinpath("launcher.sh").read_text()
    return re.sub(r"@([A-Z]+)@", lambda found: shlex.quote(values[found[1]]), template)


def is_current(home: Home) -> bool:
    with suppress(OSError, ValueError):
        return settings.read(home.launcher) == text() and is_whole(home)
    return False


def is_whole(home: Home) -> bool:
    return os.access(home.launcher, os.X_OK) and home.run.is_dir() and home.status.is_dir()


def named_by(home: Home) -> list[Path]:
    """The Python and the client that the launcher starts."""
    with suppress(OSError, ValueError):
        words = shlex.split((settings.read(home.launcher) or "").partition("\nhome=")[0], comments=True)
        return [Path(word.partition("=")[2]) for word in words]
    return []


def install(home: Home) -> None:
    """A launcher that is right is not touched, since a new one ends the resident process."""
    for directory in (home.path, home.run, home.status):
        directory.mkdir(PRIVATE_DIRECTORY, exist_ok=True)
    home.run.chmod(PRIVATE_DIRECTORY)  # whoever reaches the socket speaks for the user's hosts
    if not is_current(home):
        settings.write(home.launcher, text(), mode=0o700)


def uninstall(home: Home, *, keep_choices: bool) -> None:
    """Whatever else is in the directory, such as a store, stays."""
    for file in (home.launcher, home.log) if keep_choices else (home.launcher, home.log, home.setups):
        file.unlink(missing_ok=True)
    shutil.rmtree(home.run, ignore_errors=True)
    for host in HOSTS:  # the marks of paused and excluded conversations stay, for `sync`
        home.forget(host)
    for directory in (home.status, home.path):
        with suppress(OSError):
            directory.rmdir()
