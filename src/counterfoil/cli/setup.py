"""Record every tool call of the coding agents on this machine.

It adds hooks and one MCP server to the settings of Claude Code, Codex, Gemini CLI and opencode, and leaves
the rest of each file as it is. It approves nothing for you: it says which steps are yours.

Run it again after moving Counterfoil, or to change a choice. What you leave out stays as it was.
COUNTERFOIL_OFF=1 in an agent's environment pauses it for that run.

Examples:
  counterfoil setup
  counterfoil setup codex --project --dry-run
  counterfoil setup --exclude ~/work/client
  counterfoil setup --remove
"""

import os
from argparse import ArgumentTypeError
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from counterfoil.cli import _limits
from counterfoil.cli._hosts import host_name, row, short, store_option
from counterfoil.cli._output import print_json, say
from counterfoil.cli._parser import Parser
from counterfoil.display.words import duration
from counterfoil.hosts.setup.install import FileReport, HostReport, Installer, Report
from counterfoil.hosts.setup.wiring import WIRINGS
from counterfoil.limits import MIB, Limits

_USUAL = Limits()
_WOULD = {"created": "create", "changed": "change", "deleted": "delete", "unchanged": "keep"}


def configure(parser: Parser) -> None:
    parser.add_argument(
        "hosts",
        metavar="HOST",
        nargs="*",
        type=host_name,
        help=f"{', '.join(WIRINGS)} (default: all installed)",
    )
    parser.add_argument("--project", action="store_true", help="only for this directory, in its own settings")
    parser.add_argument("--dry-run", action="store_true", help="say what would change, and change nothing")
    parser.add_argument(
        "--remove", action="store_true", help="take it out again; with --exclude, only that exclusion"
    )
    parser.add_argument(
        "--exclude",
        metavar="DIR",
        type=_directory,
        action="append",
        default=[],
        help="never record an agent that works there; may be repeated",
    )
    parser.add_argument(
        "--recall",
        choices=("session", "project"),
        help="what an agent may search: its own conversation (the default), or all of its project's",
    )
    _limits.add_flag(parser, such_as="undo_seconds or undo_bytes")
    parser.set_defaults(limits=_USUAL)
    parser.runs(
        partial(setup, parser), default_store="$COUNTERFOIL_STORE, the last one, your state directory"
    )


def setup(
    parser: Parser,
    hosts: list[str],
    project: bool,
    dry_run: bool,
    remove: bool,
    exclude: list[Path],
    recall: Any,
    limits: Limits,
    location: str | None,
    as_json: bool,
) -> int:
    installer = Installer(Path.cwd() if project else None, dry_run=dry_run)
    changed = None if limits is _USUAL else dict(asdict(limits).items() - asdict(_USUAL).items())
    if not remove:
        if absent := [path for path in exclude if not path.is_dir()]:
            parser.error(f"--exclude needs a directory, and {absent[0]} is none")
        report = installer.install(hosts, store=location, recall=recall, exclude=exclude, limits=changed)
    elif recall or changed or (exclude and hosts):
        parser.error("--remove takes hosts, or --exclude DIR, and no other choice")
    else:
        report = installer.include(exclude) if exclude else installer.remove(hosts)
    is_done = not any(host.error for host in report.hosts)
    if as_json:
        print_json({"ok": is_done, **asdict(report)})
    elif remove and exclude:
        for path in exclude:
            say(f"{short(str(path))} {'would be' if dry_run else 'is'} no longer excluded.")
    else:
        _print_files(report)
        (_print_removal if remove else _print_setup)(report)
        if not is_done:
            failed = " and ".join(host.title for host in report.hosts if host.error)
            say(f"\n{failed} could not be {'restored' if remove else 'set up'}: see above.", style="red")
    return 0 if is_done else 1


