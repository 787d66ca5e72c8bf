"""An edit that is sent twice is applied once."""

import tempfile
from pathlib import Path

from counterfoil import Session
from counterfoil.cli.demo._stage import Stage, await_kill

_BEFORE = b"DEBUG = False\r\nTIMEOUT = 30\r\n"
_INSERT = {"path": "settings.py", "old": "TIMEOUT = 30", "new": "TIMEOUT = 30\nRETRIES = 3"}


def play(stage: Stage) -> None:
    session, project = stage.new_session("edit"), tempfile.mkdtemp(prefix="project-", dir=stage.directory)
    settings = Path(project, "settings.py")
    settings.write_bytes(_BEFORE)
    stage.tell(
        "An agent inserts a line into a file with Windows line endings, and dies before it sees the reply."
    )
    stage.agent(add_a_setting, session, project, "until killed")

    stage.tell("Started again, it sends the same edit. `old` still matches, so other tools insert it twice.")
    stage.quote(stage.agent(add_a_setting, session, project, "to the end"))
    stage.confirm(
        settings.read_bytes() == _BEFORE + b"RETRIES = 3\r\n", "One new line, and it ends in CR LF."
    )


def add_a_setting(session: Session, project: str, how_far: str) -> str:
    workspace = session.workspace({"/repo": project})
    workspace.call("read_file", {"path": "settings.py"})
    reply = workspace.call("edit_files", {"edits": [_INSERT]})
    if how_far == "until killed":
        await_kill()
    return reply.text
