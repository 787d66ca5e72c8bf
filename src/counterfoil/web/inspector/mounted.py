"""The inspector inside a service, which says who each caller is."""

import inspect
import re
import secrets
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from counterfoil import Caller, CounterfoilError, Store
from counterfoil.web.inspector.logins import Login

Authenticate = Callable[[Request], Caller | Response | Awaitable[Caller | Response | None] | None]

_COOKIE = "counterfoil_csrf"
_CSRF = re.compile(r"[0-9a-f]{64}")


class ServiceLogins:
    """A form's value is kept in a cookie, so that any worker can check it.

    A bearer header earns no exception here, since a proxy may have made it from a cookie.
    """

    takes_tokens = False

    def __init__(self, store: Store, authenticate: Authenticate) -> None:
        self._store, self._authenticate = store, authenticate

    async def admit(self, request: Request) -> Login | Response:
        try:
            answer = await run_in_threadpool(self._authenticate, request)
            answer = await answer if inspect.isawaitable(answer) else answer
        except HTTPException as error:  # the way to refuse in Starlette and FastAPI
            return PlainTextResponse(str(error.detail), error.status_code, error.headers)
        if isinstance(answer, Response):
            return answer
        if answer is None:
            raise CounterfoilError("not_logged_in", "Log in to this service, and then reload the page.")
        try:
            store = self._store.as_caller(answer)
        except CounterfoilError as error:  # the service's mistake, which belongs in its log
            raise TypeError("`authenticate` must return a valid Caller, a Response or None.") from error
        if request.method == "POST" and (problem := _other_site(request.headers)):
            await run_in_threadpool(store.audit.refused, "inspect", "bad_origin")
            raise CounterfoilError("bad_origin", problem)
        csrf = request.cookies.get(_COOKIE, "")
        return Login(store, csrf if _CSRF.fullmatch(csrf) else secrets.token_hex(32))

    def remember(self, login: Login, request: Request, response: Response) -> None:
        if request.cookies.get(_COOKIE) != login.csrf:
            # With no path, a browser takes the page's own directory, which only it knows behind a proxy.
            is_secure = request.scope.get("scheme") == "https"
            response.set_cookie(_COOKIE, login.csrf, path=None, secure=is_secure, httponly=True)


def _other_site(headers: Headers) -> str | None:
    """A neighbouring site can plant a cookie, so the browser's word on where the form was counts too."""
    problem = "The form was sent from another site. Nothing was changed."
    if site := headers.get("sec-fetch-site"):
        return None if site == "same-origin" else problem
    # Over plain HTTP, browsers send only the Origin.
    hosts = {
        host.strip() for name in ("host", "x-forwarded-host") for host in headers.get(name, "").split(",")
    }
    if "origin" not in headers or headers["origin"].partition("://")[2] in hosts - {""}:
        return None
    return f"{problem} If it was not, the proxy must pass on `Host` or `X-Forwarded-Host`, with the port."
