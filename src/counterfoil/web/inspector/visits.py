"""One request of someone who is logged in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from markupsafe import Markup
from starlette.responses import HTMLResponse

from counterfoil import Call, CounterfoilError, Session, Store
from counterfoil.web.inspector.logins import Login
from counterfoil.web.inspector.rendering import render, url


class Slice(NamedTuple):
    """One page of a list."""

    rows: Sequence[Any]
    offset: int
    size: int
    total: int


@dataclass
class Visit:
    login: Login
    path: str
    given: Mapping[str, str]  # the query, or the form
    keep: Callable[[Session], None]
    erasure: str  # as it stood before the page was read, so that a scrub meanwhile is noticed

    @property
    def store(self) -> Store:
        return self.login.store

    def may(self, action: str) -> bool:
        return self.store.caller.may(action)

    @property
    def csrf_field(self) -> Markup:
        """Every form that posts must hold this."""
        return Markup('<input type="hidden" name="csrf" value="{}">').format(self.login.csrf)

    def text(self, name: str) -> str:
        return self.given.get(name, "")

    def number(self, name: str) -> int | None:
        if not (text := self.text(name).strip().replace(",", "")):
            return None
        if not (text.isascii() and text.isdigit() and len(text) < 16):
            raise CounterfoilError("invalid_input", f"`{name}` is a whole number, not {text[:40]!a}.")
        return int(text)

    @cached_property
    def session(self) -> Session:
        session = self.store.session(self.text("session"), create=False)
        self.keep(session)
        return session

    @cached_property
    def waiting(self) -> list[Call]:
        """The calls that cannot go on without the owner: approvals first, and the oldest first."""
        return sorted(self.store.calls(waits=True), key=lambda call: call.status == "unknown")

    def paged(self, rows: Sequence[Any], size: int) -> Slice:
        offset = self.number("offset") or 0
        if offset >= len(rows):  # the list has shrunk since the link was made
            offset = max(len(rows) - 1, 0) // size * size
        return Slice(rows[offset : offset + size], offset, size, len(rows))

    def here(self, **changes: object) -> str:
        """This page's address, with some of its parameters changed, or dropped by None."""
        return url(self.path, **{**self.given, **changes})

    def page(self, template: str, /, **values: Any) -> HTMLResponse:
        return HTMLResponse(render(template, visit=self, **values))
