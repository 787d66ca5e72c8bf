"""The routes, and the checks that every request passes before it reaches one."""

import logging
import socket
from collections.abc import Callable
from importlib.resources import files
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from counterfoil import CounterfoilError, Session, Store
from counterfoil.web.addresses import Site
from counterfoil.web.guard import Guard
from counterfoil.web.inspector.logins import Logins, same
from counterfoil.web.inspector.pages import artifacts, cost, edits, records, sessions, timeline, unknown, view
from counterfoil.web.inspector.rendering import render, url
from counterfoil.web.inspector.visits import Visit

# Names go in the query, since a session may be called `..` or hold a slash.
ROUTES: dict[tuple[str, str], Callable[[Visit], Response]] = {
    ("GET", "/"): sessions.listing,
    ("GET", "/pulse"): sessions.pulse,
    ("GET", "/timeline"): timeline.timeline,
    ("GET", "/event"): timeline.event,
    ("GET", "/view"): view.view,
    ("GET", "/cost"): cost.cost,
    ("GET", "/edits"): edits.edits,
    ("GET", "/drift"): edits.drift,
    ("GET", "/artifacts"): artifacts.listing,
    ("GET", "/artifact"): artifacts.artifact,
    ("GET", "/download"): artifacts.download,
    ("GET", "/image"): artifacts.image,
    ("GET", "/unknown"): unknown.listing,
    ("POST", "/settle"): unknown.settle,
    ("GET", "/conversations"): records.conversations,
    ("GET", "/audit"): records.audit,
}

_STATIC = {"/inspector.css": "text/css", "/inspector.js": "text/javascript", "/icon.svg": "image/svg+xml"}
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
_FORM_BYTES = 1024 * 1024
_STATUSES = {
    401: ("unauthenticated",),  # a wrong secret, which the guard counts. Showing none is no attempt.
    403: ("not_logged_in", "denied", "csrf"),
    404: ("not_found", "missing", "deleted", "session_deleted"),
    405: ("bad_method",),
    409: ("not_unknown",),
    413: ("too_large",),
    500: ("damaged", "io_error", "internal"),
    503: ("busy", "disk_full", "read_only", "unreachable"),
}


def inspector(store: Store, listener: socket.socket, secret: str) -> ASGIApp:
    """Any page's address logs in, if it has `?token=` with `secret` or with an owner's token."""
    # Cookies are shared between the ports of a host, so each inspector names its own.
    return _Guard(store, listener, Logins(store, secret, f"counterfoil_{listener.getsockname()[1]}"))


class _Guard(Guard):
    def __init__(self, store: Store, listener: socket.socket, logins: Logins) -> None:
        super().__init__(_Pages(logins), store, Site(listener), action="inspect")
        self._logins = logins

    def _is_known(self, headers: Headers) -> bool:
        """Someone who guesses must not shut out those who are logged in."""
        return self._logins.by_cookie(headers) is not None


class _Pages:
    def __init__(self, logins: Logins) -> None:
        self._logins = logins
        self._recent: list[Session] = []
        self._static = {path: (files(__package__) / f"static{path}").read_bytes() for path in _STATIC}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            given = await _form(request) if request.method == "POST" else dict(request.query_params)
            response = await run_in_threadpool(self._answer, request, given)
        except CounterfoilError as error:
            response = _refusal(error, request)
        except Exception:
            logging.getLogger("counterfoil").exception("The inspector failed on %a.", scope["path"])
            message = "The page could not be made. The terminal that runs `counterfoil ui` says why."
            response = _refusal(CounterfoilError("internal", message), request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        await response(scope, receive, send)

    def _answer(self, request: Request, given: dict[str, str]) -> Response:
        method, path = request.method.replace("HEAD", "GET"), request.scope["path"]
        if method == "GET" and path in _STATIC:
            return Response(self._static[path], media_type=_STATIC[path])
        if "token" in given:
            value = self._logins.start(given.pop("token").strip())
            response = RedirectResponse(_landing(request), 303)
            response.set_cookie(self._logins.cookie_name, value, httponly=True, samesite="lax")
            return response
        login = self._logins.find(request.headers)
        store = self._logins.store_for(login.secret)
        if (method, path) not in ROUTES:
            if any(path == known for _, known in ROUTES):
                raise CounterfoilError("bad_method", f"This address does not take {method[:20]}.")
            raise CounterfoilError("not_found", "There is no such page.")
        if method == "POST" and not same(given.pop("csrf", ""), login.csrf):
            store.audit.refused("inspect", "csrf")
            raise CounterfoilError("csrf", "The form is out of date. Nothing was changed. Reload its page.")
        return ROUTES[method, path](Visit(store, path, given, login.csrf, self._keep))

    def _keep(self, session: Session) -> None:
        """What was folded from a session lasts while it is held, however many others the list opens."""
        others = [kept for kept in self._recent if kept.name != session.name]
        self._recent = [*others, session][-_KEPT_SESSIONS:]


async def _form(request: Request) -> dict[str, str]:
    if len(body := await request.body()) > _FORM_BYTES:
        raise CounterfoilError("too_large", f"A form holds at most {_FORM_BYTES:,} bytes. Shorten it.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _landing(request: Request) -> str:
    """The page that was asked for, less its secret. Only a known one, so that no link leads elsewhere."""
    if ("GET", path := request.scope["path"]) not in ROUTES:
        return "/"
    return url(path, **{**request.query_params, "token": None})


def _refusal(error: CounterfoilError, request: Request) -> Response:
    status = next((status for status, codes in _STATUSES.items() if error.code in codes), 400)
    page = render("refusal", error=error, status=status, landing=_landing(request))
    return HTMLResponse(page, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
