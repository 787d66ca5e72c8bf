import pytest

import counterfoil


@pytest.fixture(autouse=True)
def _away_from_the_users_store(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    monkeypatch.delenv("COUNTERFOIL_STORE", raising=False)


@pytest.fixture
def location(tmp_path):
    """Where a new store can be opened, as text that another process can be given."""
    return str(tmp_path / "store")


@pytest.fixture
def store(location):
    with counterfoil.open(location) as opened:
        yield opened


@pytest.fixture
def session(store):
    return store.session("test")
