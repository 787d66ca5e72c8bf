"""Show a session: its messages, its calls and how they ended.

It changes nothing, and spells out every control character, so no stored text can drive your terminal.

Examples:
  counterfoil show fix-login
  counterfoil show fix-login --last 20 --full
  counterfoil show fix-login --view --json
"""

import shlex
from dataclasses import asdict
from typing import Any

from counterfoil import CounterfoilError, Event, Session, Store
from counterfoil.cli._output import counted, local_time, note, one_line, print_json, say
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.cli._stores import open_existing, session_named
from counterfoil.display import messages
from counterfoil.display.entries import Entries
from counterfoil.display.entry import Entry
from counterfoil.display.words import duration

_LINES, _LINE_CHARS = 6, 200
_NEIGHBOURS, _FILES = 5, 5
_INDENT = " " * 8
_STYLES = {"failed": "red", "unknown": "yellow", "held_back": "yellow", "running": "cyan"}


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="SESSION", help="the session's name")
    parser.add_argument("--view", action="store_true", help="show the messages that the model would get now")
    parser.add_argument("--last", type=whole_number, metavar="N", help="only the last N events, or messages")
    parser.add_argument(
        "--at", type=whole_number, metavar="POSITION", help="only that event and its neighbours"
    )
    parser.add_argument("--full", action="store_true", help="do not shorten long texts")
    parser.takes_tenant()
    parser.runs(show)


def show(
    name: str,
    view: bool,
    last: int | None,
    at: int | None,
    full: bool,
    tenant: str,
    location: str | None,
    as_json: bool,
) -> None:
    with open_existing(location, tenant) as store:
        session = session_named(store, name)
        if view:
            _show_view(session.view(commit=False, at=at), last, full, as_json)
            return
        until = session.position
        if at is not None:
            if not 0 < at <= until:
                raise CounterfoilError(
                    "out_of_range", f"The session has events 1 to {until:,}, and none at {at:,}."
                )
            at = at if as_json else Entries(store, session).place_of(at)
            until, last = min(at + _NEIGHBOURS, until), 2 * _NEIGHBOURS + 1 if last is None else last
        after = 0 if last is None else max(until - last, 0)
        if as_json:
            events = [_plain(event) for event in session.events(after=after, until=until)]
            about = {
                "name": session.name,
                "format": session.format,
                "position": session.position if at else until,
            }
            print_json({**about, "calls": store.calls(session=session.name), "events": events})
        else:
            _show_timeline(store, session, after, until, full)


def _plain(event: Event) -> dict[str, Any]:
    def with_hex_digests(value: Any) -> Any:
        if isinstance(value, list):
            return [with_hex_digests(item) for item in value]
        return value.hex() if isinstance(value, bytes) else value

    return {**asdict(event), "data": {name: with_hex_digests(value) for name, value in event.data.items()}}


def _show_view(view: list[dict[str, Any]], last: int | None, full: bool, as_json: bool) -> None:
    first = 0 if last is None else max(len(view) - last, 0)
    if as_json:
        print_json(view[first:])
        return
    for number, message in enumerate(view[first:], first + 1):
        say(f"{number:>6}  {one_line(messages.speaker(message))}", style="bold")
        _quote(messages.as_text(messages.parts(message)), full)
    if not view:
        note("The session has no messages. Without --view, its calls are shown.")


def _show_timeline(store: Store, session: Session, after: int, until: int, full: bool) -> None:
    labels = session.labels
    say(f"{session.name}: {counted(session.position, 'event')}, {session.format}", style="bold")
    if about := [labels[name] for name in ("title", "host", "project") if name in labels]:
        say(one_line("  ".join(map(_clipped, about))))
    day = None
    for entry in Entries(store, session).between(after, until):
        if entry.kind == "script" and not (full or entry.status):  # its calls follow
            continue
        today, time = local_time(entry.at).split()
        if today != day and not entry.session:
            say(day := today, style="dim")
        position, time = ("", "") if entry.session and not entry.covers else (entry.position, time)
        say(f"{position:>6}  {time:<8}  {_heading(entry)}", style=_STYLES.get(entry.status or "", "bold"))
        if full or not (entry.kind == "instructions" or entry.is_from_host):
            _quote(entry.summary if full or not entry.command else f"$ {entry.command}", full, style="dim")
            _quote(entry.text, full)
        if entry.kind == "child" and entry.session:
            say(f"{_INDENT}See it: counterfoil show {shlex.quote(entry.session)}", style="dim")
        if entry.files:
            more = (
                f" and {len(entry.files) - _FILES:,} more" if len(entry.files) > _FILES and not full else ""
            )
            names = ", ".join(entry.files[: None if full else _FILES])
            say(_INDENT + one_line(f"Changed: {names}{more}"), style="green")
        if entry.kind == "call" and entry.status == "unknown":
            say(f"{_INDENT}Settle it: counterfoil resolve {entry.key}", style="yellow")


def _heading(entry: Entry) -> str:
    facts = [
        entry.status and entry.status.replace("_", " "),
        entry.exit_code is not None and f"exit status {entry.exit_code}",
        entry.seconds is not None and duration(entry.seconds),
        entry.chars is not None and counted(entry.chars, "character"),
        *entry.remarks,
        *entry.handles[:3],
    ]
    title = "from the host" if entry.is_from_host else _clipped(entry.title)
    return one_line(f"{title}  {', '.join(fact for fact in facts if fact)}".rstrip())


def _quote(text: str, full: bool, style: str | None = None) -> None:
    """Indented, so that no stored line can pass for a heading."""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    if not full and len(lines) > _LINES:
        lines[_LINES - 1 :] = [f"… {len(lines) - _LINES + 1:,} more lines"]
    for line in lines:
        say(_INDENT + (line if full else _clipped(line)), style=style)


def _clipped(line: str) -> str:
    return line if len(line) <= _LINE_CHARS else f"{line[:_LINE_CHARS]}…"
