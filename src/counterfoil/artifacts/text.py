"""A body as text. Offsets count characters from 0, lines count from 1, and only a line feed ends a line."""

from counterfoil.artifacts.bodies import Body, MemoryBody
from counterfoil.artifacts.chunks import cut
from counterfoil.values import to_bytes, valid_unicode


def text_body(text: str) -> Body:
    """Text that is not stored, in a form that can be paged, searched and previewed."""
    return MemoryBody(cut([to_bytes(text)]))


def read_text(body: Body, start: int, stop: int) -> tuple[str, int]:
    """The characters from `start` up to `stop`, as valid Unicode, and the line on which they start."""
    pieces: list[str] = []
    line = 1
    for chunk in body.chunks(char=start):
        skipped = max(start - chunk.first_char, 0)
        if not pieces:
            line += chunk.first_line + chunk.text.count("\n", 0, skipped)
        pieces.append(chunk.text[skipped : stop - chunk.first_char])
        if chunk.first_char + len(chunk.text) >= stop:
            break
    return valid_unicode("".join(pieces)), line


def line_start(body: Body, line: int) -> int:
    """The offset at which a line starts; past the last line, the end of the body."""
    if line <= 1:
        return 0
    if line > body.lines:
        return body.chars
    chunk = next(body.chunks(line=line - 1))
    rest = chunk.text.split("\n", line - 1 - chunk.first_line)[-1]
    return chunk.first_char + len(chunk.text) - len(rest)


def clip(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[: max(max_chars - 1, 0)] + "…"[:max_chars]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
