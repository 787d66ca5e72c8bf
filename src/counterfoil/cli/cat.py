"""Print a stored result, byte for byte.

With --search, --regex, --lines, --query, --offset or --limit, it answers as the recall tool does.

Examples:
  counterfoil cat cf_wq3ltdkzr7m2a > result.txt
  counterfoil cat cf_wq3ltdkzr7m2a --search "timed out"
  counterfoil cat cf_wq3ltdkzr7m2a --query "items[0].name"
"""

import sys
from typing import Any

from counterfoil.cli._output import say
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.cli._stores import open_existing


def configure(parser: Parser) -> None:
    parser.add_argument("handle", metavar="HANDLE", help="the handle in the result's stub")
    parser.add_argument("--search", metavar="TEXT", help="find this text, in any case")
    parser.add_argument("--regex", metavar="RE2", help="find this regular expression")
    parser.add_argument("--lines", metavar="RANGE", help="such as 120-180, 120- or --lines=-50")
    parser.add_argument("--query", metavar="JMESPATH", help="pick from JSON")
    parser.add_argument("--offset", type=int, metavar="N", help="the character to start at")
    parser.add_argument("--limit", type=whole_number, metavar="N", help="the most characters, or matches")
    parser.takes_tenant()
    parser.runs(cat, reports=False)


def cat(handle: str, tenant: str, location: str | None, **recall: Any) -> None:
    with open_existing(location, tenant) as store:
        if any(value is not None for value in recall.values()):
            say(store.artifacts.recall(handle, **recall).removesuffix("\n"))
            return
        for piece in store.artifacts.stream(handle):
            rest = memoryview(piece)
            while rest:  # unbuffered output may take only a part
                rest = rest[sys.stdout.buffer.write(rest) :]
