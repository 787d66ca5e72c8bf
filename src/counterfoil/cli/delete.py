"""Delete sessions by name, label or age, and artifacts outside any session by age.

A session goes with its sub-agents' sessions and the artifacts that it alone names. None of its content is
left in the store's files. Its keys stay spent: a call made again under one of them does not run again.

Examples:
  counterfoil delete fix-login
  counterfoil delete --label user=42
  counterfoil delete --older-than 90d --dry-run
  counterfoil delete --artifacts-older-than 30d
"""

from argparse import ArgumentTypeError
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from typing import Any

from counterfoil.cli._filters import add_labels
from counterfoil.cli._output import counted, note, one_line, print_json, progress, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._spans import span
from counterfoil.cli._stores import open_existing


def configure(parser: Parser) -> None:
    parser.add_argument("names", nargs="*", metavar="SESSION", help="a session's name")
    add_labels(parser, "sessions with this label")
    by_age = partial(parser.add_argument, type=_age, metavar="AGE")
    by_age("--older-than", help="sessions that have not changed for this long, such as 12h or 90d")
    by_age("--artifacts-older-than", help="artifacts that no session names, stored this long ago")
    parser.add_argument("--dry-run", action="store_true", help="show what would go, and change nothing")
    parser.add_argument("--force", action="store_true", help="even with a call or an edit under way")
    parser.add_argument(
        "--no-wipe", dest="wipe", action="store_false", help="skip the wipe, which reads the whole database"
    )
    parser.takes_tenant()
    parser.runs(partial(delete, parser))


def delete(
    parser: Parser, names: list[str], tenant: str, location: str | None, as_json: bool, **how: Any
) -> int:
    ages = (how["older_than"], how["artifacts_older_than"])
    if not names and not how["labels"] and ages == (None, None):
        parser.error("name a session, or give --label, --older-than or --artifacts-older-than")
    if names and (ages[0] is not None or how["labels"]):
        parser.error(
            f"choose sessions by name or with {'--label' if how['labels'] else '--older-than'}, not both"
        )
    with open_existing(location, tenant) as store, progress("Deleting"):
        report = store.delete(*names, **how)
    is_unwiped = (
        bool(report.sessions or report.artifacts) and how["wipe"] and not (report.wiped or how["dry_run"])
    )
    if as_json:
        print_json({"dry_run": how["dry_run"], **asdict(report)})
        return int(is_unwiped)
    for name in report.sessions if how["dry_run"] else ():
        say(one_line(name))
    amount = f"{counted(len(report.sessions), 'session')} and {counted(report.artifacts, 'artifact')}"
    say(f"{'Would delete' if how['dry_run'] else 'Deleted'} {amount}.")
    if report.remembered:
        note(f"Kept the state of {counted(report.remembered, 'call')}, with no content, to prevent repeats.")
    for key in report.unknown:
        note(f"Nobody had settled whether {key} happened.")
    for key in report.withdrawn:
        note(f"The call {key} needed an approval, and had not run.")
    for name in report.busy:
        note(f"Left {one_line(name)}, which has a call or an edit under way. --force deletes it.")
    if is_unwiped:
        note(
            "The wipe is yet to come: a reader, such as a backup, has the database open, or its disk is "
            "full. Its files hold deleted bytes until the first `counterfoil gc` or `delete` after that."
        )
    return int(is_unwiped)


def _age(text: str) -> timedelta:
    age = span(text)
    if age and text.strip()[-1].isdigit():  # 30 meant as days would delete nearly everything
        raise ArgumentTypeError(f"{text!r} needs a unit, such as {text.strip()}d for days")
    return age
