"""The JSON API for owners, as an ASGI app.

It authenticates nobody. The guard in front of it puts the caller's store in `scope["counterfoil.store"]`.
"""

from functools import partial

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from counterfoil import CounterfoilError, Store
from counterfoil.values import valid_unicode
from counterfoil.web.api.openapi import described
from counterfoil.web.api.operations import OPERATIONS as _CONVERSATIONS
from counterfoil.web.api.operations import STATUSES, Asked, Operation

__all__ = ["OPERATIONS", "app"]

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def describe(asked: Asked) -> Response:
    """Get this description."""
    return JSONResponse(described(OPERATIONS))


OPERATIONS = [*_CONVERSATIONS, Operation("GET", "/api/openapi.json", "inspect", describe, {"type": "object"})]


async def _answer(by_method: dict[str, Operation], request: Request) -> Response:
    store: Store = request.scope["counterfoil.store"]
    operation = by_method["GET" if request.method == "HEAD" else request.method]
    try:
        if not store.caller.may(operation.action):  # before anything else, so that an agent learns nothing
            await run_in_threadpool(store.require, operation.action)
        try:
            asked = await _understood(request, store)
        except CounterfoilError as error:
            await run_in_threadpool(store.audit.refused, operation.action, error.code)
            raise
        response = await run_in_threadpool(operation.answer, asked)
    except CounterfoilError as error:
        if error.code not in STATUSES:
            raise  # the store's own trouble, which the guard logs and keeps from the caller
        return _refusal(error.code, error.message)
    response.headers.update(_HEADERS)
    return response


async def _understood(request: Request, store: Store) -> Asked:
    if b"%2f" in (request.scope.get("raw_path") or b"").lower():
        raise CounterfoilError("bad_key", "Neither a key nor an id can hold a slash.")
    if request.scope["query_string"]:  # or a purge with ?only=... would remove everything
        raise CounterfoilError("invalid_input", "No route takes a query. See /api/openapi.json.")
    most, size_bytes, pieces = store.limits.conversation_bytes, 0, []
    try:
        async for piece in request.stream():  # to its end, so that the refusal can name its size
            size_bytes += len(piece)
            if size_bytes <= most:
                pieces.append(piece)
    except ClientDisconnect:
        raise CounterfoilError("invalid_input", "The body was cut off. Nothing was changed.") from None
    if size_bytes > most:
        raise CounterfoilError(
            "too_large",
            f"The body is {size_bytes} bytes, over the limit of {most} bytes. Nothing was written. Split it.",
        )
    return Asked(store, request.headers, b"".join(pieces), **request.path_params)


def _refusal(code: str, message: str) -> Response:
    error = {"code": code, "message": valid_unicode(message)}
    return JSONResponse({"error": error}, STATUSES[code], _HEADERS)


def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = "bad_method" if error.status_code == 405 else "not_found"
    response = _refusal(code, "There is no such operation. See /api/openapi.json.")
    response.headers.update(error.headers or {})
    return response


def _route(path: str) -> Route:
    by_method = {operation.method: operation for operation in OPERATIONS if operation.path == path}
    return Route(path, partial(_answer, by_method), methods=by_method)


app = Starlette(
    routes=[_route(path) for path in dict.fromkeys(operation.path for operation in OPERATIONS)],
    exception_handlers={HTTPException: _no_route},
)
app.router.redirect_slashes = False  # an empty id must not become a request about its whole key
