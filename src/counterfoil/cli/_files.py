"""Files that commands read and write, where `-` is a standard stream."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from counterfoil import CounterfoilError
from counterfoil.cli._parser import Parser
from counterfoil.formats import FORMATS

_FLAGS = {"name_taken": "--session NAME", "bad_name": "--session NAME", "too_large": "--set-limit NAME=N"}


def source(file: str) -> str | IO[bytes]:
    return sys.stdin.buffer if file == "-" else file


def destination(file: str) -> str | IO[bytes]:
    return sys.stdout.buffer if file in ("-", "/dev/stdout") else file


def add_format(parser: Parser) -> None:
    parser.add_argument("--format", choices=tuple(FORMATS), help="of bare messages (default: detected)")


@contextmanager
def naming_the_flag() -> Iterator[None]:
    """For making a session from a file: the library's refusals do not know the command's way out."""
    try:
        yield
    except CounterfoilError as error:
        if error.code not in _FLAGS:
            raise
        raise CounterfoilError(error.code, f"{error.message} The flag is {_FLAGS[error.code]}.") from error
