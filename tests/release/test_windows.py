"""On Windows, every way in says that it is not supported. A child process is made to look like it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SENTENCE = "Counterfoil does not support Windows: run it in WSL, or on Linux or macOS."
AS_WINDOWS = """
import pathlib, runpy, sys  # before the change, or they would look for Windows's own modules

sys.platform = "win32"
sys.modules.update(fcntl=None, pwd=None, resource=None, termios=None)
"""


@pytest.fixture
def on_windows(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AS_WINDOWS)

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return python


@pytest.mark.parametrize(
    "code",
    [
        "import counterfoil; counterfoil.open('store')",
        "import counterfoil.aio",
        "import counterfoil.adapters.langgraph",
    ],
)
def test_importing_raises_an_import_error_that_says_so(on_windows, code):
    assert on_windows("-c", code).stderr.splitlines()[-1] == f"ImportError: {SENTENCE}"


@pytest.mark.parametrize("start", ["script", "exe", "module"])
def test_the_command_says_so_in_one_line(on_windows, tmp_path, start):
    script, exe = Path(sys.executable).with_name("counterfoil"), tmp_path / "counterfoil.exe"
    exe.write_bytes(script.read_bytes())

    ran = on_windows(*{"script": [script], "exe": [exe], "module": ["-m", "counterfoil"]}[start], "sessions")

    assert (ran.returncode, ran.stdout, ran.stderr) == (1, "", f"{SENTENCE}\n")
