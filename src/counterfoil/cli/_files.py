"""Files that commands read and write, where `-` is a standard stream."""

import sys
from typing import IO

from counterfoil.cli._parser import Parser


def source(file: str) -> str | IO[bytes]:
    return sys.stdin.buffer if file == "-" else file


def destination(file: str) -> str | IO[bytes]:
    return sys.stdout.buffer if file in ("-", "/dev/stdout") else file


def add_format(parser: Parser) -> None:
    formats = ("openai-chat", "openai-responses", "anthropic")
    parser.add_argument("--format", choices=formats, help="of bare messages (default: detected)")
