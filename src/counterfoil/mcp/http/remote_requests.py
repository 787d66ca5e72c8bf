"""One HTTP request to a remote server: its headers, and what its failure means."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import httpx2
import msgspec

from counterfoil.mcp.http import EVENTS, JSON, SESSION_HEADER, TASK_METHODS, VERSION_HEADER
from counterfoil.mcp.jsonrpc import Message, ServerRefusal
from counterfoil.mcp.outcome import Json, meta_of
from counterfoil.mcp.revisions import version_of
from counterfoil.values import valid_unicode

_REFUSAL_BYTES = 64 * 1024
_GAVE_UP_WAITING = (408, 499)  # a proxy may say so while the server is at work


class SessionGone(ServerRefusal):
    """The server does not know the session that the request names."""


def mirrored(message: Message, input_schemas: Json) -> dict[str, str]:
    """From 2026-07-28, headers repeat parts of the body so that a proxy can route it. Before, none do."""
    params, method = message.params, message.method or ""
    if (version := version_of(meta_of(params))) is None:
        return {}
    from mcp.shared import inbound  # slow to import, and so not on the way to an older server

    headers = {VERSION_HEADER: version, "mcp-method": method}
    name = params.get("taskId" if method in TASK_METHODS else inbound.NAME_BEARING_METHODS.get(method, ""))
    if isinstance(name, str):
        headers["mcp-name"] = name
    headers = {header: inbound.encode_header_value(valid_unicode(value)) for header, value in headers.items()}
    schema = input_schemas.get(name) if method == "tools/call" and isinstance(name, str) else None
    if schema and inbound.find_invalid_x_mcp_header(schema) is None:
        headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params.get("arguments") or {})
    return headers


@asynccontextmanager
async def opened(
    client: httpx2.AsyncClient, url: str, method: str, headers: Mapping[str, str], data: bytes | None = None
) -> AsyncIterator[httpx2.Response]:
    kinds = {"accept": EVENTS} if data is None else {"accept": f"{JSON}, {EVENTS}", "content-type": JSON}
    request = client.build_request(method, url, headers={**kinds, **headers}, content=data)
    response = await client.send(request, stream=True)
    try:
        moved = response.next_request
        # Such as to /mcp/. Any other place must not get the owner's headers.
        if moved and response.status_code in (307, 308) and _origin(moved.url) == _origin(request.url):
            await response.aclose()
            response = await client.send(moved, stream=True)
        if 300 <= response.status_code < 500 and response.status_code not in _GAVE_UP_WAITING:
            raise await _refusal(response, SESSION_HEADER in headers)
        yield response
    finally:
        await response.aclose()


async def _refusal(response: httpx2.Response, had_session: bool) -> ServerRefusal:
    details = None
    with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError, RecursionError):
        body = b""
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) > _REFUSAL_BYTES:
                break
        error = msgspec.json.decode(body)["error"]
        details = error if isinstance(error["code"], int) and isinstance(error["message"], str) else None
    status = response.status_code
    advice = "Check the gateway's --header." if status in (401, 403) else "Check the gateway's --url."
    kind = SessionGone if status == 404 and had_session else ServerRefusal
    return kind(f"The server refused the request with HTTP {status}. Nothing ran. {advice}", details)


def _origin(url: httpx2.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def cause_of(error: Exception) -> str:
    """Never the URL, which may hold a secret."""
    if isinstance(error, httpx2.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    return str(error) if isinstance(error, httpx2.NetworkError) and str(error) else type(error).__name__
