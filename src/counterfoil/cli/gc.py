"""Remove what nothing can reach, and give the space back.

That is artifacts whose lifetime has ended, bodies that no handle names, and whatever a killed process left
half made. It also does a wipe that `delete` had to leave. It removes no session, and is safe beside running
agents.

Examples:
  counterfoil gc --dry-run
  counterfoil gc --store ./store --json
"""

from dataclasses import asdict

from counterfoil.cli._output import counted, note, print_json, progress, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing


def configure(parser: Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")
    parser.takes_tenant()
    parser.runs(gc)


def gc(dry_run: bool, tenant: str, location: str | None, as_json: bool) -> int:
    with open_existing(location, tenant) as store, progress("Collecting"):
        report = store.gc(dry_run=dry_run)
    if as_json:
        print_json({"dry_run": dry_run, **asdict(report)})
        return int(report.wipe_owed)
    if dry_run:
        for handle in report.expired:
            say(f"{handle}  its lifetime has ended")
        for handle in report.orphans:
            say(f"{handle}  no session names it")
    parts = [
        counted(len(report.expired), "expired artifact"),
        counted(len(report.orphans), "orphan"),
        counted(len(report.receipts), "expired receipt"),
        counted(report.unfinished, "half-made session"),
        f"{report.bodies:,} {'body' if report.bodies == 1 else 'bodies'} of {counted(report.size, 'byte')}",
    ]
    if report.size and not report.bodies:
        parts.append(f"{counted(report.size, 'byte')} kept for undo")
    if found := [part for part in parts if not part.startswith("0")]:
        say(f"{'Would remove' if dry_run else 'Removed'} {', '.join(found)}.")
    else:
        say("There is nothing to remove.")
    if report.wipe_owed:
        note("A reader or a full disk still holds up the wipe of what was deleted. Run gc again later.")
    return int(report.wipe_owed)
