"""The store that `setup` chose, so that a call which a hook and a gateway both see is recorded once."""

from pathlib import Path, PurePath

from counterfoil.hosts.clients.process import HostProcess, unless_unreadable
from counterfoil.hosts.resident.setups import Setups


def store_of_the_hooks() -> str | None:
    """It is needed before any client has given its name, so the host is known by its program's."""
    setups = Setups()
    with unless_unreadable():
        setups = Setups.load()
    if not setups.setups:
        return None
    process = HostProcess.find()
    program, *rest = process.arguments or [""]
    if PurePath(program).name in ("node", "bun"):
        program = next((word for word in rest if not word.startswith("-")), "")
    # A program may be named after its version, in a directory that is named after the host.
    names = {PurePath(part).stem.lstrip(".") for part in PurePath(program).parts[-3:]}
    for host in {setup.host for setup in setups.setups}:
        if not names.isdisjoint((host, host.partition("-")[0])):
            setup = setups.covering(host, directory := Path(process.directory))
            return setup.store if setup and not setups.excludes(directory) else None
    return None
