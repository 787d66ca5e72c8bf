import sys
from pathlib import Path

import pytest

from tests.support.http import http_server

_REFERENCE = Path(__file__).parents[2] / "support/servers/reference.py"
_BRIDGE = """
import os, socket, sys, threading
os.chdir(sys.argv[1])
line = socket.socket(socket.AF_UNIX)
line.connect("socket")
def hear():
    while data := line.recv(65536):
        os.write(1, data)
threading.Thread(target=hear, daemon=True).start()
while data := os.read(0, 65536):
    line.sendall(data)
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The reference server, at `url`, and on stdio as `command`."""
    folder = tmp_path_factory.mktemp("reference")
    with http_server([sys.executable, _REFERENCE, "socket"], folder / "log", cwd=folder) as served:
        served.command = [sys.executable, "-IS", "-c", _BRIDGE, folder]
        yield served
