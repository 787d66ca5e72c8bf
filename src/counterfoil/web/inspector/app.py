"""The checks that every request passes before it reaches a page, and the page that says no."""

import logging
from importlib.resources import files
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from counterfoil import CounterfoilError, Session
from counterfoil.web.guard import REFUSAL_HEADERS
from counterfoil.web.inspector.logins import Login, Logins, parameters, path_of, same
from counterfoil.web.inspector.rendering import render, url
from counterfoil.web.inspector.routes import ROUTES
from counterfoil.web.inspector.visits import Visit

_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
STATIC = {
    f"/{file.name}": (file.read_bytes(), media_type)
    for file in (files(__package__) / "static").iterdir()
    if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
}

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_KEPT_SESSIONS = 8
_STATUSES = {
    401: ("unauthenticated",),  # a wrong secret, which the guard counts. Showing none is no attempt.
    403: ("not_logged_in", "denied", "csrf", "bad_origin"),
    404: ("not_found", "missing", "deleted", "session_deleted"),
    405: ("bad_method",),
    409: ("not_unknown", "already_decided", "not_awaiting_approval"),
    413: ("too_large",),
    421: ("bad_host",),
    429: ("too_many_attempts",),
    500: ("damaged", "io_error", "internal"),
    503: ("busy", "closed", "disk_full", "read_only", "unreachable"),
}

_log = logging.getLogger("counterfoil")


class Inspector:
    """The ASGI application."""

    def __init__(self, logins: Logins) -> None:
        self._logins = logins
        self._recent: list[Session] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        try:
            response = await self._respond(request)
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        method, path, login = request.method.replace("HEAD", "GET"), path_of(request), None
        if not path:  # relative links need the slash after the prefix
            last = quote(request.scope["path"].rpartition("/")[2])
            return RedirectResponse(f"./{last}/?{request.url.query}".removesuffix("?"), 307)
        if method == "GET" and path in STATIC:
            return _guarded(Response(STATIC[path][0], media_type=STATIC[path][1]))
        try:
            if isinstance(admitted := await self._logins.admit(request), Response):
                return _guarded(admitted, "Cache-Control", "Referrer-Policy")  # it may be the service's page
            login = admitted
            response = await run_in_threadpool(self._answer, login, method, path, await parameters(request))
            self._logins.remember(login, request, response)
            return _guarded(response)
        except CounterfoilError as error:
            return self.refusal(error, request, login)
        except ClientDisconnect:
            raise
        except Exception:
            _log.exception("The inspector failed on %a.", path)
            message = "The page could not be made. The server's log says why."
            return self.refusal(CounterfoilError("internal", message), request, login)

    def _answer(self, login: Login, method: str, path: str, given: dict[str, str]) -> Response:
        login.store.require("inspect")
        if not (route := ROUTES.get((method, path))):
            if any(path == known for _, known in ROUTES):
                raise CounterfoilError("bad_method", f"This address does not take {method[:20]}.")
            raise CounterfoilError("not_found", "There is no such page.")
        login.store.require(route.action)
        if method == "POST" and not same(given.pop("csrf", ""), login.csrf):
            login.store.audit.refused("inspect", "csrf")
            raise CounterfoilError("csrf", "The form is out of date. Nothing was changed. Reload its page.")
        return route.answer(Visit(login, path, given, self._keep, login.store.audit._last_erasure()))

    def _keep(self, session: Session) -> None:
        """What was folded from a session lasts while it is held, however many others are opened."""
        others = [kept for kept in self._recent if kept.name != session.name]
        self._recent = [*others, session][-_KEPT_SESSIONS:]

    def refusal(self, error: CounterfoilError, request: Request, login: Login | None = None) -> Response:
        status = next((status for status, codes in _STATUSES.items() if error.code in codes), 400)
        is_owner = login is not None and login.store.caller.role == "owner"
        if (
            status >= 500 and error.code != "internal" and not is_owner
        ):  # its message names the server's paths
            _log.warning("%s", error)
            error = CounterfoilError(
                error.code, "The store cannot answer just now. Its owner's log says why."
            )
        page = render(
            "refusal",
            error=error,
            login=login,
            takes_tokens=self._logins.takes_tokens,
            landing=landing(request),
            up="../" * (path_of(request).count("/") - 1),
        )
        return _guarded(HTMLResponse(page, status, REFUSAL_HEADERS.get(status)))


def landing(request: Request) -> str:
    """The page that was asked for, less any secret. Only a known one, so that no link leads elsewhere."""
    if ("GET", path := path_of(request)) not in ROUTES:
        return url("/")
    return url(path, **{**request.query_params, "token": None})


def _guarded(response: Response, *only: str) -> Response:
    for name in only or _HEADERS:
        response.headers.setdefault(name, _HEADERS[name])
    return response
