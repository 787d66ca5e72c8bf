"""A module's tests share one store and one `counterfoil ui`, and each has a session of its own."""

import pytest

import counterfoil
from tests.support.inspector import serving


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return str(tmp_path_factory.mktemp("inspector") / "store")


@pytest.fixture(scope="module")
def store(home):
    with counterfoil.open(home) as opened:
        yield opened


@pytest.fixture(scope="module")
def inspector(store, home):
    with serving(home) as running:
        yield running


@pytest.fixture
def session(store, request):
    return store.session(request.node.name[:200])


@pytest.fixture
def stranger(inspector):
    with inspector.client() as client:
        yield client


@pytest.fixture
def owner(inspector):
    with inspector.logged_in() as client:
        yield client
