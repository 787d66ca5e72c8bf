"""Copy an embedded store into PostgreSQL, and verify the copy.

It takes every tenant's sessions, calls, artifacts, conversations, tokens and audit log, all or nothing. Stop
the agents first. The target must be empty, and the source is left as it is. The status is 1 if the copy holds
something that was already damaged.

Examples:
  counterfoil copy postgresql://agents@db.example.com/agents
  counterfoil copy --store ./store postgresql://agents@db.example.com/agents --to-artifacts s3://bucket/agents
"""

from dataclasses import asdict

from counterfoil.cli._output import counted, one_line, print_json, progress, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing


def configure(parser: Parser) -> None:
    parser.add_argument("target", metavar="URL", help="the new store")
    parser.add_argument(
        "--to-artifacts",
        metavar="BACKEND",
        help="where the new store keeps artifacts (default: as the source)",
    )
    parser.runs(copy)


def copy(target: str, to_artifacts: str | None, location: str | None, as_json: bool) -> int:
    with open_existing(location, "default") as store, progress("Copying and verifying") as advance:
        report = store.copy(target, artifacts=to_artifacts, progress=advance)
    if as_json:
        print_json({"ok": not report.problems, **asdict(report)})
    else:
        for problem in report.problems:
            say(one_line(problem), style="red")
        copied = (counted(getattr(report, f"{noun}s"), noun) for noun in ("session", "event", "artifact"))
        verdict = counted(len(report.problems), "problem") if report.problems else "verified"
        say(f"Copied {', '.join(copied)}: {verdict}. Set COUNTERFOIL_STORE to the new URL everywhere.")
    return 1 if report.problems else 0