def _directory(text: str) -> Path:
    if not text:
        raise ArgumentTypeError("name a directory")
    return Path(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100


def _print_files(report: Report) -> None:
    sections = [(_heading(host), host.files, host.warnings, host.error) for host in report.hosts]
    if report.launcher and report.launcher.action != "unchanged":
        sections.append(("Counterfoil", [report.launcher], [], None))
    width = max((len(_shown(file, report)) for _, files, *_ in sections for file in files), default=0)
    for heading, files, warnings, error in sections:
        say(heading, style="bold")
        for file in files:
            action = f"would {_WOULD[file.action]}" if report.dry_run else file.action
            line = f"  {action:<{12 if report.dry_run else 9}}  {_shown(file, report):<{width}}  {file.holds}"
            say(line.rstrip(), style="dim" if file.action == "unchanged" else None)
        for warning in warnings:
            row("warning", warning, 9, style="yellow")
        if error:
            row("failed", f"{error['message']} Mend that, and run this again.", 9, style="red")
        elif not files:
            row("", "It was not set up.", 0)
    if sections:
        say()


def _heading(host: HostReport) -> str:
    return host.title if host.is_installed else f"{host.title} (not found on this machine)"


def _shown(file: FileReport, report: Report) -> str:
    path = Path(file.path)
    is_projects = report.project and path.is_relative_to(report.project)
    return str(path.relative_to(str(report.project))) if is_projects else short(file.path)


def _print_setup(report: Report) -> None:
    if not report.hosts:  # only projects are set up, and this choice holds for them all
        excluded = f" Excluded: {short(', '.join(report.excluded))}." if report.excluded else ""
        say(f"That {'would hold' if report.dry_run else 'holds'} for each project that is set up.{excluded}")
    if not (hosts := [host for host in report.hosts if not host.error]):
        return
    _print_terms(report, hosts)
    if approving := [host for host in hosts if host.approvals]:
        say("\nLeft for you, since only you may approve", style="bold")
        for host in approving:
            for number, step in enumerate(host.approvals):
                row("" if number else host.title, step, max(len(each.title) for each in approving))
    if report.dry_run:
        say("\nThis was a dry run: nothing has changed.")
        return
    say("\nThen start an agent afresh, and work as usual", style="bold")
    store = store_option(str(hosts[0].store))
    commands = {
        "counterfoil doctor": "says whether the hooks have fired",
        f"counterfoil show .{store}": "shows the last run in this project",
        f"counterfoil sync{store}": "brings in your earlier conversations",
        f"counterfoil setup --remove{' --project' if report.project else ''}": "takes all this out again",
    }
    for command, what in commands.items():
        say(f"  {command:<{max(map(len, commands))}}  {what}")


def _print_terms(report: Report, hosts: list[HostReport]) -> None:
    changed: dict[str, Any] = report.limits
    limits = Limits(**changed)
    where = f"in {report.project}" if report.project else "in every project"
    stores = dict.fromkeys(str(host.store) for host in hosts)
    ignored = "" if all("://" in store for store in stores) else ", .env among them"
    widely = [host.title for host in hosts if host.recall == "project"]
    reach = "only its own conversation"
    if widely:
        reach = "its project's earlier conversations too"
        reach += (
            "" if len(widely) == len(hosts) else f" in {' and '.join(widely)}, and elsewhere only its own"
        )
    terms = {
        "What": f"Each conversation {where}: prompts, replies, and every tool call with its whole result, "
        f"any secret in them included. For `undo`, copies of the project's files{ignored}.",
        "Except": ", ".join(report.excluded),
        "Where": " and ".join(
            store if "://" in store else f"{store}, on this machine and private to you" for store in stores
        ),
        "How long": "Until you delete it, with `counterfoil delete`. Earlier versions of files go after "
        f"{duration(limits.undo_seconds)}, or sooner above {limits.undo_bytes / (1024 * MIB):.3g} GiB.",
        "Who reads": f"You. An agent gains the tool `recall`, which searches {reach}. But one with a shell "
        "can run `counterfoil` itself, and read all that you can.",
    }
    say("What will be stored", style="bold")
    for label, text in terms.items():
        if text:
            row(label, text, 9)


def _print_removal(report: Report) -> None:
    if not report.hosts and not report.launcher:
        say(f"Nothing is set up for {'this directory' if report.project else 'your user'}.")
    for host in report.hosts:
        for step in host.approvals:
            say(f"{host.title}: {step}")
    for store in dict.fromkeys(host.store for host in report.hosts if host.store and not host.error):
        say(f"What was recorded stays in {short(store)}.")
    if report.excluded and report.launcher:
        say(f"Still excluded, from `sync` too: {short(', '.join(report.excluded))}.")
    if report.remaining:
        say(f"Still set up: {short('; '.join(report.remaining))}.")
    if report.dry_run:
        say("This was a dry run: nothing has changed.")
