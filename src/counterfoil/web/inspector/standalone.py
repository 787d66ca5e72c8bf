"""The inspector of `counterfoil ui`, which guards its own port and keeps its own logins."""

import secrets
import socket
from collections import OrderedDict
from functools import partial
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Scope

from counterfoil import CounterfoilError, Store
from counterfoil.web.addresses import Site
from counterfoil.web.guard import HEALTH, Guard
from counterfoil.web.inspector.app import STATIC, Inspector, landing
from counterfoil.web.inspector.logins import Login, parameters, same

_MOST_LOGINS = 1_000


def inspector(store: Store, listener: socket.socket, secret: str) -> ASGIApp:
    """Any page's address logs in, if it has `?token=` with `secret`, or an owner's or a viewer's token."""
    # Cookies are shared between the ports of a host, so each inspector names its own.
    return _Guard(store, listener, _OwnLogins(store, secret, f"counterfoil_{listener.getsockname()[1]}"))


class _Known(NamedTuple):
    secret: str
    csrf: str


class _OwnLogins:
    """A secret is traded for a cookie, to keep it out of links and from other ports."""

    takes_tokens = True

    def __init__(self, store: Store, own_secret: str, cookie_name: str) -> None:
        self._store, self._own_secret, self._cookie_name = store, own_secret, cookie_name
        self._by_cookie: OrderedDict[str, _Known] = OrderedDict()

    async def admit(self, request: Request) -> Login | Response:
        if (secret := (await parameters(request)).get("token")) is not None:
            return await run_in_threadpool(self._start, secret.strip(), request)
        return await run_in_threadpool(self._find, request)

    def remember(self, login: Login, request: Request, response: Response) -> None:
        """The login's cookie is all that is needed."""

    def knows(self, request: Request) -> bool:
        return request.cookies.get(self._cookie_name) in self._by_cookie

    def _start(self, secret: str, request: Request) -> Response:
        self._store_for(secret).audit.allowed("login")
        self._by_cookie.pop(request.cookies.get(self._cookie_name, ""), None)
        cookie = secrets.token_urlsafe(32)
        self._by_cookie[cookie] = _Known(secret, secrets.token_urlsafe(32))
        if len(self._by_cookie) > _MOST_LOGINS:
            self._by_cookie.popitem(last=False)
        response = RedirectResponse(f"/{landing(request).removeprefix('./')}", 303)
        response.set_cookie(self._cookie_name, cookie, httponly=True, samesite="lax")
        return response

    def _find(self, request: Request) -> Login:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":  # no other site can make a browser send this header
            return Login(self._store_for(token.strip()), csrf="")
        cookie = request.cookies.get(self._cookie_name, "")
        if known := self._by_cookie.get(cookie):
            try:
                return Login(self._store_for(known.secret), known.csrf, partial(self._end, cookie))
            except CounterfoilError as error:
                if error.code == "unauthenticated":  # or each reload of an open tab would count as a guess
                    self._by_cookie.pop(cookie, None)
                raise
        raise CounterfoilError("not_logged_in", "Open the link that `counterfoil ui` printed.")

    def _end(self, cookie: str, response: Response) -> None:
        self._by_cookie.pop(cookie, None)
        response.delete_cookie(self._cookie_name)

    def _store_for(self, secret: str) -> Store:
        """Asked on every request, so that a token's revocation or expiry counts at once."""
        store = self._store if same(secret, self._own_secret) else self._store.authenticate(secret)
        store.require("inspect")
        return store


class _Guard(Guard):
    def __init__(self, store: Store, listener: socket.socket, logins: _OwnLogins) -> None:
        self._inspector, self._logins = Inspector(logins), logins
        super().__init__(self._inspector, store, Site(listener), action="inspect")

    def _is_spared(self, scope: Scope) -> bool:
        """Someone who guesses shuts out neither those who are logged in nor the refusal's own style sheet."""
        is_static = scope["method"] == "GET" and scope["path"] in STATIC
        return is_static or self._logins.knows(Request(scope))

    def _refusal(self, error: CounterfoilError, scope: Scope) -> Response:
        if scope["path"] == HEALTH:
            return super()._refusal(error, scope)
        return self._inspector.refusal(error, Request(scope))
