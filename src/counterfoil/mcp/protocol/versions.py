"""What the revisions of MCP require of the results and requests that the gateway makes itself."""

from counterfoil.mcp.protocol.results import Json, meta_of

_RESERVED = "io.modelcontextprotocol/"
_VERSION, _SERVER_INFO = _RESERVED + "protocolVersion", _RESERVED + "serverInfo"
_CAPABILITIES = _RESERVED + "clientCapabilities"
_CONTEXT = (_VERSION, _CAPABILITIES, _RESERVED + "clientInfo")


def is_per_request(meta: Json) -> bool:
    """Whether a request is of 2026-07-28 or later."""
    return _VERSION in meta


def version_of(meta: Json) -> str | None:
    return str(meta[_VERSION]) if _VERSION in meta else None


def client_name(params: Json) -> str | None:
    """From the parameters of `initialize`, or of any request from 2026-07-28."""
    about = meta_of(params).get(_RESERVED + "clientInfo") or params.get("clientInfo")
    name = about.get("name") if isinstance(about, dict) else None
    return name if isinstance(name, str) else None


def request_context(meta: Json) -> Json:
    """From 2026-07-28 each request carries what `initialize` used to settle. Before that, this is empty."""
    return {name: meta[name] for name in _CONTEXT if name in meta}


def plainest_context(meta: Json) -> Json:
    """The request's revision, with nothing else of its client's that a server could object to."""
    return {_VERSION: meta[_VERSION], _CAPABILITIES: {}}


def server_stamp(result: Json) -> Json:
    """The part of a result's `_meta` that names the server."""
    meta = meta_of(result)
    return {_SERVER_INFO: meta[_SERVER_INFO]} if _SERVER_INFO in meta else {}


def fitted(result: Json, request_meta: Json, stamp: Json) -> Json:
    """A result made here, or recorded under another revision, as this request's revision wants it."""
    if is_per_request(request_meta):
        return {**result, "resultType": "complete", "_meta": stamp | meta_of(result)}
    older = {name: value for name, value in result.items() if name != "resultType"}
    if not isinstance(older.get("structuredContent"), dict | None):
        older["structuredContent"] = {"result": older["structuredContent"]}
    return older
