"""Values on their way in and out: lossless in the store, valid Unicode and strict JSON on the wire."""

import dataclasses
import hashlib
import json
import math
import re
import secrets
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from counterfoil.errors import CounterfoilError

Content = str | list[Any]  # what a model sees of a result: text, or its provider's blocks
Since = datetime | timedelta | float | None  # a time, or an age

# What stands where a scrub has removed a secret. JSON never escapes any of its characters, so it is the
# same at every depth of nesting.
SCRUB_MARK = "[counterfoil:scrubbed]"

_RECALL_UNDER_ANY_PREFIX = re.compile(r"(?i)(?:^|[^a-z])recall$")
_BASE_32 = b"abcdefghijklmnopqrstuvwxyz234567" * 8  # a character for each value of a byte
_SURROGATE = re.compile("[\ud800-\udfff]")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>)")
_UNPACKABLE_TEXT, _UNPACKABLE_INT = 1, 2
_SCALARS = frozenset((str, int, float, bool, bytes, type(None)))


def to_bytes(text: str) -> bytes:
    """UTF-8 that keeps lone surrogates."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    """The inverse of `to_bytes`. Bytes that no text gave come back as U+FFFD."""
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return data.decode("utf-8", "replace")


def valid_unicode(text: str) -> str:
    """The text, as long as before, with U+FFFD for each lone surrogate."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


def strict(value: Any) -> Any:
    """A copy that strict JSON can hold. NaN and the infinities become their names, as strings."""
    if isinstance(value, str):
        return valid_unicode(value)
    if isinstance(value, dict):
        return {valid_unicode(str(name)): strict(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return value


def strict_json(value: Any) -> str:
    try:
        return valid_unicode(json.dumps(value, ensure_ascii=False, allow_nan=False))
    except (TypeError, ValueError):
        return json.dumps(strict(value), ensure_ascii=False)


def plain(value: Any, max_depth: int, what: str) -> Any:
    """A copy made of dicts, lists and scalars alone, with the nearest such form for any other object."""
    try:
        return _plain(value, max_depth)
    except RecursionError:
        raise too_deep(what, max_depth) from None


def _plain(item: Any, levels: int) -> Any:
    if type(item) in _SCALARS:
        return item
    if levels <= 0:
        raise RecursionError
    if type(item) is list:  # before the slower test for any mapping
        return [_plain(child, levels - 1) for child in item]
    if type(item) is dict or isinstance(item, Mapping):
        return {_name(name): _plain(child, levels - 1) for name, child in item.items()}
    if isinstance(item, list | tuple):
        return _plain(list(item), levels)
    return _plain(_nearest_builtin(item), levels - 1)


def too_deep(what: str, max_depth: int) -> CounterfoilError:
    return CounterfoilError(
        "too_deep", f"The nesting of {what} is over the limit of {max_depth} levels. Flatten it."
    )


def _name(name: Any) -> str:
    return name if type(name) is str else str(name)


def _nearest_builtin(item: Any) -> Any:
    if not isinstance(item, type) and callable(dump := getattr(item, "model_dump", None)):
        return dump()
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)  # iteration order differs between processes
    if isinstance(item, bytearray | memoryview):
        return bytes(item)
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    try:
        return msgspec.to_builtins(item)
    except TypeError:
        pass
    for scalar, convert in ((str, str.__str__), (int, int), (float, float)):
        if isinstance(item, scalar):
            return convert(item)
    return _ADDRESS.sub("", str(item))  # or the same call would look new in each process


def parsed_arguments(arguments: Mapping[str, Any] | str | None, max_depth: int) -> dict[str, Any]:
    """A copy of a call's arguments, which may be the JSON text that a model wrote."""
    if isinstance(arguments, str):
        try:
            is_shallow = arguments.count("{") + arguments.count("[") <= max_depth
            arguments = _decoded(arguments)
            if is_shallow and type(arguments) is dict:  # already a plain copy
                return arguments
        except RecursionError:
            raise too_deep("the arguments", max_depth) from None
        except ValueError as error:
            raise _invalid_arguments(f"are not valid JSON ({error}), and may have been cut off") from None
    if arguments is not None and not isinstance(arguments, Mapping):
        raise _invalid_arguments(f"are a {type(arguments).__name__}")
    copy: dict[str, Any] = plain(arguments or {}, max_depth, "the arguments")
    return copy


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeEncodeError):  # it is quicker, but refuses NaN and lone surrogates
        return json.loads(text) if text.strip() else None


def _invalid_arguments(how: str) -> CounterfoilError:
    return CounterfoilError("invalid_arguments", f"The arguments {how}. Send them as one whole JSON object.")


def is_recall(tool: str) -> bool:
    return _RECALL_UNDER_ANY_PREFIX.search(tool) is not None


def random_name(chars: int) -> str:
    return secrets.token_bytes(chars).translate(_BASE_32).decode()


def moment(at_ms: int) -> datetime:
    return datetime.fromtimestamp(at_ms / 1000, UTC)


def start_ms(since: Since) -> int:
    """When a query's period begins. A time with no zone is local."""
    if isinstance(since, datetime):
        return max(math.ceil(round(since.timestamp() * 1000, 3)), 0) if since.year > 1970 else 0
    seconds = since.total_seconds() if isinstance(since, timedelta) else since
    if seconds is None:
        return 0
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise CounterfoilError(
            "invalid_input", f"`since` is a datetime, or an age as a timedelta or in seconds, not {since!r}."
        )
    return int(max(time.time() - seconds, 0) * 1000)


def checked_limit(limit: object) -> int | None:
    if limit is None or (type(limit) is int and limit >= 0):
        return limit and min(limit, 2**62)
    raise CounterfoilError("invalid_input", f"`limit` is a whole number, 0 or more, not {limit!r}.")


def digest(*parts: Any) -> bytes:
    """16 bytes that are equal for equal plain values, whatever their key order, and for 1 and 1.0."""
    return hashlib.sha256(pack(_canonical(parts))).digest()[:16]


def _canonical(value: Any) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value)}
    if isinstance(value, (list, tuple)):
        return [_canonical(item) for item in value]
    if isinstance(value, float):
        return int(value) if value.is_integer() else math.nan if math.isnan(value) else float(value)
    return value


class _Escaped:
    """A scalar that MessagePack has no type for. Unlike `Ext` it can be a dict's key."""

    def __init__(self, code: int, data: bytes) -> None:
        self.ext = msgspec.msgpack.Ext(code, data)


def _escape(value: Any) -> Any:
    if isinstance(value, str) and _SURROGATE.search(value):
        return _Escaped(_UNPACKABLE_TEXT, to_bytes(value))
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return _Escaped(_UNPACKABLE_INT, hex(value).encode())
    if isinstance(value, dict):
        return {_escape(name): _escape(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape(item) for item in value]
    return value


def _unescape(code: int, data: memoryview) -> Any:
    return to_text(bytes(data)) if code == _UNPACKABLE_TEXT else int(bytes(data), 16)


_encoder = msgspec.msgpack.Encoder(enc_hook=lambda escaped: escaped.ext)
_decoder = msgspec.msgpack.Decoder(ext_hook=_unescape)


def pack(value: Any) -> bytes:
    """Plain values and structs as MessagePack, with nothing lost."""
    try:
        return _encoder.encode(value)
    except (UnicodeEncodeError, OverflowError):
        return _encoder.encode(_escape(msgspec.to_builtins(value, builtin_types=(bytes,))))


def unpack(data: bytes) -> Any:
    return _decoder.decode(data)
