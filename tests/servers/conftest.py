import pytest

from tests.support import services


@pytest.fixture(scope="session")
def bucket():
    return services.shared(services.S3).bucket()


@pytest.fixture(params=["directory", "s3", "redis"])
def backend_url(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("s3")
        return f"s3://{request.getfixturevalue('bucket')}/{tmp_path.name}"
    if request.param == "redis":
        return request.getfixturevalue("redis").url()
    return str(tmp_path / "artifacts")
