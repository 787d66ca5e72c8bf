import pytest

import counterfoil
from tests.support.chat import user
from tests.support.dialects import FORMATS


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def start(store):
    """Opens a session that has been given its task."""

    def start(format="openai-chat", name="test", **policy):
        session = store.session(name, format=format, policy=counterfoil.Policy(**policy))
        session.add(user("Do the task."), key="task")
        return session

    return start
