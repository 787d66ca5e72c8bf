"""What can be told from the text of a shell command or a patch."""

import posixpath
import re

from counterfoil.hosts.base import Action
from counterfoil.transcripts.effects import files_read

_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\r?$", re.MULTILINE)


def command_action(command: object, directory: str | None = None) -> Action:
    """A description or a timeout beside a command does not make it another one."""
    if not isinstance(command, str):
        return Action("shell")
    if files := files_read(command.strip()):
        return Action("read", [posixpath.join(directory or "", file) for file in files])
    return Action("shell", identity=[command.strip(), directory])


def patch_action(patch: str | None) -> Action:
    return Action("edit", _PATCHED.findall(patch or ""))
