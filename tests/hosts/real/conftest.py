import pytest

from tests.support import hosts


@pytest.fixture(params=hosts.HOSTS)
def host(request, tmp_path):
    with hosts.start(request.param, tmp_path) as started:
        yield started
