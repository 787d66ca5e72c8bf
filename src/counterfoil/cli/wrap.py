"""Put Counterfoil in front of an MCP server.

Every tool call is recorded. A large result becomes a stub that the model can search with `recall`, and a
call that was cut off is never repeated blindly. All else passes unchanged.

TOOL is a tool's name or a glob. Each option that takes one may be repeated.

Examples:
  counterfoil wrap -- npx -y @modelcontextprotocol/server-filesystem ~/project
  counterfoil wrap --once send_email --identity send_email=to,subject -- python mail.py
  counterfoil wrap --watch run_command=. -- python shell.py
  counterfoil wrap --url https://mcp.example.com/mcp --header 'Authorization: Bearer ${API_TOKEN}'
  counterfoil wrap --http 8750 -- python mail.py
"""

import os
import re
from argparse import REMAINDER, ArgumentTypeError
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import counterfoil
from counterfoil.cli import _gateways, _http, _limits
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.limits import Limits
from counterfoil.mcp.stdio.process import ServerProcess, check_command
from counterfoil.mcp.wrap.settings import Effect, Settings, command_name, url_name

if TYPE_CHECKING:
    from counterfoil.mcp.wrap.link import Upstream


def configure(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND...\n       %(prog)s [OPTIONS] --url URL"
    parser.add_argument("command", metavar="COMMAND", nargs=REMAINDER, help="the server, with its arguments")
    parser.add_argument("--url", type=_url, help="a server that speaks Streamable HTTP, in place of COMMAND")
    parser.add_argument("--session", metavar="NAME", help="the session (default: the host's, or a new one)")
    parser.add_argument(
        "--server", metavar="NAME", help="its name, in which keys and holds count (default: derived)"
    )

    def repeated(flag: str, name: str, metavar: str, kind: Callable[[str], object], about: str) -> None:
        parser.add_argument(
            flag, dest=name, metavar=metavar, type=kind, action="append", default=[], help=about
        )

    repeated(
        "--header", "headers", "'NAME: VALUE'", _header, "send this to --url; ${X} is a variable's value"
    )
    repeated("--effect", "effects", "TOOL=EFFECT", _effect, "read, idempotent or write, whatever it says")
    repeated(
        "--approval", "approvals", "TOOL", _switch, "run a call only once `counterfoil approve` grants it"
    )
    repeated("--once", "once", "TOOL", _switch, "replay an identical call in the retry window, with no key")
    repeated(
        "--identity", "identities", "TOOL=ARG,...", _arguments, "the arguments that make calls identical"
    )
    repeated(
        "--reads", "reads", "TOOL=ARG,...", _arguments, "files it reads, so that a resume reports changes"
    )
    repeated("--writes", "writes", "TOOL=ARG,...", _arguments, "files it changes, which is then not reported")
    repeated("--watch", "watched", "TOOL=DIR", _watch, "what it changes there gets a receipt, for `undo`")
    repeated("--inline-chars", "inline_chars", "[TOOL=]N", _inline_chars, "put a longer result behind a stub")
    parser.add_argument(
        "--own-handles-only", action="store_true", help="recall only the session's own handles"
    )
    parser.add_argument(
        "--otel", action="store_true", help="export spans and metrics, as the OTEL_ variables say"
    )
    _gateways.add_recall_flag(parser)
    _limits.add_flag(parser)
    parser.takes_tenant()
    _http.add_flags(parser)
    parser.runs(partial(wrap, parser), reports=False)


def wrap(
    parser: Parser,
    command: list[str],
    url: str | None,
    headers: list[tuple[str, str]],
    http: _http.Http | None,
    location: str | None,
    tenant: str,
    limits: Limits,
    session: str | None,
    server: str | None,
    own_handles_only: bool,
    offers_recall: bool,
    otel: bool,
    **by_tool: Any,
) -> int:
    command = command[1:] if command[:1] == ["--"] else command
    if bool(command) == bool(url) or (headers and not url):
        parser.error("name the server: either a command after --, or a --url with any --header")
    by_tool = {setting: _gathered(pairs) for setting, pairs in by_tool.items()}
    settings = Settings(
        server=server or (url_name(url) if url else command_name(command)),
        session=session,
        own_handles=own_handles_only,
        offers_recall=offers_recall,
        is_remote=bool(http),
        is_traced=otel,
        **by_tool,
    )
    with ExitStack() as closing:
        # Over stdio the server starts first, and the core is loaded while it does.
        started = None if url or http else ServerProcess(command)
        if started:
            closing.callback(started.stop)
        location = _gateways.store_of(location)
        store = closing.enter_context(counterfoil.open(location, tenant=tenant, limits=limits))
        if session is not None:
            _check_session_name(store, session)
        if otel:
            from counterfoil.mcp.wrap.tracing import exporting

            closing.enter_context(exporting())
        connect = _connector(command, started, url, headers)
        if http:
            from counterfoil.mcp.http.server import RelayEndpoint

            return _http.serve(http, store, RelayEndpoint(settings, connect))
        from counterfoil.mcp.stdio import transport

        return transport.run(store.as_agent(), settings, connect())


def _check_session_name(store: "counterfoil.Store", name: str) -> None:
    """Now, and not at every call."""
    try:
        store.session(name, create=False)
    except counterfoil.CounterfoilError as error:
        if error.code != "not_found":
            raise


def _connector(
    command: list[str], started: ServerProcess | None, url: str | None, headers: list[tuple[str, str]]
) -> "Callable[[], Upstream]":
    if url:
        from counterfoil.mcp.http.client import RemoteServer

        return partial(RemoteServer, url, dict(headers))
    from counterfoil.mcp.stdio.transport import LocalServer

    check_command(command)
    return lambda: LocalServer(started or ServerProcess(command))


def _gathered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Lists of arguments add up. Otherwise the last flag wins."""
    by_tool: dict[str, Any] = {}
    for tool, value in pairs:
        by_tool[tool] = by_tool.get(tool, []) + value if isinstance(value, list) else value
    return by_tool


def _setting(text: str) -> tuple[str, str]:
    subject, _, value = text.rpartition("=")
    if not subject or not value:
        raise ArgumentTypeError(f"{text!r} needs a name, then =, then a value")
    return subject, value


def _effect(text: str) -> tuple[str, str]:
    tool, effect = _setting(text)
    if effect not in get_args(Effect):
        raise ArgumentTypeError(f"an effect is read, idempotent or write, and not {effect!r}")
    return tool, effect


def _switch(tool: str) -> tuple[str, bool]:
    return tool, True


def _arguments(text: str) -> tuple[str, list[str]]:
    tool, names = _setting(text)
    return tool, [name.strip() for name in names.split(",")]


def _watch(text: str) -> tuple[str, str]:
    tool, _, directory = text.partition("=")
    if not (tool and directory):
        raise ArgumentTypeError(f"{text!r} needs a tool, then =, then a directory")
    if not os.path.isdir(path := os.path.expanduser(directory)):  # noqa: PTH111, PTH112 (they never raise)
        raise ArgumentTypeError(f"{directory!r} is not a directory")
    return tool, os.path.realpath(path)


def _inline_chars(text: str) -> tuple[str, int]:
    tool, chars = _setting(text) if "=" in text else ("*", text)
    return tool, whole_number(chars)


def _url(text: str) -> str:
    if not re.fullmatch(r"(?i)https?://[^\s/?#]+\S*", text):
        raise ArgumentTypeError("a URL starts with http:// or https://, and has no spaces")
    return text


def _header(text: str) -> tuple[str, str]:
    """No message here repeats the value, which may be a secret."""
    name, colon, value = text.partition(":")
    try:
        value = re.sub(r"\$\{(\w+)\}", lambda variable: os.environ[variable[1]], value).strip()
    except KeyError as missing:
        raise ArgumentTypeError(f"the environment has no variable {missing}") from None
    if not (colon and re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
        raise ArgumentTypeError("a header is a name, a colon, and one line of ASCII")
    return name.lower(), value
