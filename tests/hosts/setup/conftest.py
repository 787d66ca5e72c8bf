import os
from unittest import mock

import pytest

from counterfoil.cli import main
from tests.hosts.setup.user import User
from tests.support.cli import Ran


@pytest.fixture
def user(tmp_path, monkeypatch, capsys):
    """Whose commands run in this process, which is many times faster."""

    def run(*words, status=0, cwd=None):
        monkeypatch.chdir(cwd or user.project)
        with mock.patch.dict(os.environ, user.env, clear=True):
            try:
                ended = main(list(map(str, words)))
            except SystemExit as usage:
                ended = usage.code
        out, err = capsys.readouterr()
        assert status in (None, ended), f"exit status {ended}\n{out}{err}"
        return Ran(ended, out.encode(), err)

    user = User(tmp_path)
    user.run = run
    yield user
    user.end_resident()
