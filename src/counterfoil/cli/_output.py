"""All that commands print. Stored text never reaches a terminal as an escape or as markup."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TextIO

from counterfoil.display.words import counted as counted
from counterfoil.display.words import harmless as harmless

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def one_line(text: str) -> str:
    return harmless(text).replace("\n", "\\n").replace("\t", "\\t")


def say(text: str = "", *, style: str | None = None, file: TextIO | None = None) -> None:
    """Print a line or several. A `style` (bold, dim, red, green, yellow, cyan) shows on terminals only."""
    file = file or sys.stdout
    text = harmless(text).encode(file.encoding, "backslashreplace").decode(file.encoding)
    print(f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and _has_colour(file) else text, file=file)


def note(text: str) -> None:
    """Print a remark that is not part of the answer."""
    sys.stdout.flush()
    say(text, file=sys.stderr)


def _has_colour(file: TextIO) -> bool:
    return file.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def print_json(value: Any) -> None:
    """Print one strict JSON document, in ASCII. Dataclasses become objects, and times ISO 8601 strings."""
    import json

    from counterfoil.values import plain, strict

    document = strict(plain(value, sys.getrecursionlimit(), "the answer"))
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns on a terminal; in a pipe, a header and one tab-separated line for each row."""
    if not sys.stdout.isatty():
        say("\t".join(columns))
        for row in rows:
            say("\t".join(_cell(value, for_people=False) for value in row))
        return
    from rich.cells import cell_len

    # No cell is wrapped to fit, since a name or a key that is cut in two cannot be copied.
    values = list(rows)
    lines = [list(columns), *([_cell(value, for_people=True) for value in row] for row in values)]
    for at in range(len(columns)):
        width = max(cell_len(line[at]) for line in lines)
        is_numeric = any(isinstance(row[at], int | float) for row in values)
        for line in lines:
            padding = " " * (width - cell_len(line[at]))
            line[at] = padding + line[at] if is_numeric else line[at] + padding
    for number, line in enumerate(lines):
        say("  ".join(line).rstrip(), style=None if number else "bold")


def _cell(value: object, *, for_people: bool) -> str:
    if isinstance(value, datetime):
        return local_time(value) if for_people else value.isoformat(timespec="seconds")
    if for_people and type(value) is int:
        return f"{value:,}"
    return "" if value is None else one_line(str(value))


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


@contextmanager
def progress(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total) that moves a bar, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(escape(one_line(what)), total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)


def report_error(code: str, message: str, *, as_json: bool) -> None:
    if as_json:
        print_json({"error": {"code": code, "message": message}})
    else:
        note(f"counterfoil: {message} [{code}]")
