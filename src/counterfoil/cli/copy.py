"""Copy an embedded store into PostgreSQL, and verify the copy.

It takes every tenant's sessions, calls, artifacts, chat records, tokens and audit log, all or nothing. Stop
the agents first. The target must be empty, and the source is left as it is. The status is 1 if the copy holds
something that was already damaged.

Examples:
  counterfoil copy postgresql://agents@db.example.com/agents
  counterfoil copy --store ./store postgresql://agents@db.example.com/agents --to-artifacts s3://bucket/agents
"""

from counterfoil.cli._checks import print_check
from counterfoil.cli._output import progress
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
    sentence = "Copied {amounts}: {verdict}. Set COUNTERFOIL_STORE to the new URL everywhere."
    return print_check(report, sentence, "verified", as_json=as_json)
