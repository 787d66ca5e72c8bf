"""Write a session's view, or its full history, as messages in its provider's format.

The view is what the model would see next. The history is every message as it was given, with each result
whole. A file is private, and replaces an older one only when it is complete.

Examples:
  counterfoil export fix-login
  counterfoil export fix-login history.jsonl --history
"""

import re
import sys
from io import BytesIO

from counterfoil.cli._files import destination
from counterfoil.cli._output import counted, one_line, print_json, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing, session_named


def configure(parser: Parser) -> None:
    parser.add_argument("session", metavar="SESSION", help="the session's name")
    parser.add_argument("file", nargs="?", metavar="FILE", help="where to write (default: standard output)")
    parser.add_argument("--history", action="store_true", help="every message, with nothing pruned")
    parser.add_argument(
        "--jsonl", action="store_const", const=True, help="JSON Lines (default: by FILE's ending)"
    )
    parser.takes_tenant()
    parser.runs(export)


def export(
    session: str,
    file: str | None,
    history: bool,
    jsonl: bool | None,
    tenant: str,
    location: str | None,
    as_json: bool,
) -> None:
    target = destination(file or "-")
    shown = BytesIO() if target is sys.stdout.buffer and sys.stdout.isatty() else None
    with open_existing(location, tenant) as store:
        source = session_named(store, session)
        count = source.export(shown or target, history=history, jsonl=jsonl)
    if shown:  # as JSON's own escapes, so that nothing drives the terminal
        say(
            re.sub(
                "[\x7f-\x9f\u2028-\u2069]", lambda found: f"\\u{ord(found[0]):04x}", shown.getvalue().decode()
            )
        )
    elif isinstance(target, str) and as_json:
        print_json({"session": source.name, "file": target, "messages": count})
    elif isinstance(target, str):
        say(f"Wrote {counted(count, 'message')} to {one_line(target)}.")
