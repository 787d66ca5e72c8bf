from tests.hosts.setup.conftest import user  # noqa: F401
