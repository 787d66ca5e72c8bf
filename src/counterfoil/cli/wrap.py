"""Put Counterfoil in front of an MCP server, over stdio.

Every tool call is recorded. A large result becomes a stub that the model can search with `recall`, and a
call that was cut off is never repeated blindly. All else passes unchanged.

TOOL is a tool's name or a glob. Each option that takes one may be repeated.

Examples:
  counterfoil wrap -- npx -y @modelcontextprotocol/server-filesystem ~/project
  counterfoil wrap --once send_email --identity send_email=to,subject -- python mail.py
"""

from argparse import ArgumentTypeError
from dataclasses import asdict
from typing import Any, cast, get_args

import counterfoil
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits
from counterfoil.mcp.process import ServerProcess
from counterfoil.mcp.settings import Effect, Settings, server_name


def configure(parser: Parser) -> None:
    parser.add_argument("--session", metavar="NAME", help="the session (default: the host's, or a new one)")
    parser.add_argument(
        "--name", help="the server's name, within which keys and holds count (default: made from COMMAND)"
    )
    for flag, metavar, kind, about in (
        (
            "--effect",
            "TOOL=EFFECT",
            _effect,
            "read, idempotent or write, whatever the tool's annotations say",
        ),
        ("--once", "TOOL", str, "replay an identical call within the retry window, even with no key"),
        ("--identity", "TOOL=ARG,...", _identity, "the arguments that make two calls identical"),
        ("--inline-chars", "[TOOL=]N", _inline_chars, "store a result behind a stub when it is longer"),
        ("--limit", "NAME=N", _limit, "change a limit, such as retry_window_seconds or message_bytes"),
    ):
        parser.add_argument(flag, metavar=metavar, type=kind, action="append", default=[], help=about)
    parser.add_argument("--own-handles", action="store_true", help="recall only the session's own handles")
    parser.takes_command("the server, with its arguments")
    parser.runs(wrap, reports=False)


def wrap(
    command: list[str],
    location: str | None,
    session: str | None,
    name: str | None,
    effect: list[tuple[str, Effect]],
    once: list[str],
    identity: list[tuple[str, list[str]]],
    inline_chars: list[tuple[str, int]],
    limit: list[tuple[str, float]],
    own_handles: bool,
) -> int:
    server = ServerProcess(command)
    try:
        # The core is loaded only now, while the server starts.
        from counterfoil.mcp.gateway import Gateway
        from counterfoil.mcp.stdio import StdioLink

        settings = Settings(
            server=name or server_name(command),
            session=session,
            effects=dict(effect),
            identities=dict(identity),
            inline_chars=dict(inline_chars),
            once=dict.fromkeys(once, True),
            own_handles=own_handles,
        )
        limits = _limits(limit)
        with counterfoil.open(location, limits=limits) as store:
            link = StdioLink(server, limits)
            Gateway(store, settings, link.relay)
            return link.run()
    finally:
        server.stop()


def _setting(text: str) -> tuple[str, str]:
    subject, _, value = text.rpartition("=")
    if not subject or not value:
        raise ArgumentTypeError(f"{text!r} needs a name, then =, then a value")
    return subject, value


def _effect(text: str) -> tuple[str, Effect]:
    tool, effect = _setting(text)
    if effect not in get_args(Effect):
        raise ArgumentTypeError(f"an effect is read, idempotent or write, and not {effect!r}")
    return tool, cast(Effect, effect)


def _identity(text: str) -> tuple[str, list[str]]:
    tool, names = _setting(text)
    return tool, [name.strip() for name in names.split(",")]


def _inline_chars(text: str) -> tuple[str, int]:
    tool, chars = _setting(text) if "=" in text else ("*", text)
    return tool, whole_number(chars)


def _limit(text: str) -> tuple[str, float]:
    name, number = _setting(text)
    if name not in (names := asdict(Limits())):
        raise ArgumentTypeError(f"there is no limit {name!r}; there are {', '.join(names)}")
    try:
        limit = name, int(number) if number.isdecimal() else float(number)
        _limits([limit])
    except (ValueError, CounterfoilError) as error:
        raise ArgumentTypeError(str(error)) from None
    return limit


def _limits(changed: list[tuple[str, Any]]) -> Limits:
    return Limits(**dict(changed))
