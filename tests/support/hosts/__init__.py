"""Real coding agents, each run offline against a scripted model.

    with hosts.start("codex", tmp_path) as host:
        host.set_up()
        run = host.run(Shell("make"), Read("app.py"), Say("It builds."))
        assert "def main" in run.results[1]

This is the only way in which a test may run one: from the tests' own copy, in a namespace with loopback
alone, with a bare environment, a home and a temporary directory of its own, and a dummy key.
"""

import os

import pytest

from tests.support import programs
from tests.support.hosts.claude_code import ClaudeCode
from tests.support.hosts.codex import Codex
from tests.support.hosts.gemini import Gemini
from tests.support.hosts.namespace import Unavailable
from tests.support.hosts.opencode import Opencode

HOSTS = {host.name: host for host in (ClaudeCode, Codex, Gemini, Opencode)}


def start(name, directory):
    """A host with a new home and an empty git project in `directory`. Leaving it ends what it started."""
    try:
        return HOSTS[name](directory)
    except Unavailable as cause:
        reason = f"A real host runs only in a network namespace, and none can be made here: {cause}"
        if os.environ.get(programs.NO_SKIPS):
            raise programs.Missing(reason) from None
        pytest.skip(reason)
