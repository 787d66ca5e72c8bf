"""Read the audit log: each owner operation and each refusal, newest first.

An entry says who did what, to which key, when, and how it ended. It never holds content.

Examples:
  counterfoil audit
  counterfoil audit --refused --since 24h
  counterfoil audit --action conversations --key doc:report-7 --json
"""

import sys
from argparse import ArgumentTypeError
from datetime import UTC, datetime

from counterfoil.cli._output import note, print_json, print_table
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.cli._spans import span
from counterfoil.cli._stores import open_existing

_SCREENFUL = 50


def configure(parser: Parser) -> None:
    parser.add_argument("--since", type=_moment, metavar="WHEN", help="such as 90m, 7d or 2026-12-01T09:00")
    parser.add_argument("--action", help="an action such as tokens.create, or a family such as tokens")
    parser.add_argument("--key", help="a chat record's key, a session's name or a token's id")
    parser.add_argument("--refused", action="store_true", help="only refusals")
    parser.add_argument(
        "--limit", type=whole_number, metavar="N", help=f"at most N (default: {_SCREENFUL} on a terminal)"
    )
    parser.takes_tenant(or_all=True)
    parser.runs(audit)


def audit(
    since: datetime | None,
    action: str | None,
    key: str | None,
    refused: bool,
    limit: int | None,
    tenant: str | None,
    location: str | None,
    as_json: bool,
) -> None:
    is_clipped = limit is None and not as_json and sys.stdout.isatty()
    with open_existing(location, tenant or "default") as store:
        entries = store.audit.entries(
            limit=_SCREENFUL if is_clipped else limit,
            since=since,
            action=action,
            key=key,
            refused=refused,
            all_tenants=not tenant,
        )
    columns = ("at", "tenant", "who", "role", "action", "key", "id", "outcome")
    if as_json:
        print_json(entries)
    elif entries:
        print_table(columns, ([getattr(entry, column) for column in columns] for entry in entries))
    else:
        note("The audit log has no such entries.")
    if is_clipped and len(entries) == _SCREENFUL:
        note(f"These are the newest {_SCREENFUL}. --limit shows more.")


def _moment(text: str) -> datetime:
    """A time with no zone is local."""
    try:
        try:
            return datetime.fromisoformat(text.strip()).astimezone(UTC)
        except ValueError:
            return datetime.now(UTC) - span(text)
    except (ArgumentTypeError, OverflowError):
        raise ArgumentTypeError(
            f"{text!r} is neither a span such as 7d nor a date such as 2026-12-01"
        ) from None
