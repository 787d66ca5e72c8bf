"""`--set-limit NAME=N`, for the commands that can meet a limit. Their function gets `limits`."""

import argparse
from dataclasses import fields, replace
from typing import Any

from counterfoil.cli._parser import Parser
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits


class _Change(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, text: Any, _: Any = None) -> None:
        name, _, number = text.partition("=")
        if name not in (names := [field.name for field in fields(Limits)]):
            raise argparse.ArgumentError(self, f"there is no limit {name!r}; there are {', '.join(names)}")
        try:
            value = int(number) if number.isdecimal() else float(number)
            namespace.limits = replace(namespace.limits, **{name: value})
        except ValueError:
            raise argparse.ArgumentError(self, f"{name} needs = and a number, not {number!r}") from None
        except CounterfoilError as error:
            raise argparse.ArgumentError(self, error.message) from None


def add_flag(parser: Parser, such_as: str = "retry_window_seconds or message_bytes") -> None:
    parser.add_argument(
        "--set-limit",
        dest="limits",
        metavar="NAME=N",
        action=_Change,
        default=Limits(),
        help=f"change a limit, such as {such_as}",
    )
