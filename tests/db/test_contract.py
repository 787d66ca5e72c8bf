import pytest

from counterfoil.artifacts.backends.open import backend_at
from counterfoil.testing import BackendContract


class TestBuiltIn(BackendContract):
    @pytest.fixture
    def backend(self, backend_url):
        return backend_at(backend_url)
