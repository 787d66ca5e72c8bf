"""Artifacts: listed, paged, searched and downloaded. Stored bytes are never served as a page."""

import re
import time
from contextlib import suppress
from functools import partial

from starlette.responses import Response, StreamingResponse

from counterfoil import Artifact, CounterfoilError, Store
from counterfoil.web.inspector import excerpts
from counterfoil.web.inspector.pages.frame import session_page
from counterfoil.web.inspector.visits import Visit

_PAGE = 30
_SEARCHED, _SEARCH_SECONDS, _LONGEST_SEARCH = 5_000, 2, 1_000
_ASKED_WRONGLY = ("bad_", "out_of_range", "not_json", "too_", "query_")
# Judged by the bytes and not by the stored type. SVG is left out, since it can hold scripts.
_IMAGES = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)
_SUFFIXES = {"text/plain": "txt", "application/json": "json"}
_INERT = {"Content-Security-Policy": "default-src 'none'; sandbox"}


def listing(visit: Visit) -> Response:
    """A search reads on until it has a page or its time is up, and then offers the next stretch."""
    name, text = visit.text("session") or None, visit.text("q").strip()
    start = end = visit.number("offset") or 0
    handles = visit.store.handles(session=name, offset=start, limit=(_SEARCHED if text else _PAGE) + 1)
    if len(text) > _LONGEST_SEARCH:
        raise CounterfoilError("invalid_input", f"A search is at most {_LONGEST_SEARCH:,} characters.")
    rows: list[tuple[Artifact, str]] = []
    deadline = time.monotonic() + _SEARCH_SECONDS
    for handle in handles[: _SEARCHED if text else _PAGE]:
        end += 1
        with suppress(CounterfoilError):  # deleted just now, or damaged, which `check` reports
            info = visit.store.artifacts.info(handle)
            if (line := _telling_line(visit.store, info, text)) is not None:
                rows.append((info, line))
        if len(rows) == _PAGE or (text and time.monotonic() > deadline):
            break
    page = partial(session_page, visit) if name else visit.page
    has_more = end < start + len(handles)
    return page("artifacts", rows=rows, start=start, end=end, page_size=_PAGE, has_more=has_more)


def _telling_line(store: Store, info: Artifact, text: str) -> str | None:
    """The first line that holds `text`, or the opening if its name does. None if neither does."""
    if text.casefold() not in f"{info.handle} {info.label or info.tool or ''}".casefold():
        return excerpts.first_match(store, info, text)
    return (
        "" if _is_binary(info, store.artifacts.read(info.handle, 0, 16)) else excerpts.first_line(store, info)
    )


def _is_binary(info: Artifact, start: bytes) -> bool:
    return bool(_image_format(start)) or info.content_type == "application/octet-stream"


def artifact(visit: Visit) -> Response:
    info = visit.store.artifacts.info(visit.text("handle"))
    start = visit.store.artifacts.read(info.handle, 0, 256)
    image, excerpt, problem = _image_format(start), None, None
    try:
        if visit.text("q"):
            excerpt = excerpts.search(visit, info)
        elif not _is_binary(info, start) or visit.text("as"):
            excerpt = excerpts.page(visit, info)
    except CounterfoilError as error:
        if not error.code.startswith(_ASKED_WRONGLY):
            raise
        problem = error.message
    hexadecimal = "\n".join(start[at : at + 16].hex(" ") for at in range(0, len(start), 16))
    return visit.page("artifact", info=info, image=image, excerpt=excerpt, problem=problem, start=hexadecimal)


def download(visit: Visit) -> Response:
    info = visit.store.artifacts.info(visit.text("handle"))
    start = visit.store.artifacts.read(info.handle, 0, 16)
    suffix = _image_format(start) or _SUFFIXES.get(excerpts.media_type(info))
    disposition = f'attachment; filename="{info.handle}.{suffix or "bin"}"'
    return _bytes(visit, info, "application/octet-stream", {"Content-Disposition": disposition})


def image(visit: Visit) -> Response:
    info = visit.store.artifacts.info(visit.text("handle"))
    if not (kind := _image_format(visit.store.artifacts.read(info.handle, 0, 16))):
        raise CounterfoilError("not_found", f"{info.handle} is not a PNG, JPEG, GIF or WebP image.")
    return _bytes(visit, info, f"image/{kind}", {})


def _image_format(start: bytes) -> str | None:
    return found.lastgroup if (found := _IMAGES.match(start)) else None


def _bytes(visit: Visit, info: Artifact, media_type: str, headers: dict[str, str]) -> Response:
    """The length is declared, so a download that meets damage fails and does not just end early."""
    headers = {**headers, **_INERT, "Content-Length": str(info.size)}
    return StreamingResponse(
        visit.store.artifacts.stream(info.handle), headers=headers, media_type=media_type
    )
