from contextlib import ExitStack

import pytest

import counterfoil
from tests.support import services


def pytest_configure(config):
    run = ExitStack()
    run.enter_context(services.a_run())
    config.add_cleanup(run.close)
    config.addinivalue_line("markers", "sqlite: about the embedded store alone, so not run on PostgreSQL")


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


@pytest.fixture(scope="session")
def postgres():
    return services.shared(services.Postgres)


@pytest.fixture
def postgres_url(postgres):
    """A new, empty database."""
    with postgres.database() as url:
        yield url


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    return services.shared(services.PgBouncer, postgres=postgres)


@pytest.fixture(scope="session")
def redis():
    return services.shared(services.Redis)


@pytest.fixture
def s3(monkeypatch):
    """The S3 server, with the environment pointing at it."""
    server = services.shared(services.S3)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server
