"""Remove a secret from everything in the store. The secret is read from standard input.

It is replaced by [counterfoil:scrubbed] in events, arguments, stubs, artifacts and chat records, and the
database is wiped so that no free page or log keeps it. Handles still work and calls still replay. A scrub
cannot be undone. If it is cut off, run it again.

All the input is one secret, less the white space around it. On a terminal it is asked for without being
shown, and confirmed. From a pipe nothing is asked.

Examples:
  counterfoil scrub
  printf %s "$LEAKED_KEY" | counterfoil scrub --dry-run
  counterfoil scrub < id_ed25519
"""

import getpass
import sys
from typing import Any

from counterfoil.cli._output import counted, note, one_line, print_json, progress, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing
from counterfoil.text import marked


def configure(parser: Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say where the secret is, and change nothing")
    parser.takes_tenant(or_all=True)
    parser.runs(scrub)


def scrub(dry_run: bool, tenant: str | None, location: str | None, as_json: bool) -> int:
    is_asked = sys.stdin.isatty()
    secret = _typed() if is_asked else _piped()
    with open_existing(location, tenant or "default") as store:

        def run(dry_run: bool) -> Any:
            with progress("Searching" if dry_run else "Scrubbing") as advance:
                return store.scrub(secret, dry_run=dry_run, all_tenants=not tenant, progress=advance)

        if is_asked and not dry_run:
            note(_summary(run(dry_run=True), dry_run=True))
            note("Remove it for good? [y/N]")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                note("Nothing was changed.")
                return 1
        report = run(dry_run)
    if as_json:
        print_json({"dry_run": dry_run, **vars(report)})
    else:
        say(_summary(report, dry_run))
        for problem in report.problems:
            say(f"Not scrubbed: {one_line(problem)}", style="red")
        say("Change the secret at its source. A scrub cannot reach:")
        say("\n".join(f"  - {place}" for place in report.beyond))
    return 1 if report.problems else 0


def _typed() -> str:
    try:
        return getpass.getpass("Secret (not shown): ")
    except EOFError:
        return ""


def _piped() -> str | bytes:
    """As a shell or an editor wrote it, which on Windows means with a byte-order mark."""
    data = sys.stdin.buffer.read()
    secret: str | bytes = data
    if encoding := marked(data):
        secret = encoding.decode(data, "replace") if encoding.is_wide else data.removeprefix(encoding.mark)
    if (lines := len(secret.strip().splitlines())) > 1:
        note(f"The {lines} lines of the input are taken as one secret. Scrub several secrets one at a time.")
    return secret


def _summary(report: Any, dry_run: bool) -> str:
    counts = {
        "event": report.events,
        "artifact": report.artifacts,
        "conversation": report.conversations,
        "name": report.names,
        "kept file": report.kept,
    }
    if not (found := ", ".join(counted(count, noun) for noun, count in counts.items() if count)):
        return "The secret was not found." + ("" if dry_run else " Free space was wiped all the same.")
    sessions = f"\nSessions: {', '.join(map(one_line, report.sessions))}" if report.sessions else ""
    return f"{'The secret is in' if dry_run else 'Removed the secret from'} {found}.{sessions}"
