"""The real `counterfoil ui`, and the system's Chromium to look at it with."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

import httpx

from tests.support import programs
from tests.support.cli import COUNTERFOIL

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--no-first-run",
    "--no-proxy-server",
]


@dataclass
class Inspector:
    link: str  # as it was printed

    @property
    def origin(self):
        return self.link.partition("/?")[0]

    def url(self, path, **parameters):
        return f"{self.origin}{path}?{urlencode(parameters)}".rstrip("?")

    def client(self):
        """One that is not logged in. There is no TLS, and loading certificates is slow."""
        fresh = httpx.Limits(max_keepalive_connections=0)  # the server may close an idle one as it is reused
        return httpx.Client(base_url=self.origin, trust_env=False, timeout=None, verify=False, limits=fresh)

    @contextmanager
    def logged_in(self):
        with self.client() as client:
            assert client.get(self.link).status_code == 303
            yield client


@contextmanager
def serving(location):
    command = [*COUNTERFOIL, "ui", "--port", "0", "--store", str(location)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            assert link.startswith("http://127.0.0.1:"), link
            yield Inspector(link)
        finally:
            process.terminate()
    assert process.returncode == 0


@contextmanager
def chromium():
    """Playwright runs an event loop in this thread, so close it before any test that starts one."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=programs.find("chromium"), args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()
