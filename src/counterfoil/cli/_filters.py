"""The options that narrow a list, the same in every command."""

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from datetime import datetime, timedelta
from typing import Any

from counterfoil.cli._parser import whole_number
from counterfoil.cli._spans import span


class Pairs(Action):
    """Gathers each NAME=VALUE into a dict."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, text: Any, flag: Any = None) -> None:
        name, equals, value = text.partition("=")
        if not name or not equals:
            parser.error(f"{flag} takes {self.metavar}, not {text!r}")
        pairs = getattr(namespace, self.dest) or {}
        if pairs.get(name, value) != value:
            parser.error(f"{flag} gives {name} two values, and nothing can have both")
        setattr(namespace, self.dest, pairs | {name: value})


def add_labels(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("--label", dest="labels", action=Pairs, metavar="KEY=VALUE", help=help)


def add_since(parser: ArgumentParser, what: str) -> None:
    parser.add_argument(
        "--since", type=_since, metavar="WHEN", help=f"only {what} since then: 12h, 7d, 2026-12-01"
    )


def add_limit(parser: ArgumentParser, help: str = "at most this many") -> None:
    parser.add_argument("--limit", type=whole_number, metavar="N", help=help)


def _since(text: str) -> datetime | timedelta:
    try:
        return (
            span(text)
            if text.strip()[-1:].lower() in tuple("smhdw")
            else datetime.fromisoformat(text.strip())
        )
    except (ValueError, ArgumentTypeError):
        raise ArgumentTypeError(
            f"{text!r} is neither an age, such as 90m, 12h or 7d, nor a date, such as 2026-12-01"
        ) from None
