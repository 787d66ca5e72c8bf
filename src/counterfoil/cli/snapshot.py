"""Write a session, with its artifacts and fingerprints, into one file that `restore` reads anywhere.

Its sub-agents' sessions go with it. The file is private, and replaces an older one only when it is complete.
It holds no credentials and no chat records.

Examples:
  counterfoil snapshot fix-login fix-login.snapshot
  counterfoil snapshot fix-login - | ssh laptop counterfoil restore -
"""

import sys
from dataclasses import asdict
from functools import partial

from counterfoil.cli._files import destination
from counterfoil.cli._output import counted, note, one_line, print_json, progress, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing, session_named


def configure(parser: Parser) -> None:
    parser.add_argument("session", metavar="SESSION", help="the session's name")
    parser.add_argument("file", metavar="FILE", help="where to write; - for standard output")
    parser.takes_tenant()
    parser.runs(partial(snapshot, parser))


def snapshot(
    parser: Parser, session: str, file: str, tenant: str, location: str | None, as_json: bool
) -> None:
    target = destination(file)
    if target is sys.stdout.buffer and sys.stdout.isatty():
        parser.error("a snapshot is not text; name a file, or redirect the output")
    with open_existing(location, tenant) as store, progress("Writing the snapshot") as advance:
        source = session_named(store, session)
        report = source.snapshot(target, progress=advance)
    if report.unchecked:
        note(f"Changes cannot be detected under {one_line(', '.join(report.unchecked))}.")
    if isinstance(target, str) and as_json:
        print_json({"session": source.name, "file": file, **asdict(report)})
    elif isinstance(target, str):
        children = f", {counted(len(report.children), 'child session')}" if report.children else ""
        held = f"{counted(report.position, 'event')}{children} and {counted(report.artifacts, 'artifact')}"
        say(f"Wrote {held} to {one_line(file)}, in {counted(report.size, 'byte')}.")
