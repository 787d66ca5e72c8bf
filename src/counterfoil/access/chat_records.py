"""What a conversation's key, id and record may be, and how a record is kept."""

import json
import re
import zlib
from collections.abc import Iterator

from counterfoil.artifacts.bodies.chunks import compress, decompress
from counterfoil.db import Database
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits

_NAME = r"(?!\.\.?$)[A-Za-z0-9._~-]"
_LONGEST_KIND = 1_000  # an index of PostgreSQL takes no more than 2,700 bytes
KEY = re.compile(rf"[a-z]{{1,{_LONGEST_KIND}}}:{_NAME}[A-Za-z0-9._~-]{{0,199}}")
ID = re.compile(rf"{_NAME}[A-Za-z0-9._~-]{{0,119}}")

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKET = re.compile(r"[][{}]")


def matching(pattern: re.Pattern[str], text: object) -> str | None:
    """The text if it is well formed. What is not may be misplaced content, and is never logged."""
    return text if isinstance(text, str) and pattern.fullmatch(text) else None


def check_key(key: object) -> None:
    if not matching(KEY, key):
        raise CounterfoilError(
            "bad_key",
            f"{_shown(key)} is not a key. A key is lower-case letters, a colon, and 1 to 200 of "
            "A-Za-z0-9._~- other than . or .. alone, such as doc:report-7.",
        )


def check_id(id: object) -> None:
    if not matching(ID, id):
        raise CounterfoilError(
            "bad_id",
            f"{_shown(id)} is not an id. An id is 1 to 120 of A-Za-z0-9._~- other than . or .. alone.",
        )


def _shown(name: object) -> str:
    return ascii(name[:60]) if isinstance(name, str) else f"A value of type {type(name).__name__}"


def checked_record(record: object, limits: Limits) -> bytes:
    """The bytes of a JSON text. A byte-order mark before it is allowed, and kept."""
    if not isinstance(record, str | bytes):
        raise _bad(f"is a {type(record).__name__}, not text", "Pass it through json.dumps first.")
    data = record if isinstance(record, bytes) else record.encode("utf-8", "surrogatepass")
    if len(data) > limits.conversation_bytes:
        raise too_large(len(data), limits)
    text = _decoded(data) if isinstance(record, bytes) else record
    text = text.removeprefix("\ufeff")
    if _is_deeper(text, limits.json_depth):
        raise _bad(f"is nested over the limit of {limits.json_depth} levels", "Flatten it.")
    try:
        # Numbers are only checked: Python refuses to convert a long one.
        json.loads(text, parse_int=len, parse_float=len, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        where = f"at line {error.lineno}, column {error.colno}"
        raise _bad(f"is not JSON: {error.msg.removesuffix(' at')} {where}", "Send one JSON value.") from None
    except RecursionError:
        raise _bad("is nested too deeply to be checked", "Flatten it.") from None
    return data


def too_large(size_bytes: int, limits: Limits) -> CounterfoilError:
    return CounterfoilError(
        "too_large",
        f"The record is {size_bytes} bytes, over the limit of {limits.conversation_bytes} bytes. "
        "Nothing was written. Split it, or raise Limits.conversation_bytes.",
    )


def _decoded(data: bytes) -> str:
    if (encoding := json.detect_encoding(data)) not in ("utf-8", "utf-8-sig"):
        raise _bad(f"looks like {encoding.upper()}, and JSON is UTF-8", "Save it as UTF-8.")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _bad(f"is not UTF-8 at line {line}, byte {error.start}", "Save it as UTF-8.") from None


def _is_deeper(text: str, max_depth: int) -> bool:
    depth = 0
    for bracket in _BRACKET.findall(_STRING.sub("", text)):
        depth += 1 if bracket in "[{" else -1
        if depth > max_depth:
            return True
    return False


def _refuse_constant(name: str) -> None:
    raise _bad(f"holds {name}, which JSON does not allow", "Write null or a string instead.")


def _bad(how: str, advice: str) -> CounterfoilError:
    return CounterfoilError("bad_record", f"The record {how}. Nothing was written. {advice}")


def sealed(data: bytes) -> tuple[int, int, bytes]:
    """The columns `size_bytes`, `checksum` and `data`."""
    compressed = compress(data)
    return len(data), zlib.crc32(compressed), compressed


def _is_whole(checksum: int, compressed: object) -> bool:
    return isinstance(compressed, bytes) and zlib.crc32(compressed) == checksum


def damaged_records(db: Database, tenant: str) -> Iterator[tuple[str, str]]:
    """The key and id of each."""
    with db.read() as tx:
        for key, id in tx.all("SELECT key, id FROM conversations WHERE tenant = ?", tenant):
            sql = "SELECT checksum, data FROM conversations WHERE tenant = ? AND key = ? AND id = ?"
            if not all(_is_whole(*row) for row in tx.all(sql, tenant, key, id)):
                yield key, id


def unsealed(checksum: int, compressed: bytes) -> bytes:
    if not _is_whole(checksum, compressed):
        raise CounterfoilError(
            "damaged", "The record fails its checksum. Write it again, delete it, or restore a backup."
        )
    return decompress(compressed)
