"""Each guide is a terminal session that runs as it stands. Only the agents' model is scripted."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.guides.history import leave_logs
from tests.guides.terminal import GUIDES, Terminal
from tests.release.fixtures import FORMATS, unpack
from tests.support import hosts
from tests.support.hosts.steps import Say, Shell

SCRIPTS = {
    "How many users may sign up?": [Shell("grep MAX_USERS limits.py"), Say("Ten users may sign up.")],
    "Allow 50 users, then clean up.": [
        Shell("sed -i s/10/50/ limits.py"),
        Shell("rm -rf src .env"),
        Say("The limit is 50, and I have cleaned up."),
    ],
}


@pytest.fixture
def terminal(tmp_path):
    home, project = tmp_path / "home", tmp_path / "home/shop"
    project.mkdir(parents=True)
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    environment = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "TERM": "xterm", "TZ": "UTC"}
    return Terminal(partial(subprocess.Popen, cwd=project, env=environment), project, home)


@pytest.fixture
def play_with_claude_code(tmp_path):
    with hosts.start("claude-code", tmp_path) as host:
        host.write({"limits.py": "MAX_USERS = 10\n", "src/cart.py": "", "src/pay.py": ""})
        host.write({".env": "REGION=eu\n", ".gitignore": ".env\n"})

        def claude(words):
            host.approve()
            printed = host.run(*SCRIPTS[words[-1]], prompt=words[-1]).output
            # A turn's messages come in a moment after it, sooner than a person could type.
            host.wait_until(lambda: printed.strip() in host.counterfoil("show", ".").stdout)
            return printed

        yield host, partial(Terminal(host.spawn, host.project, host.home).play, claude=claude)


def test_setup(play_with_claude_code):
    _, play = play_with_claude_code
    play("setup.md")


def test_undo(play_with_claude_code):
    host, play = play_with_claude_code
    host.set_up()
    play("undo.md")


@pytest.mark.parametrize("guide", ["search.md", "bill.md", "secret.md"])
def test_a_guide_that_starts_from_old_logs(guide, terminal):
    leave_logs(terminal.home, terminal.directory)
    if guide != "search.md":
        terminal.type("counterfoil sync")
    terminal.play(guide)


def test_kill(terminal):
    terminal.play("kill.md")


def test_team(terminal, postgres):
    terminal.type(f"export DATABASE_URL='{postgres.schema()}'")
    terminal.play("team.md")


def test_upgrade(terminal):
    (store := terminal.home / ".local/state/counterfoil").mkdir(0o700, parents=True)
    unpack(FORMATS / "1", store)
    terminal.play("upgrade.md")


def test_every_guide_is_played():
    played = Path(__file__).read_text()
    assert [guide.name for guide in GUIDES.glob("*.md") if f'"{guide.name}"' not in played] == []
