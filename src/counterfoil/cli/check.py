"""Verify every checksum and reference in the store, and name what is damaged.

It is safe beside running agents, and changes nothing unless told to. The status is 1 if anything is damaged.

Examples:
  counterfoil check
  counterfoil check --store ./backup --json
"""

from dataclasses import asdict

from counterfoil.cli._output import counted, one_line, print_json, progress, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing


def configure(parser: Parser) -> None:
    parser.add_argument("--reindex", action="store_true", help="first rebuild the indexes from the events")
    parser.add_argument("--tenant", metavar="NAME", help="only this tenant's part (default: every tenant's)")
    parser.runs(check)


def check(reindex: bool, tenant: str | None, location: str | None, as_json: bool) -> int:
    with open_existing(location, tenant or "default") as store, progress("Checking") as advance:
        report = store.check(reindex=reindex, all_tenants=not tenant, progress=advance)
    if as_json:
        print_json({"ok": not report.problems, **asdict(report)})
    else:
        for problem in report.problems:
            say(one_line(problem), style="red")
        verdict = counted(len(report.problems), "problem") if report.problems else "all sound"
        checked = (counted(getattr(report, f"{noun}s"), noun) for noun in ("session", "event", "artifact"))
        say(f"Checked {', '.join(checked)}: {verdict}.")
    return 1 if report.problems else 0
