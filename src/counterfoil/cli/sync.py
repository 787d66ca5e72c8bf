"""Bring in what is new in the logs of Claude Code, Codex, Gemini CLI and opencode.

With no path, it looks where each of them keeps its logs. A conversation becomes the session of its own id, or
is joined to the one that hooks or `wrap` have recorded. No log is changed, and no line is brought in twice,
so what was deleted or scrubbed stays gone. Projects that `setup --exclude` names are skipped.

A log that cannot be read is named, the others go on, and the status is 1.

Examples:
  counterfoil sync
  counterfoil sync --since 7d --dry-run
  counterfoil sync ~/backup/.claude/projects
"""

from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from counterfoil.cli import _limits
from counterfoil.cli._filters import add_since
from counterfoil.cli._output import counted, note, one_line, print_json, progress, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing, open_or_create
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits

if TYPE_CHECKING:
    from counterfoil import Store

_DAMAGED_SHOWN = 10


def configure(parser: Parser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="a log, or a directory with logs at any depth"
    )
    parser.add_argument("--dry-run", action="store_true", help="count what is new, and store nothing")
    add_since(parser, "logs that have grown")
    _limits.add_flag(parser, "message_bytes or json_depth")
    parser.takes_tenant()
    parser.runs(sync)


def sync(
    paths: list[str],
    dry_run: bool,
    since: datetime | timedelta | None,
    limits: Limits,
    tenant: str,
    location: str | None,
    as_json: bool,
) -> int:
    with ExitStack() as stack:
        store = stack.enter_context(
            _to_look_at(location, tenant, stack) if dry_run else open_or_create(location, tenant, limits)
        )
        with progress("Reading" if dry_run else "Syncing") as advance:
            report = store.sync_logs(*paths, since=since, dry_run=dry_run, progress=advance)
        if as_json:
            print_json({"dry_run": dry_run, **vars(report)})
        else:
            _tell(report, None if dry_run else store.location, has_paths=bool(paths))
    return 1 if report.problems else 0


def _to_look_at(location: str | None, tenant: str, stack: ExitStack) -> "Store":
    """A dry run makes no store where there is none."""
    try:
        return open_existing(location, tenant)
    except CounterfoilError as error:
        if error.code != "no_store":
            raise
    import tempfile  # slow to load

    return open_existing(stack.enter_context(tempfile.TemporaryDirectory()), tenant)


def _tell(report: Any, location: str | None, *, has_paths: bool) -> None:
    if report.sessions:
        gained = f"{counted(report.messages, 'message')} and {counted(report.calls, 'call')}"
        verb = "Brought in" if location else "Would bring in"
        say(f"{verb} {gained}, for {counted(len(report.sessions), 'session')}.")
    elif report.logs:
        say(f"Nothing is new in {counted(report.logs, 'log')}.")
    elif not report.problems:
        where = "there" if has_paths else "in their usual places. If yours are elsewhere, give the path"
        say(f"Claude Code, Codex, Gemini CLI and opencode have no logs {where}.")
    if report.excluded:
        note(f"Skipped {counted(report.excluded, 'log')} of excluded projects or paused runs.")
    for path, omissions in list(report.omissions.items())[:_DAMAGED_SHOWN]:
        first, count = omissions[0], sum(omission.count for omission in omissions)
        note(
            one_line(f"Left out or mended: {path}, line {first.lines[0]}: {first.reason} ({count:,} in all).")
        )
    if len(report.omissions) > _DAMAGED_SHOWN:
        note(f"The same goes for {counted(len(report.omissions) - _DAMAGED_SHOWN, 'more log')}: see --json.")
    for path, problem in report.problems.items():
        note(one_line(f"Not read: {problem if path in problem else f'{path}: {problem}'}"))
    if report.sessions and location:
        note(
            one_line(f"They are in {location}, and `counterfoil sessions` lists them. ")
            + "An agent with a shell can run that too, and read any of them."
        )
