import pytest

from tests.support.played import PLAYED


@pytest.fixture(params=PLAYED)
def host(request, store, tmp_path):
    with PLAYED[request.param](store, tmp_path.resolve()) as played:
        yield played
