"""Offer Counterfoil's own file tools over MCP.

An edit is applied exactly once, whatever retries, rivals and kills it meets, and changes only the bytes
that were asked for. Start again with the same --session and the agent goes on where it was, and is told
which of its files have changed.

In a root or a location, {tenant} stands for the caller's tenant.

Examples:
  counterfoil serve --root ~/project --session fix-login
  counterfoil serve --root . --check tests="pytest -q" --mount /data=s3://bucket/data,ro
"""

import os
from argparse import ArgumentTypeError
from functools import partial
from pathlib import Path
from typing import Any

import counterfoil
from counterfoil.cli import _gateways, _http, _limits
from counterfoil.cli._mounts import add_mounts
from counterfoil.cli._parser import Parser
from counterfoil.limits import MIB, Limits


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--root",
        dest="roots",
        metavar="DIR",
        type=_root,
        action="append",
        default=[],
        help="a directory to serve; relative paths start at the first",
    )
    add_mounts(parser)
    parser.add_argument("--session", metavar="NAME", help="the session (default: the host's, or a new one)")
    parser.add_argument("--read-only", action="store_true", help="offer no tool that writes")
    parser.add_argument(
        "--check",
        dest="checks",
        metavar="NAME=COMMAND",
        type=_check,
        action="append",
        default=[],
        help="a check that an edit may name in `verify`; may be repeated",
    )
    parser.add_argument("--allow-commands", action="store_true", help="let `verify` be any shell command")
    parser.add_argument(
        "--approval",
        dest="approvals",
        metavar="TOOL",
        action="append",
        default=[],
        help="run a call only once `counterfoil approve` grants it; a name or a glob, and may be repeated",
    )
    parser.add_argument(
        "--on-drift",
        choices=("strict", "warn", "off"),
        help="what to do when files changed while the session was away (default: warn; strict after restore)",
    )
    _gateways.add_recall_flag(parser)
    _limits.add_flag(parser)
    _http.add_flags(parser)
    parser.takes_tenant()
    parser.runs(partial(serve, parser), reports=False)


def serve(
    parser: Parser,
    location: str | None,
    tenant: str,
    limits: Limits,
    http: _http.Http | None,
    checks: list[tuple[str, str]],
    **chosen: Any,
) -> int:
    if not chosen["roots"] and not chosen["mounts"]:
        parser.error("name the files to serve, with --root DIR or --mount PREFIX=LOCATION")
    if chosen["approvals"] and chosen["allow_commands"]:
        parser.error("with --allow-commands a model could approve its own calls; name each --check instead")
    import anyio

    from counterfoil.mcp.serve.over_stdio import SdkStdio
    from counterfoil.mcp.serve.server import build
    from counterfoil.mcp.serve.tools import FileSettings

    _keep_freed_memory()
    settings = FileSettings(checks=dict(checks), is_remote=bool(http), **chosen)
    with counterfoil.open(_gateways.store_of(location), tenant=tenant, limits=limits) as store:
        if http:
            return _http.serve_sdk(http, store, partial(build, settings))
        anyio.run(SdkStdio(build(settings, store), limits).run)
    return 0


def _keep_freed_memory() -> None:
    """glibc reuses blocks up to the largest yet freed. Else each edit of a growing file maps fresh pages."""
    bytes(16 * MIB)


def _root(text: str) -> str:
    root = os.path.realpath(Path(text).expanduser())
    if not text or not ("{tenant}" in root or Path(root).is_dir()):
        raise ArgumentTypeError(f"{text!r} is not a directory")
    return root


def _check(text: str) -> tuple[str, str]:
    name, _, command = text.partition("=")
    if not name.strip() or not command.strip():
        raise ArgumentTypeError(f'{text!r} needs a name and a command, such as tests="pytest -q"')
    return name.strip(), command
