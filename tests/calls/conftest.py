import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest


class Mail:
    """A tool that counts its effects. `then` is raised after the next effect."""

    def __init__(self):
        self.sent, self.then = [], None

    def __call__(self, to="ann", **_):
        self.sent.append(to)
        error, self.then = self.then, None
        if error:
            raise error
        return f"sent to {to}"


class Gate:
    """A tool that stays running until it is opened."""

    def __init__(self):
        self.entered, self.opened, self.runs = threading.Event(), threading.Event(), 0

    def __call__(self, **_):
        self.runs += 1
        self.entered.set()
        assert self.opened.wait(60)
        return "through"


@pytest.fixture
def mail():
    return Mail()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture
def gate(threads):
    closed = Gate()
    yield closed
    closed.opened.set()


@pytest.fixture
def eventually():
    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait_for
