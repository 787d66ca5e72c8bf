"""The operations on conversations. The routes and the OpenAPI description are both made from this table."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, NamedTuple

import msgspec
from starlette.datastructures import Headers
from starlette.responses import Response

from counterfoil import Conversation, CounterfoilError, Store

STATUSES = {
    "bad_key": 400,
    "bad_id": 400,
    "bad_record": 400,
    "invalid_input": 400,
    "unauthenticated": 401,
    "denied": 403,
    "disabled": 403,
    "missing": 404,
    "not_found": 404,
    "bad_method": 405,
    "conflict": 412,
    "too_large": 413,
    "not_wiped": 503,
}


class Asked(NamedTuple):
    store: Store
    headers: Headers
    body: bytes
    key: str = ""
    id: str = ""


class Operation(NamedTuple):
    """`action` is its row in the permission table. `gives` and `takes` are types, or JSON Schemas."""

    method: str
    path: str
    action: str
    answer: Callable[[Asked], Response]
    gives: Any
    takes: Any = None


class Keys(msgspec.Struct):
    keys: list[str]


class Entry(msgspec.Struct):
    id: str
    size: Annotated[int, msgspec.Meta(description="In bytes.")]
    updated: Annotated[datetime, msgspec.Meta(tz=True, description="By the store's clock.")]
    version: Annotated[str, msgspec.Meta(description="In quotes, this is the record's ETag.")]


class Listing(msgspec.Struct):
    records: list[Entry]


class Written(Entry):
    trimmed: Annotated[list[str], msgspec.Meta(description="The ids that the cap removed.")]


class Deleted(msgspec.Struct):
    deleted: Annotated[bool, msgspec.Meta(description="Whether the record existed.")]


class Selection(msgspec.Struct, forbid_unknown_fields=True):
    only: list[str] | msgspec.UnsetType = msgspec.UNSET


class Purged(msgspec.Struct):
    removed: int


def list_keys(asked: Asked) -> Response:
    """List the keys that have records."""
    return _json(Keys(asked.store.conversations.keys()))


def list_records(asked: Asked) -> Response:
    """List a key's records, newest first."""
    return _json(Listing([Entry(*_facts(record)) for record in asked.store.conversations.list(asked.key)]))


def read_record(asked: Asked) -> Response:
    """Get a record, byte for byte as it was written."""
    record = asked.store.conversations.get(asked.key, asked.id)
    data = (record.text or "").encode("utf-8", "backslashreplace")  # JSON's own escape, for a lone surrogate
    return Response(data, headers=_etag(record), media_type="application/json")


def write_record(asked: Asked) -> Response:
    """Create or replace a record."""
    match, none_match = asked.headers.get("If-Match"), asked.headers.get("If-None-Match")
    if none_match not in (None, "*") or (match and (match == "*" or "," in match)):
        raise _invalid(asked, "write", "A condition is If-Match with one ETag, or If-None-Match: *.")
    version = None if match is None else match.removeprefix("W/").strip('"')  # a proxy may weaken an ETag
    record = asked.store.conversations.write(
        asked.key, asked.id, asked.body, if_version=version, if_absent=none_match is not None
    )
    return _json(Written(*_facts(record), list(record.trimmed)), _etag(record))


def delete_record(asked: Asked) -> Response:
    """Remove a record for good. That it does not exist is no error."""
    if "If-Match" in asked.headers:
        raise _invalid(asked, "delete", "A delete cannot be conditional. Send it without If-Match.")
    return _json(Deleted(asked.store.conversations.delete(asked.key, asked.id)))


def purge_records(asked: Asked) -> Response:
    """Remove a key's records for good, or `only` those named. An empty `only` removes nothing."""
    try:
        only = msgspec.json.decode(asked.body or b"{}", type=Selection).only
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise _invalid(asked, "purge", 'The body is {} for all records, or {"only": [ids]}.') from None
    return _json(Purged(asked.store.conversations.purge(asked.key, None if only is msgspec.UNSET else only)))


_ALL, _KEY, _RECORD = "/api/conversations", "/api/conversations/{key}", "/api/conversations/{key}/{id}"
_ANY_JSON = {"description": "Any JSON text."}

OPERATIONS = [
    Operation("GET", _ALL, "conversations.keys", list_keys, Keys),
    Operation("GET", _KEY, "conversations.list", list_records, Listing),
    Operation("GET", _RECORD, "conversations.read", read_record, _ANY_JSON),
    Operation("PUT", _RECORD, "conversations.write", write_record, Written, _ANY_JSON),
    Operation("DELETE", _RECORD, "conversations.delete", delete_record, Deleted),
    # Not a DELETE of the key, which is what a client makes of a DELETE of the id ".".
    Operation("POST", "/api/purge/{key}", "conversations.purge", purge_records, Purged, Selection),
]


def _facts(record: Conversation) -> tuple[str, int, datetime, str]:
    return record.id, record.size, record.updated, record.version


def _etag(record: Conversation) -> dict[str, str]:
    return {"ETag": f'"{record.version}"'}


def _json(answer: msgspec.Struct, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(answer), headers=headers, media_type="application/json")


def _invalid(asked: Asked, verb: str, advice: str) -> CounterfoilError:
    asked.store.audit.refused(f"conversations.{verb}", "invalid_input")
    return CounterfoilError("invalid_input", f"{advice} Nothing was changed.")
