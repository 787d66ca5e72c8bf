"""A module's tests share one store and one `counterfoil ui`, and each has a session of its own."""

import pytest
from playwright.sync_api import expect

import counterfoil
from tests.support.inspector import chromium, serving
from tests.web.recorded import shared_recording  # noqa: F401

PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return str(tmp_path_factory.mktemp("inspector") / "store")


@pytest.fixture(scope="module")
def store(home):
    with counterfoil.open(home) as opened:
        yield opened


@pytest.fixture(scope="module")
def inspector(store, home):
    with serving(home) as running:
        yield running


@pytest.fixture
def session(store, request):
    return store.session(request.node.name[:200])


@pytest.fixture
def stranger(inspector):
    with inspector.client() as client:
        yield client


@pytest.fixture
def owner(inspector):
    with inspector.logged_in() as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab(browser):
    """One that is logged in nowhere."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


@pytest.fixture(scope="module")
def window(browser, inspector):
    context = browser.new_context()
    context.set_default_timeout(PATIENCE_MS)
    context.new_page().goto(inspector.link)
    return context.pages[0]


@pytest.fixture(scope="module")
def shared(recorded, window):
    """The inspector of the store that the real hosts and the adapters made. `page` is logged in to it too."""
    with serving(recorded.location) as running:
        window.goto(running.link)
        yield running


@pytest.fixture
def page(window):
    """No test may cause a script error, a breach of the content policy, or a request to anywhere else."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda said: "Content Security Policy" in said.text and problems.append(said.text),
        "request": lambda asked: asked.url.startswith("http://127.0.0.1:") or problems.append(asked.url),
    }
    window.set_viewport_size({"width": 1280, "height": 800})
    for event, listener in listeners.items():
        window.on(event, listener)
    yield window
    window.goto("about:blank")
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert problems == []
