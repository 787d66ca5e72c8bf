"""A resumed agent is told what changed."""

import os
import tempfile
from pathlib import Path

from counterfoil import Session
from counterfoil.cli.demo._stage import Stage
from counterfoil.display.messages import as_text, parts

_FILES = {"limits.py": "MAX_USERS = 10\n", "notes.md": "Ship on Friday.\n", "app.py": "import limits\n"}


def play(stage: Stage) -> None:
    session, project = stage.new_session("drift"), tempfile.mkdtemp(prefix="project-", dir=stage.directory)
    for name, text in _FILES.items():
        Path(project, name).write_text(text)
    stage.tell("An agent reads three files, and stops for the night.")
    stage.agent(read_the_project, session, project)

    stage.tell("Someone rewrites one, keeping its size and its time, deletes another, and touches the third.")
    limits = Path(project, "limits.py")
    times = limits.stat()
    limits.write_text("MAX_USERS = 99\n")
    os.utime(limits, ns=(times.st_atime_ns, times.st_mtime_ns))
    Path(project, "notes.md").unlink()
    Path(project, "app.py").touch()

    stage.tell("The agent resumes, and its first view ends with:")
    notice = stage.agent(resume, session)
    stage.quote(notice)
    stage.confirm(
        "limits.py (modified)" in notice and "notes.md (deleted)" in notice, "Both changes are named."
    )
    stage.confirm("app.py" not in notice, "The file that was only touched is not.")


def read_the_project(session: Session, project: str) -> None:
    session.add({"role": "user", "content": "Raise the limit on users."})
    workspace = session.workspace({"/repo": project})
    for name in _FILES:
        workspace.call("read_file", {"path": name})


def resume(session: Session) -> str:
    return as_text(parts(session.view()[-1]))
