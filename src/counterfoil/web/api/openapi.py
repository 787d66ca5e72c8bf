"""The OpenAPI description of a table of operations."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from counterfoil.web.api.operations import STATUSES, Operation

_NAMES = {
    "key": (r"^[a-z]+:[A-Za-z0-9._~-]{1,200}$", "doc:report-7"),
    "id": (r"^[A-Za-z0-9._~-]{1,120}$", "chat-1"),
}
_CONDITIONS = {
    "If-Match": "Write only if the record still has this ETag.",
    "If-None-Match": "With `*`, write only if the record does not exist.",
}
_OTHER_REFUSALS = "Too many failed attempts, a Host that is not served, or trouble with the store."


class Error(msgspec.Struct):
    code: str
    message: str


class Refusal(msgspec.Struct):
    error: Error


def described(operations: Sequence[Operation]) -> dict[str, Any]:
    kinds = [kind for each in operations for kind in (each.gives, each.takes) if isinstance(kind, type)]
    _, schemas = msgspec.json.schema_components([Refusal, *kinds], ref_template="#/components/schemas/{name}")
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _operation(operation)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Counterfoil conversations",
            "version": version("counterfoil"),
            "description": "Chat records, filed under document keys. They need an owner's token.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}],
    }


def _operation(operation: Operation) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "description": "The names `.` and `..` are refused.",
            "schema": {"type": "string", "pattern": pattern},
            "example": example,
        }
        for name, (pattern, example) in _NAMES.items()
        if f"{{{name}}}" in operation.path
    ]
    writes = operation.method == "PUT"
    if writes:
        parameters += [
            {"name": name, "in": "header", "description": about, "schema": {"type": "string"}}
            for name, about in _CONDITIONS.items()
        ]
    done = {"description": "Done.", **_content(operation.gives)}
    if "{id}" in operation.path and operation.method != "DELETE":
        done["headers"] = {"ETag": {"description": "The record's version.", "schema": {"type": "string"}}}
    body = {"requestBody": {"required": writes, **_content(operation.takes)}} if operation.takes else {}
    return {
        "operationId": operation.answer.__name__,
        "summary": operation.answer.__doc__,
        "parameters": parameters,
        **body,
        "responses": {"200": done, **_refusals()},
    }


def _refusals() -> dict[str, Any]:
    codes: dict[str, list[str]] = {}
    for code, status in STATUSES.items():
        codes.setdefault(str(status), []).append(f"`{code}`")
    abouts = {status: ", ".join(named) for status, named in codes.items()} | {"default": _OTHER_REFUSALS}
    return {status: {"description": about, **_content(Refusal)} for status, about in abouts.items()}


def _content(kind: Any) -> dict[str, Any]:
    schema = {"$ref": f"#/components/schemas/{kind.__name__}"} if isinstance(kind, type) else kind
    return {"content": {"application/json": {"schema": schema}}}
