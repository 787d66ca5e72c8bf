import gc
import os
from contextlib import ExitStack

import pytest

import counterfoil
from tests.support import services

_DATABASES = ("sqlite", "postgresql")
_BACKENDS = ("directory", "s3", "redis")
_OF_THE_USER = ("COUNTERFOIL_STORE", "CLAUDE", "CODEX", "GEMINI", "OPENCODE", "XDG_CONFIG", "XDG_DATA")
_ON_BOTH = ("access", "calls", "context", "ledger", "scrub", "search", "snapshots", "upkeep")
_ABOVE_THE_DATABASE = (
    *(f"tests/context/test_{name}.py" for name in ("budget", "formats", "pruning")),
    *(f"tests/hosts/hooks/test_{name}.py" for name in ("briefings", "recorded")),
    "tests/snapshots/test_restore_refusals.py::test_any_snapshot",
)


def pytest_addoption(parser):
    parser.addoption("--database", choices=_DATABASES, help="put every unmarked test's store in this one")
    parser.addoption("--backend", choices=_BACKENDS, help="put the artifacts of every `location` in this one")


def pytest_configure(config):
    run = ExitStack()
    run.enter_context(services.a_run())
    config.add_cleanup(run.close)
    for name in _DATABASES:
        config.addinivalue_line(
            "markers", f"{name}: runs with `location` in {name}, and in no unmarked other"
        )


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in filter(_is_a_slow_twin, items):
        item.add_marker(pytest.mark.soak)
    # The real hosts' tests are the longest. Left to the end, one would run on while other workers idle.
    items.sort(key=lambda item: "hosts/real/" not in item.nodeid and "in_real_hosts" not in item.nodeid)


def _is_a_slow_twin(item):
    """Of a case that `make test` runs: the same steps with a full disk, or the same test on SQLite."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    is_above_the_database = item.nodeid.startswith(_ABOVE_THE_DATABASE)
    return given.get("fault") == "io" or (given.get("database") == "postgresql" and is_above_the_database)


def pytest_collection_finish():
    gc.freeze()  # or each full collection, in every forked child too, would walk all the frameworks' objects


@pytest.fixture(autouse=True)
def _away_from_the_users_store(tmp_path_factory, monkeypatch):
    (home := tmp_path_factory.getbasetemp() / "home").mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(home))  # which holds what `setup` chose, and the agents' logs
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    for name in [name for name in os.environ if name.startswith(_OF_THE_USER)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("COUNTERFOIL_ARTIFACTS", "")  # --artifacts sets it, and this is undone afterwards


def pytest_generate_tests(metafunc):
    if "database" not in metafunc.fixturenames:
        return
    chosen = [name for name in _DATABASES if metafunc.definition.get_closest_marker(name)]
    if asked := metafunc.config.getoption("database"):
        metafunc.parametrize("database", chosen or [asked], indirect=True)
    elif chosen or metafunc.definition.path.parent.name in _ON_BOTH:
        metafunc.parametrize("database", chosen or _DATABASES, indirect=True)


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of ids: parallel workers must agree on ids, and gzip's bytes hold the time."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture
def database(request):
    """The kind of database that `location` is in."""
    return getattr(request, "param", "sqlite")


@pytest.fixture
def location(database, tmp_path, request, monkeypatch):
    """Where a new store can be opened, as text that another process can be given."""
    if kind := request.config.getoption("backend"):
        monkeypatch.setenv("COUNTERFOIL_ARTIFACTS", _backend_url(kind, tmp_path, request))
    if database == "postgresql":
        return request.getfixturevalue("postgres").schema()
    return str(tmp_path / "store")


@pytest.fixture(params=_BACKENDS)
def backend_url(request, tmp_path):
    return _backend_url(request.param, tmp_path, request)


def _backend_url(kind, tmp_path, request):
    if kind == "s3":
        request.getfixturevalue("s3")
        return f"s3://{request.getfixturevalue('_shared_bucket')}/{tmp_path.name}"
    return request.getfixturevalue("redis").url() if kind == "redis" else str(tmp_path / "artifacts")


@pytest.fixture(scope="session")
def _shared_bucket():
    return services.shared(services.S3).bucket()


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
