"""From 2026-07-28, a request's headers repeat parts of its body, so that a proxy can route it."""

from counterfoil.mcp.http import TASK_METHODS, VERSION_HEADER
from counterfoil.mcp.jsonrpc import Message
from counterfoil.mcp.outcome import Json, meta_of
from counterfoil.mcp.revisions import version_of
from counterfoil.values import valid_unicode


def mirrored(message: Message, input_schemas: Json) -> dict[str, str]:
    """Empty for a message of an earlier revision."""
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
