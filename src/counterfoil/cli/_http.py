"""The flags that `wrap` and `serve` share for HTTP, and the server that they ask for.

add_flags(parser)                # the command's function gets `http`, which is None without --http
serve_sdk(http, store, build)
"""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from counterfoil.cli._output import note
from counterfoil.cli._parser import Parser
from counterfoil.errors import CounterfoilError

if TYPE_CHECKING:
    from mcp.server.lowlevel import Server

    from counterfoil import Store
    from counterfoil.mcp.http import Endpoint

_HOST, _PORT = "127.0.0.1", 8750
_ADDRESS = re.compile(r"(?:(?:\[(?P<six>[^]]+)\]|(?P<name>[^:]*)):)?(?P<port>[0-9]{1,5})")


@dataclass
class Http:
    is_asked_for: bool = False
    host: str = _HOST
    port: int = _PORT
    needs_token: bool = True
    hosts: list[str] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    tenants: list[str] = field(default_factory=list)


class _Flag(argparse.Action):
    """Gathers the flags, in any order, in one `Http`."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, flag: Any = None) -> None:
        http = namespace.http = namespace.http or Http()
        if flag == "--http":
            http.is_asked_for = True
            http.host, http.port = value or (_HOST, _PORT)
        elif flag == "--no-auth":
            http.needs_token = False
        else:
            getattr(http, f"{flag.removeprefix('--allow-')}s").append(value)


def add_flags(parser: Parser) -> None:
    group = parser.add_argument_group("HTTP")
    flags: dict[str, dict[str, Any]] = {
        "--http": {
            "nargs": "?",
            "type": _address,
            "metavar": "[HOST:]PORT",
            "help": f"serve Streamable HTTP at /mcp in place of stdio (default: {_HOST}:{_PORT})",
        },
        "--no-auth": {"nargs": 0, "help": "on loopback, let a caller with no token use the tools"},
        "--allow-host": {"metavar": "NAME", "help": "a name under which clients reach this server"},
        "--allow-origin": {"type": _origin, "metavar": "ORIGIN", "help": "a site whose pages may call it"},
        "--allow-tenant": {
            "metavar": "NAME",
            "help": "take only this tenant's tokens (default: any tenant's)",
        },
    }
    for flag, settings in flags.items():
        group.add_argument(flag, dest="http", action=_Flag, **settings)


def _address(text: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(text)
    if not found or int(found["port"]) > 65_535:
        raise argparse.ArgumentTypeError(f"{text!r} is not like {_PORT}, 0.0.0.0:{_PORT} or [::1]:{_PORT}")
    return found["six"] or found["name"] or _HOST, int(found["port"])


def _origin(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\s]+", origin := text.lower().removesuffix("/")):
        raise argparse.ArgumentTypeError(f"{text!r} is not an origin, such as https://app.example.com")
    return origin


def serve(http: Http, store: "Store", endpoint: "Endpoint") -> int:
    if not http.is_asked_for:
        note("--no-auth and the --allow options need --http.")
        return 2
    from counterfoil.web import addresses, routes, serving

    with addresses.listen(http.host, http.port) as listener:
        if not http.needs_token and not addresses.is_loopback(listener):
            raise CounterfoilError(
                "bad_address", "--no-auth is for loopback alone. Use tokens: `counterfoil token create`."
            )

        def announce() -> None:
            note(f"Serving MCP at {addresses.url_of(listener)}{routes.MCP}")
            if http.needs_token:
                note(
                    "Each request needs `Authorization: Bearer TOKEN`. `counterfoil token create` makes one."
                )

        site = addresses.Site(listener, [http.host, *http.hosts], http.origins)
        app = routes.application(endpoint, store, site, needs_token=http.needs_token, tenants=http.tenants)
        serving.serve(app, listener, ready=announce, closing=endpoint.close)
    return 0


def serve_sdk(http: Http, store: "Store", build: "Callable[[Store], Server[Any]]") -> int:
    """`build` makes a server for each caller, from the store as that caller may use it."""
    from counterfoil.mcp.serve.over_http import SdkEndpoint

    return serve(http, store, SdkEndpoint(build))
