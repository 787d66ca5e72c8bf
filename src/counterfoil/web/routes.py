"""Every route of `wrap --http` and `serve --http`, and the permission that each needs."""

from collections.abc import Collection
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from counterfoil import CounterfoilError, Store
from counterfoil.web import api
from counterfoil.web.addresses import Site
from counterfoil.web.guard import HEALTH, STORE, refusal
from counterfoil.web.token_guard import TokenGuard

MCP = "/mcp"


class Route(NamedTuple):
    method: str
    path: str
    action: str | None  # None if it is open to all


ROUTES = [
    Route("GET", HEALTH, None),
    *(Route(method, MCP, "tools") for method in ("POST", "GET", "DELETE")),
    *(Route(operation.method, operation.path, operation.action) for operation in api.OPERATIONS),
]


def application(
    mcp: ASGIApp, store: Store, site: Site, *, needs_token: bool, tenants: Collection[str]
) -> ASGIApp:
    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith("/api/"):
            await api.app(scope, receive, send)  # which checks each permission itself
            return
        actions = {each.method: each.action for each in ROUTES if each.path == scope["path"].rstrip("/")}
        if not any(actions.values()):
            raise CounterfoilError("not_found", f"There is no such route. MCP is at {MCP}.")
        if not (action := actions.get(scope["method"])):
            response = refusal(CounterfoilError("bad_method", f"{MCP} takes {', '.join(actions)}."))
            response.headers["Allow"] = ", ".join(actions)
            await response(scope, receive, send)
            return
        if not scope[STORE].caller.may(action):
            await run_in_threadpool(scope[STORE].require, action)
        await mcp(scope, receive, send)

    guarded = TokenGuard(route, store, site, is_optional=not needs_token, tenants=tenants)
    if not site.origins:
        return guarded
    methods, shown = sorted({each.method for each in ROUTES}), ["Mcp-Session-Id", "ETag"]
    return CORSMiddleware(guarded, list(site.origins), methods, allow_headers=["*"], expose_headers=shown)
