"""What the core tells telemetry, so that it need not import OpenTelemetry. No observer's method may raise."""

import weakref
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol


class Request(NamedTuple):
    """One request for a call. Retries and replays of a call share its `key`."""

    session: str
    tool: str
    id: str
    key: str
    arguments: Any
    effect: str | None = None
    server: str | None = None
    attempt: int = 0  # or 0, if it is answered without running the tool


class Span(Protocol):
    def current(self) -> AbstractContextManager[None]:
        """What the tool runs in."""

    def end(self, status: str, text: str | None = None, code: str | None = None) -> None:
        """Called again if a result comes late."""


class Observer(Protocol):
    def began(self, request: Request) -> Span:
        """Its tool is about to run."""

    def answered(self, request: Request, status: str, text: str, code: str | None, *, replayed: bool) -> None:
        """Its tool does not run."""

    def settled(self, request: Request, *, happened: bool, by: str) -> None: ...

    def decided(self, request: Request, *, granted: bool) -> None: ...

    def pruned(self, tokens: int, method: str) -> None: ...


active: Observer | None = None

# Each tenant's `Ledger` that this process has opened, perhaps before there was an observer.
ledgers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
