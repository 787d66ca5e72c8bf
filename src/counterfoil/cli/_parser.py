"""Arguments that all commands share, on argparse, which adds almost nothing to the start-up of `wrap`.

    def configure(parser: Parser) -> None:
        parser.add_argument("session", help="the session's name")
        parser.runs(show)

    def show(session: str, location: str | None, as_json: bool) -> int | None: ...

The function gets each argument by name and returns the exit status, or None for 0.
"""

import argparse
import inspect
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

from counterfoil.cli._output import harmless

Command = Callable[..., int | None]

_USUAL_STORE = "$COUNTERFOIL_STORE, then the one that setup chose, then your state directory"


class _Formatter(argparse.HelpFormatter):
    """Fits prose to the terminal. A heading's indented lines, such as examples, stay as they are."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        fill = super()._fill_text
        return "\n\n".join(
            part if "\n  " in part else fill(part, width, indent) for part in text.split("\n\n")
        )


class Parser(argparse.ArgumentParser):
    def __init__(self, *, description: str | None = None, **settings: Any) -> None:
        about, heading, examples = inspect.cleandoc(description or "").partition("Examples:")
        super().__init__(
            description=about.strip(),
            epilog=heading + examples,
            formatter_class=_Formatter,
            allow_abbrev=False,  # or each new flag could break a script
            **settings,
        )

    def runs(self, function: Command, *, reports: bool = True, default_store: str = _USUAL_STORE) -> None:
        """Call `function` with `location` (--store), and with `as_json` (--json) if it `reports`."""
        self._store_options.add_argument(
            "--store",
            dest="location",
            metavar="LOCATION",
            help=f"a directory or a postgresql:// URL (default: {default_store})",
        )
        self._store_options.add_argument(
            "--artifacts",
            dest="_artifacts",
            metavar="BACKEND",
            help="where a new store keeps artifacts: a directory, s3:// or redis:// (default: the database)",
        )
        if reports:
            self.add_argument("--json", dest="as_json", action="store_true", help="answer in JSON")
        self.set_defaults(_function=function)

    def subcommand(self, name: str, function: Command, *, reports: bool = True) -> "Parser":
        """Add `counterfoil COMMAND name`, with the function's docstring as its help."""
        doc = inspect.getdoc(function) or ""
        parser = self._subcommands.add_parser(name, description=doc, help=doc.partition("\n")[0])
        parser.runs(function, reports=reports)
        return parser

    @cached_property
    def _subcommands(self) -> "argparse._SubParsersAction[Parser]":
        return self.add_subparsers(title="commands", metavar="COMMAND", required=True)

    @cached_property
    def _store_options(self) -> argparse._ArgumentGroup:
        return self.add_argument_group("store")

    def takes_tenant(self, *, or_all: bool = False) -> None:
        """Pass `tenant`. With `or_all` it is None unless one is named."""
        about = "only this tenant (default: all)" if or_all else "the tenant (default: default)"
        default = None if or_all else "default"
        self._store_options.add_argument("--tenant", default=default, metavar="NAME", help=about)

    def takes_command(self, help: str) -> None:
        """Pass all that follows `--`, or the first word that is no option, as the list `command`."""
        self.usage = "%(prog)s [OPTIONS] -- COMMAND..."
        self.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, action=_Rest, help=help)

    def parse(self, argv: Sequence[str]) -> tuple[Command, dict[str, Any]]:
        options = vars(self.parse_args(self._subcommand_first(list(argv))))
        if artifacts := options.pop("_artifacts", None):
            os.environ["COUNTERFOIL_ARTIFACTS"] = artifacts  # which `counterfoil.open` reads
        return options.pop("_function"), options

    def _subcommand_first(self, argv: list[str]) -> list[str]:
        """So that `token --store DIR list` works as well as `token list --store DIR`."""
        names = self._subcommands.choices if "_subcommands" in vars(self) else ()
        for at, word in enumerate(argv):
            if word in names and (at == 0 or argv[at - 1] not in ("--store", "--tenant", "--artifacts")):
                return [word, *argv[:at], *argv[at + 1 :]]
        return argv

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {harmless(message)}\nSee `{self.prog} --help`.\n")


class _Rest(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, _: Any = None) -> None:
        command = values[1:] if values[:1] == ["--"] else values
        if not command:
            parser.error("name the command to run, after --")
        setattr(namespace, self.dest, command)


def whole_number(text: str) -> int:
    """An argument type: 0 or more."""
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
