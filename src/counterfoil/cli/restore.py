"""Bring a snapshot back as a session, with the same view, handles and children.

Give its mounts anew: no location is taken from the file, and nothing is written to them. A file that is cut
short, altered, too large or too new is refused, and the store is left as it was.

Examples:
  counterfoil restore fix-login.snapshot --mount /repo=~/work/app
  counterfoil restore fix-login.snapshot --session second-try --on-drift warn
"""

import warnings
from typing import Any

from counterfoil import Limits
from counterfoil.cli import _limits
from counterfoil.cli._files import naming_the_flag, source
from counterfoil.cli._mounts import add_mounts
from counterfoil.cli._output import counted, note, one_line, print_json, progress, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_or_create


def configure(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="the snapshot; - for standard input")
    parser.add_argument("--session", dest="name", metavar="NAME", help="another name for the session")
    add_mounts(parser)
    parser.add_argument(
        "--on-drift",
        choices=("strict", "warn", "off"),
        default="strict",
        help="what its first use does about files that have changed (default: strict)",
    )
    _limits.add_flag(parser, "snapshot_bytes or session_bytes")
    parser.takes_tenant()
    parser.runs(restore)


def restore(
    file: str, mounts: Any, limits: Limits, tenant: str, location: str | None, as_json: bool, **how: Any
) -> None:
    with open_or_create(location, tenant, limits) as store, warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", UserWarning)
        with naming_the_flag(), progress("Restoring") as advance:
            session = store.restore(source(file), mounts=mounts or None, progress=advance, **how)
        position = session.position
    cautions = [str(each.message) for each in raised if each.category is UserWarning]
    if as_json:
        print_json(
            {"session": session.name, "format": session.format, "position": position, "warnings": cautions}
        )
        return
    say(f"Restored {one_line(session.name)}, with {counted(position, 'event')}.")
    for caution in cautions:
        note(one_line(caution))
