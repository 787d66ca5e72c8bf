"""Stubs: what a model sees in place of a large result. The first line stands alone; the rest is a preview."""

from counterfoil.artifacts.bodies.decode import as_text
from counterfoil.artifacts.bodies.read import Body, clip, counted, start_within, weight
from counterfoil.artifacts.catalog import BINARY, Artifact
from counterfoil.artifacts.stubs.json_preview import json_preview
from counterfoil.artifacts.stubs.text_preview import text_preview
from counterfoil.values import valid_unicode

_FIRST_LINE_CHARS = 320  # the most that a first line takes beside its handles
_SMALLEST_PREVIEW_CHARS = 80
_BINARY_TYPES = (BINARY, "image/", "audio/", "video/", "font/", "application/pdf", "application/zip")


def stub_for(artifact: Artifact, body: Body, max_chars: int) -> str:
    """The size, the handle, how to read more, and as much of a preview as `max_chars` allows."""
    handle, body = artifact.handle, as_text(artifact.content_type, body)
    room = max_chars - _FIRST_LINE_CHARS - 2 * len(handle)
    if room < _SMALLEST_PREVIEW_CHARS:
        return clip(
            f"[Stored as {handle}: {counted(body.chars, 'character')}. Read it with recall.]", max_chars
        )
    if artifact.content_type.startswith(_BINARY_TYPES) and not artifact.content_type.endswith("+xml"):
        return (
            f"[Stored as {handle}: {counted(body.size_bytes, 'byte')} of "
            f"{clip(valid_unicode(artifact.content_type), 60)}, not text. "
            f'recall(handle="{handle}", search="…") finds text inside it.]\n'
            f"--- first bytes ---\n{body.read(0, 32).hex(' ')}"
        )
    if body.chars <= room and weight(whole := text_preview(body, room)) <= room:
        size = counted(body.chars, "character")
        return f"[Stored as {handle} for recall: {size}, all shown here.]\n{whole}"
    kind, preview = json_preview(body, room) or ("text", text_preview(body, room))
    if (heavy := weight(preview := clip(preview, room))) > room:
        fewer = max(len(preview) * room // heavy * 9 // 10, _SMALLEST_PREVIEW_CHARS)
        kind, preview = json_preview(body, fewer) or ("text", text_preview(body, fewer))
        room = len(start_within(preview, room))
    size = f"{counted(body.chars, 'character')} of {kind} in {counted(body.lines, 'line')}"
    ways = 'search="…"), or with regex, lines="1-200" or offset=0'
    if kind != "text":
        ways = 'query="<JMESPath>"), or with search, regex, lines or offset=0'
    return (
        f"[Stored as {handle}: {size}. "
        f'Only a preview follows. Read more with recall(handle="{handle}", {ways}.]\n{clip(preview, room)}'
    )
