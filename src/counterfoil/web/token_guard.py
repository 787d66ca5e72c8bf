"""The guard of a server whose callers show tokens."""

import asyncio
import hashlib
from collections.abc import Collection
from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope

from counterfoil import CounterfoilError, Store
from counterfoil.web.addresses import Site
from counterfoil.web.guard import Guard, unauthenticated


class TokenGuard(Guard):
    """Takes the tenant and role from a bearer token. If `is_optional`, a caller with none is an agent.

    If any `tenants` are named, a token of another is no better than a wrong one.
    """

    def __init__(
        self,
        app: ASGIApp,
        store: Store,
        site: Site,
        *,
        is_optional: bool = False,
        tenants: Collection[str] = (),
    ) -> None:
        super().__init__(app, store.as_agent(), site)
        self._is_optional, self._tenants = is_optional, tenants
        self._known: set[bytes] = set()

    async def _admit(self, headers: Headers) -> Store:
        if self._is_optional and "authorization" not in headers:
            return self._store
        scheme, _, token = ",".join(headers.getlist("authorization")).partition(" ")
        secret = token.strip() if scheme.lower() == "bearer" else None
        if (store := await run_in_threadpool(self._holder_of, secret)) is None:
            self._known.discard(_digest(headers))
            raise unauthenticated()
        self._known.add(_digest(headers))
        return store

    def _holder_of(self, secret: str | None) -> Store | None:
        try:
            store = self._store.authenticate(secret)
        except CounterfoilError as error:
            if error.code != "unauthenticated":
                raise
            return None
        if self._tenants and store.tenant not in self._tenants:
            store.audit.refused(self._action, "denied")
            return None
        return store

    async def _departure(self, headers: Headers, receive: Receive) -> Message:
        """A stream can stay open for days, so its token is looked up again now and then."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(max(self._store.limits.lease_seconds, 0.1)):
                    return await receive()
            try:
                await self._admit(headers)
            except CounterfoilError as error:
                if error.code == "unauthenticated":
                    return {"type": "http.disconnect"}

    def _is_spared(self, scope: Scope) -> bool:
        """Behind a proxy all callers share an address, and one who guesses must not shut out the rest."""
        headers = Headers(scope=scope)
        return _digest(headers) in self._known or (self._is_optional and "authorization" not in headers)


def _digest(headers: Headers) -> bytes:
    return hashlib.sha256(",".join(headers.getlist("authorization")).encode()).digest()
