"""What `wrap` and `serve` share as servers that a host starts."""

import os

from counterfoil.cli._parser import Parser


def add_recall_flag(parser: Parser) -> None:
    parser.add_argument(
        "--no-recall",
        dest="offers_recall",
        action="store_false",
        help="leave `recall` and `resolve_call` to another of the client's servers",
    )


def store_of(location: str | None) -> str | None:
    """Unless one is named, that of the hooks, if a host that has been set up started this process."""
    if location or os.environ.get("COUNTERFOIL_STORE"):
        return location
    from counterfoil.hosts.clients.stores import store_of_the_hooks

    return store_of_the_hooks()
