"""Artifacts: listed, paged, searched and downloaded. Stored bytes are never served as a page."""

import re
from contextlib import suppress

from starlette.responses import Response, StreamingResponse

from counterfoil import Artifact, CounterfoilError
from counterfoil.web.inspector import excerpts
from counterfoil.web.inspector.visits import Visit

_PAGE = 30
_ASKED_WRONGLY = ("bad_", "out_of_range", "not_json", "too_", "query_")
# Judged by the bytes and not by the stored type. SVG is left out, since it can hold scripts.
_IMAGES = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)
_SUFFIXES = {"text/plain": "txt", "application/json": "json"}
_INERT = {"Content-Security-Policy": "default-src 'none'; sandbox"}


def listing(visit: Visit) -> Response:
    name, offset = visit.text("session") or None, visit.number("offset") or 0
    handles = visit.store.handles(session=name, offset=offset, limit=_PAGE + 1)
    found = []
    for handle in handles[:_PAGE]:
        with suppress(CounterfoilError):  # deleted just now, or damaged, which `check` reports
            found.append(visit.store.artifacts.info(handle))
    page = visit.session_page if name else visit.page
    return page("artifacts", artifacts=found, offset=offset, page_size=_PAGE, has_more=len(handles) > _PAGE)


def artifact(visit: Visit) -> Response:
    info = visit.store.artifacts.info(visit.text("handle"))
    start = visit.store.artifacts.read(info.handle, 0, 256)
    image, excerpt, problem = _image_format(start), None, None
    is_binary = bool(image) or info.content_type == "application/octet-stream"
    try:
        if visit.text("q"):
            excerpt = excerpts.search(visit, info)
        elif not is_binary or visit.text("as"):
            excerpt = excerpts.page(visit, info)
    except CounterfoilError as error:
        if not error.code.startswith(_ASKED_WRONGLY):
            raise
        problem = error.message
    hexadecimal = "\n".join(start[at : at + 16].hex(" ") for at in range(0, len(start), 16))
    return visit.page("artifact", info=info, image=image, excerpt=excerpt, problem=problem, start=hexadecimal)


def download(visit: Visit) -> Response:
    info = visit.store.artifacts.info(visit.text("handle"))
    suffix = _image_format(visit.store.artifacts.read(info.handle, 0, 16)) or _SUFFIXES.get(info.content_type)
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
