"""Who is looking. A secret is traded for a cookie, to keep it out of links and from other ports."""

import hmac
import secrets
from collections import OrderedDict
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.requests import cookie_parser

from counterfoil import CounterfoilError, Store

_MOST_LOGINS = 1_000


class Login(NamedTuple):
    secret: str
    csrf: str  # sent with each form, which another site cannot read


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


class Logins:
    """A secret is this process's own, which the printed link holds, or an owner's token."""

    def __init__(self, store: Store, own_secret: str, cookie_name: str) -> None:
        self._store, self._own_secret, self.cookie_name = store, own_secret, cookie_name
        self._by_cookie: OrderedDict[str, Login] = OrderedDict()

    def start(self, secret: str) -> str:
        """Return the cookie's value."""
        self.store_for(secret)
        cookie = secrets.token_urlsafe(32)
        self._by_cookie[cookie] = Login(secret, secrets.token_urlsafe(32))
        if len(self._by_cookie) > _MOST_LOGINS:
            self._by_cookie.popitem(last=False)
        return cookie

    def by_cookie(self, headers: Headers) -> Login | None:
        return self._by_cookie.get(cookie_parser(headers.get("cookie", "")).get(self.cookie_name, ""))

    def find(self, headers: Headers) -> Login:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return Login(token.strip(), csrf="")  # no other site can make a browser send this header
        if login := self.by_cookie(headers):
            return login
        raise CounterfoilError("not_logged_in", "Open the link that `counterfoil ui` printed.")

    def store_for(self, secret: str) -> Store:
        """Asked on every request, so that a token's revocation or expiry counts at once."""
        store = self._store if same(secret, self._own_secret) else self._store.authenticate(secret)
        store.require("inspect")
        return store
