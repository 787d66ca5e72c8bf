"""What every HTTP request must get past, whichever app it is for."""

import logging
import time
from collections import Counter
from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from counterfoil import CounterfoilError, Store
from counterfoil.web.addresses import Site

STORE = "counterfoil.store"  # in the scope: the store as the caller may use it
HEALTH = "/health"

_log = logging.getLogger("counterfoil")
_WINDOW_SECONDS = 60
_STATUSES = {
    "unauthenticated": 401,
    "bad_origin": 403,
    "denied": 403,
    "not_found": 404,
    "bad_method": 405,
    "too_large": 413,
    "bad_host": 421,
    "too_many_attempts": 429,
    "internal": 500,
}
REFUSAL_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": str(_WINDOW_SECONDS)}}


def unauthenticated() -> CounterfoilError:
    return CounterfoilError(
        "unauthenticated",
        "The token is missing, wrong, expired or revoked. `counterfoil token create` makes one.",
    )


def refusal(error: CounterfoilError) -> Response:
    status, message = _STATUSES.get(error.code, 503), error.message
    if error.code not in _STATUSES:  # the server's own trouble, whose message names its paths
        message = "The server cannot do that just now. Retry, or tell its owner, whose log has the cause."
    return JSONResponse(
        {"error": {"code": error.code, "message": message}}, status, REFUSAL_HEADERS.get(status)
    )


class _Tally:
    """Counts for each address, begun anew every minute."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._counts: Counter[str] = Counter()

    def add(self, address: str, count: int = 1) -> int:
        if time.monotonic() - self._since > _WINDOW_SECONDS or not self._counts:
            self._since, self._counts = time.monotonic(), Counter()
        if count:
            self._counts[address] += count
        return self._counts[address]


class Guard:
    """Checks Host, Origin, failed attempts and body size, answers /health, and hides tracebacks.

    It authenticates nobody: `TokenGuard` does. An app with a login of its own answers a failed attempt
    with 401, and that is counted here. Refusals are audited under `action`.
    """

    def __init__(self, app: ASGIApp, store: Store, site: Site, action: str = "http") -> None:
        self._app, self._store, self._site, self._action = app, store, site, action
        self._failures, self._audited = _Tally(), _Tally()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        has_begun = has_ended = False

        async def watched(message: Message) -> None:
            nonlocal has_begun, has_ended
            has_begun = True
            has_ended = message["type"] != "http.response.start" and not message.get("more_body")
            if message.get("status") == 401:
                self._failures.add(_address(scope))
            await send(message)

        try:
            await self._pass_on(scope, receive, watched)
        except ClientDisconnect:
            return
        except Exception as error:
            if not isinstance(error, CounterfoilError):
                _log.exception("A request failed.")
                error = CounterfoilError("internal", "The request failed. The server's log has more.")
            elif error.code not in _STATUSES:
                _log.warning("%s", error)
            if not has_begun:
                await self._refusal(error, scope)(scope, receive, watched)
            return
        # The app leaves a response unfinished when the client has gone, or its token has ended.
        if not has_begun:
            await refusal(unauthenticated())(scope, receive, send)
        elif not has_ended:
            await send({"type": "http.response.body"})

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = ",".join(headers.getlist("host"))
        if not self._site.allows_host(host):
            raise await self._refused(scope, "bad_host", "This server does not go by the name in Host.")
        if not all(self._site.allows_origin(origin, host) for origin in headers.getlist("origin")):
            raise await self._refused(scope, "bad_origin", "Pages of that origin may not call this server.")
        if scope["path"] == HEALTH and scope["method"] in ("GET", "HEAD"):
            await run_in_threadpool(self._touch_store)
            await JSONResponse({"status": "ok"})(scope, receive, send)
            return
        is_locked_out = self._failures.add(_address(scope), 0) >= self._store.limits.failed_logins
        if is_locked_out and not self._is_spared(scope):
            advice = "Too many attempts from this address have failed. Wait a minute."
            raise await self._refused(scope, "too_many_attempts", advice)
        scope[STORE] = await self._admit(headers)
        unread = [{"type": "http.request", "body": await self._body(Request(scope, receive))}]

        async def replay() -> Message:
            return unread.pop() if unread else await self._departure(headers, receive)

        await self._app(scope, replay, send)

    async def _admit(self, headers: Headers) -> Store:
        return self._store

    async def _departure(self, headers: Headers, receive: Receive) -> Message:
        return await receive()

    def _is_spared(self, scope: Scope) -> bool:
        """Whether a request goes through although too many attempts from its address have failed."""
        return False

    def _refusal(self, error: CounterfoilError, scope: Scope) -> Response:
        return refusal(error)

    async def _body(self, request: Request) -> bytes:
        most = self._store.limits.message_bytes
        declared, size_bytes, pieces = int(request.headers.get("content-length", 0)), 0, []
        if declared <= most:
            async for piece in request.stream():
                pieces.append(piece)
                if (size_bytes := size_bytes + len(piece)) > most:
                    break
        if (size_bytes := max(size_bytes, declared)) > most:
            problem = f"The body has {size_bytes} bytes or more, over the limit of {most}. Nothing was done."
            raise await self._refused(request.scope, "too_large", problem)
        return b"".join(pieces)

    async def _refused(self, scope: Scope, code: str, message: str) -> CounterfoilError:
        # A stranger must not be able to fill the disk through the log.
        is_logged = self._audited.add(f"{_address(scope)} {code}") <= self._store.limits.failed_logins
        if is_logged or STORE in scope:
            with suppress(CounterfoilError):
                await run_in_threadpool(scope.get(STORE, self._store).audit.refused, self._action, code)
        return CounterfoilError(code, message)

    def _touch_store(self) -> None:
        try:
            self._store.artifacts.info("cf_0000000000000")
        except CounterfoilError as error:
            if error.code != "not_found":
                raise


def _address(scope: Scope) -> str:
    return str((scope.get("client") or ("",))[0])
