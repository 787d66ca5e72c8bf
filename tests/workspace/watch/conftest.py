import pytest

from tests.support.files import fill
from tests.support.watching import watching


@pytest.fixture
def agent(store, root):
    """A session with a watched shell, in a small project."""
    files = {"src/a.py": "a\n", "src/deep/b.py": "b\n", "README": "read me\n", "node_modules/x/i.js": "x"}
    fill(root, files | {".gitignore": "node_modules/\n.env\n*.log\n"})
    return watching(store, root)
