"""List the files that have changed since a session last saw them.

The exit status is 1 if there are any. Looking changes nothing: they are listed until the session reads them
again, or you accept them. A --mount is remembered for the session.

Examples:
  counterfoil drift fix-login --diff
  counterfoil drift fix-login --accept
  counterfoil drift fix-login --accept /repo/src --mount /repo=~/project
"""

from typing import Any

from counterfoil import Change, MountInfo
from counterfoil.cli._mounts import add_mounts
from counterfoil.cli._output import counted, note, one_line, print_json, print_table, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_existing

_HASH_CHARS = 12
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="SESSION", help="the session's name")
    parser.add_argument("--diff", action="store_true", help="show how each file changed")
    parser.add_argument(
        "--accept", metavar="PATH", nargs="*", help="acknowledge the changes at or under each PATH, or all"
    )
    add_mounts(parser)
    parser.takes_tenant()
    parser.runs(drift)


def drift(
    name: str,
    diff: bool,
    accept: list[str] | None,
    mounts: dict[str, Any],
    location: str | None,
    tenant: str,
    as_json: bool,
) -> int:
    with open_existing(location, tenant) as store:
        session = store.session(name, create=False)
        if mounts:
            session.workspace(mounts)
        accepted = [] if accept is None else session.accept_drift(accept or None)
        changes, table = session.drift(), session.mounts()
    unchecked = [mount.prefix for mount in table if not mount.checked]
    if as_json:
        print_json({"changes": changes, "accepted": accepted, "unchecked": unchecked})
    else:
        if accept is not None:
            say(f"Accepted {counted(len(accepted), 'change')}.")
        _report(changes, table, diff)
    return 1 if changes else 0


def _report(changes: list[Change], table: list[MountInfo], diff: bool) -> None:
    if changes:
        rows = [(c.kind, c.path, c.recorded[:_HASH_CHARS], (c.live or "")[:_HASH_CHARS]) for c in changes]
        print_table(("change", "path", "recorded", "live"), rows)
    else:
        say(f"No drift in {counted(sum(mount.files for mount in table if mount.checked), 'file')}.")
    for change in changes if diff else ():
        say()
        for line in (change.diff or f"{one_line(change.path)}: no diff, as a side is not stored text.").split(
            "\n"
        ):
            say(line, style=_STYLES.get(line[:1]))
    for mount in table:
        if not mount.checked:
            why = "it is live" if mount.live else "say where it is with --mount"
            note(f"{one_line(mount.prefix)} was not checked: {why}.")
