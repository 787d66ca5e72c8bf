"""What `setup` and `doctor` share: the names of hosts, and rows of a label with text beside it."""

import re
import shlex
import shutil
import textwrap
from argparse import ArgumentTypeError
from pathlib import Path

from counterfoil.cli._output import one_line, say
from counterfoil.hosts.setup.stores import located
from counterfoil.hosts.setup.wiring import WIRINGS

_WIDEST = 100


def row(label: str, text: str, width: int, *, style: str | None = None) -> None:
    """Prose is fitted to the terminal. A path or a `command` is never cut, so that it can be copied."""
    margin = f"  {label:<{width}}  " if width else "  "
    whole = re.sub(r"`[^`]*`", lambda found: found[0].replace(" ", "\0"), one_line(short(text)))
    lines = textwrap.fill(
        whole,
        max(min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST) - 1, len(margin) + 30),
        initial_indent=margin,
        subsequent_indent=" " * len(margin),
        break_long_words=False,
        break_on_hyphens=False,
    )
    say(lines.replace("\0", " ") or margin.rstrip(), style=style)


def short(text: str) -> str:
    """With `~` for the home directory."""
    return re.sub(rf"(?<!\S){re.escape(str(Path.home()))}/", "~/", text)


def store_option(store: str) -> str:
    """What other commands need to be given to find a store."""
    return "" if store == located(None) else f" --store {short(shlex.quote(store))}"


def host_name(text: str) -> str:
    """An argument type. The program's own name will do too."""
    for name, wiring in WIRINGS.items():
        if text.lower() in (name, wiring.program, f"{wiring.program}-cli"):
            return name
    raise ArgumentTypeError(f"there is no host {text!r}; there are {', '.join(WIRINGS)}")
