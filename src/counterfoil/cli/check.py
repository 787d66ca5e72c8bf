"""Verify every checksum and reference in the store, and name what is damaged.

It is safe beside running agents, and changes nothing unless told to. The status is 1 if anything is damaged.

Examples:
  counterfoil check
  counterfoil check --store ./backup --json
"""

from counterfoil.cli._checks import print_check
from counterfoil.cli._output import progress
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing


def configure(parser: Parser) -> None:
    parser.add_argument("--reindex", action="store_true", help="first rebuild the indexes from the events")
    parser.takes_tenant(or_all=True)
    parser.runs(check)


def check(reindex: bool, tenant: str | None, location: str | None, as_json: bool) -> int:
    with open_existing(location, tenant or "default") as store, progress("Checking") as advance:
        report = store.check(reindex=reindex, all_tenants=not tenant, progress=advance)
    return print_check(report, "Checked {amounts}: {verdict}.", "all sound", as_json=as_json)
