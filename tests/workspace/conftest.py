import pytest

from tests.support.files import fill


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path.resolve() / "root", {})


@pytest.fixture
def workspace(session, root):
    return session.workspace({"/repo": root})


@pytest.fixture
def given(workspace, root):
    """Make files, and let the session read them."""

    def make(files):
        fill(root, files)
        for name in files:
            workspace.read(name)

    return make
