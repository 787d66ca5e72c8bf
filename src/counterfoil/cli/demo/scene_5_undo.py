"""An `rm -rf` is undone."""

import subprocess
import tempfile
from pathlib import Path

from counterfoil import Policy, Session, ToolPolicy
from counterfoil.cli.demo._stage import Stage

_FILES = {f"src/part{n // 20}/module{n}.py": f"NUMBER = {n}\n" for n in range(200)}
_COMMAND = "rm -rf src && echo 'MAX_USERS = 0' > limits.py"


def play(stage: Stage) -> None:
    name, project = stage.new_session("undo"), Path(tempfile.mkdtemp(prefix="project-", dir=stage.directory))
    for path, text in (_FILES | {"limits.py": "MAX_USERS = 10\n"}).items():
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).write_text(text)
    before = _contents(project)
    session = stage.store.session(name, policy=Policy(tools={"shell": ToolPolicy(watch=project)}))
    stage.tell("An agent's shell is watched. It tidies up a project that was never committed:")
    stage.quote(f"$ {_COMMAND}")
    stage.agent(tidy_up, name, str(project))
    stage.confirm(not (project / "src").exists(), f"All {len(_FILES)} files under src are gone.")

    stage.tell(f"Its owner runs `counterfoil undo {name} --last`:")
    # On a very busy machine the command may take long enough to be in doubt.
    stage.quote(session.undo(last=1, force=True).text)
    stage.confirm(_contents(project) == before, "Every file is back, byte for byte.")


def tidy_up(session: Session, project: str) -> None:
    def shell(command: str) -> str:
        return subprocess.check_output(["sh", "-c", command], cwd=project, text=True)

    session.add({"role": "user", "content": "Tidy up."})
    session.call("shell", shell, {"command": _COMMAND})


def _contents(project: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}
