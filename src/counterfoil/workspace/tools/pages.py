"""What read_file and list_files show of a file or a directory that may be far larger than a reply."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from counterfoil.artifacts.bodies.read import counted, start_within
from counterfoil.calls.request import as_much_as_is_shown
from counterfoil.outcomes import action
from counterfoil.workspace.changes import Change, outline, printable
from counterfoil.workspace.events import Part
from counterfoil.workspace.mounts.storage import Content
from counterfoil.workspace.mounts.table import MountTable, Place
from counterfoil.workspace.replies import Refusal, Reply, listed
from counterfoil.workspace.text import diff
from counterfoil.workspace.text.file_text import FileText, decode

_MOST_LISTED = 1_000
_MOST_SCANNED = 200_000
_HEADER_CHARS = 300


def file_page(
    place: Place,
    content: Content,
    lines: tuple[int, int | None] | None,
    offset: int,
    encoding: str | None,
    most_chars: int,
) -> tuple[Reply, Part | None]:
    """One line about the file, then its text. `offset` counts characters from the file's start."""
    data: dict[str, Any] = {"sha256": content.sha256}
    text = decode(content.data, encoding)
    if text is None:
        size = counted(len(content.data), "byte")
        header = f"[{place.shown} is binary, {size}. It can be moved or deleted, but not shown or edited.]"
        return Reply("completed", None, header, data=data), None
    plain = text.plain
    total = plain.count("\n") + (plain[-1:] not in ("", "\n"))
    start, stop = _span(place, plain, total, lines, offset)
    end = min(stop, start + max(most_chars - _HEADER_CHARS - 2 * len(place.shown), _HEADER_CHARS))
    end = start + len(as_much_as_is_shown(start_within(plain[start:end], most_chars - _HEADER_CHARS)))
    if end < stop:
        end = plain.rfind("\n", start, end) + 1 or end  # whole lines, unless one alone is too long
    first = plain.count("\n", 0, start) + 1
    last = first + plain.count("\n", start, max(end - 1, 0))
    extent = counted(total, "line") if end - start == len(plain) else f"lines {first}-{last} of {total}"
    header, onward = f"{place.shown}: {extent}{_remarks(text)}.", None
    if end < stop:
        how = {"encoding": encoding} if encoding else {}
        rest: dict[str, Any] = (
            {"lines": f"{last + 1}-{lines[1] if lines and lines[1] else ''}"}
            if plain[end - 1] == "\n"
            else {}
        )
        onward = action("read_file", path=place.shown, **(rest or {"offset": end}), **how)
        header += f' More: lines="{rest["lines"]}".' if rest else f" The line goes on: offset={end}."
        data["next_offset"] = end
    reply = Reply("completed", None, f"[{header}]\n{plain[start:end]}", next_action=onward, data=data)
    return reply, (start, end, len(plain)) if end - start < len(plain) else None


def _span(
    place: Place, plain: str, total: int, lines: tuple[int, int | None] | None, offset: int
) -> tuple[int, int]:
    first, last = lines or (1, None)
    start = max(_line_start(plain, first if first > 0 else max(total + first + 1, 1)), offset)
    stop = len(plain) if last is None else _line_start(plain, last + 1)
    if start >= stop and start > 0:
        size = f"{counted(total, 'line')} and {counted(len(plain), 'character')}"
        raise Refusal(
            "invalid_input", "out_of_range", f"{place.shown} has {size}. Ask for a part within that."
        )
    return start, stop


def _line_start(plain: str, line: int) -> int:
    parts = plain.split("\n", min(line - 1, len(plain)))
    return len(plain) - len(parts[-1]) if len(parts) == line else len(plain)


def _remarks(text: FileText) -> str:
    remarks = [] if text.raw == text.plain else ["its line endings are shown as \\n, and edits keep them"]
    if text.is_guessed and text.encoding.name != "utf-8":
        remarks.append(f"not UTF-8, so shown as {text.encoding.name}; if that is wrong, give `encoding`")
    return "".join(f"; {remark}" for remark in remarks)


def listing_page(start: Place, walk: Iterator[tuple[Place, bool]], most_chars: int) -> Reply:
    names: list[str] = []
    room = most_chars - _HEADER_CHARS - len(start.shown)
    is_whole = True
    for place, is_wanted in islice(walk, _MOST_SCANNED):
        if is_wanted:
            name = printable(place.shown)
            room -= len(name) + 1
            if room < 0 or len(names) == _MOST_LISTED:
                is_whole = False
                break
            names.append(name)
    header = f"{counted(len(names), 'file')} under {start.shown}, leaving out what git ignores."
    if not is_whole or next(walk, None):
        is_whole = False
        header += " There are more: these are the nearest. Narrow `path` or `glob` to see the rest."
    return Reply("completed", None, "\n".join([f"[{header}]", *sorted(names)]), data={"more": not is_whole})


def drift_page(table: MountTable, changes: list[Change], most_chars: int) -> Reply:
    """Every change by name, as far as there is room, and then the start of each diff."""
    data = {"changes": outline(changes)}
    unchecked = f" Live mounts are not checked: {listed(sorted(table.live))}." if table.live else ""
    if not changes:
        return Reply("completed", None, f"No file that you read or wrote has changed.{unchecked}", data=data)
    reads = [table.shown(change.path) for change in changes if change.kind == "modified"]
    advice = " Read the modified ones again before you rely on them." if reads else ""
    rows = [f"{counted(len(changes), 'file')} changed since you last saw them.{advice}{unchecked}"]
    rows += [f"{change.kind}: {printable(table.shown(change.path))}" for change in changes]
    for change in changes:
        if change.diff and change.kind == "modified":
            rows.append(diff.shortened([diff.excerpt(line) for line in change.diff.split("\n")]))
    text = diff.shortened(rows, most_chars - _HEADER_CHARS)
    onward = action("read_file", path=reads[0]) if reads else None
    return Reply("completed", None, text, next_action=onward, required_reads=reads, data=data)
