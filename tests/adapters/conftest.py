import pytest

import counterfoil
from tests.support.frameworks import FRAMEWORKS, warm
from tests.support.frameworks.kills import Shop


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def saves_in():
    """Where the framework keeps its own history. Tests that want it to keep one override this."""


@pytest.fixture
def start(framework, location, shop, saves_in):
    """Open the store and build the agent, as a program does when it starts."""
    kind, stores = warm(framework), []

    def started(script, tools=shop.tools, *, policy=None, **how):
        stores.append(counterfoil.open(location))
        how = {"session": stores[-1].session("run", policy=policy), "saves_in": saves_in, **how}
        return kind(script=script, tools=tools, **how)

    yield started
    for store in stores:
        assert store.check().problems == []
        store.close()


@pytest.fixture
def resumed(store):
    """The session as a new process would open it."""
    return lambda **how: store.session("run", **how)
