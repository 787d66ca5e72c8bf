import pytest

import counterfoil


@pytest.fixture
def other(tmp_path):
    with counterfoil.open(tmp_path / "other") as opened:
        yield opened


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    for name in "abc":
        (tmp_path / "repo" / f"{name}.txt").write_text(f"{name}=1\n")
    return tmp_path / "repo"
