"""What becomes of a test whose program only root can install, on a machine that lacks it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

A_TEST = """
from tests.support import programs

def test_in_a_browser():
    programs.find("chromium")
"""


@pytest.mark.parametrize(("no_skips", "summary"), [("", "1 skipped"), ("1", "1 failed")])
def test_it_is_skipped_with_the_reason_but_fails_in_ci(tmp_path, no_skips, summary):
    (tmp_path / "test_it.py").write_text(A_TEST)
    environment = {
        **os.environ,
        "PATH": str(tmp_path),  # neither chromium nor apt-get
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "PYTEST_ADDOPTS": "-rs",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "COUNTERFOIL_TEST_NO_SKIPS": no_skips,
    }

    command = [sys.executable, "-m", "pytest"]
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert summary in ran.stdout
    assert "chromium is not on PATH" in ran.stdout
