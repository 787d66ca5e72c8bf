"""The command line.

Each module or package here is the command of that name (`import_.py` is `import`), unless the name starts
with `_`. It is imported only when it runs. Its docstring is its help: a summary line, more if needed, and an
`Examples:` section. Its `configure(parser)` declares the arguments and the function to run: see `_parser`.
"""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from counterfoil.cli._output import report_error
from counterfoil.cli._parser import Parser
from counterfoil.errors import CounterfoilError
from counterfoil.system import signals

_ABOUT = """The durable record of an AI agent's tool calls.

{commands}

Examples:
  counterfoil setup
  counterfoil demo
  counterfoil show --help
"""
_GROUPS = {
    "Start": ("setup", "doctor", "demo", "wrap", "serve", "run"),
    "Look": ("ui", "sessions", "search", "usage", "calls", "show", "cat", "resolve", "approve"),
    "Transcripts": ("sync", "import", "export", "replay"),
    "Files and copies": ("undo", "drift", "snapshot", "restore", "fork"),
    "Access": ("conversations", "token", "audit"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 if all is fine, 1 for a finding or a refusal, 2 for wrong usage."""
    _replace_closed_streams()
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        if not sys.stdout.closed:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return signals.INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return signals.BROKEN_PIPE
    except OSError as error:
        _discard_output()
        report_error("io_error", _describe(error), as_json=False)
        return 1
    return status


def _replace_closed_streams() -> None:
    """After `<&-` or `>&-` the stream is None, and the next file to be opened would take its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


def _dispatch(argv: list[str]) -> int:
    modules = _command_modules()
    commands = {name.rstrip("_"): name for name in sorted(modules)}
    if argv[:1] == ["help"]:
        argv = [*argv[1:], "--help"]
    if not argv or argv[0] not in commands:
        _overview(argv, {command: modules[name] for command, name in commands.items()})
    module = importlib.import_module(f"{__name__}.{commands[argv[0]]}")
    parser = Parser(prog=f"counterfoil {argv[0]}", description=module.__doc__)
    module.configure(parser)
    function, options = parser.parse(argv[1:])
    try:
        return function(**options) or 0
    except CounterfoilError as error:
        report_error(error.code, error.message, as_json=options.get("as_json", False))
    except BrokenPipeError:
        raise
    except OSError as error:
        report_error("io_error", _describe(error), as_json=options.get("as_json", False))
    return 1


def _command_modules() -> dict[str, Path]:
    """The source of each command, under its module's name."""
    here = Path(__file__).parent
    packages = {file.parent.name: file for file in here.glob("[a-z]*/__init__.py")}
    return {file.stem: file for file in here.glob("[a-z]*.py")} | packages


def _overview(argv: list[str], modules: dict[str, Path]) -> NoReturn:
    """Answer what is not a command: a request for help or the version, or a mistake."""
    import ast
    import difflib
    import shutil
    import textwrap
    from importlib.metadata import version

    # The summaries are read from the source, since importing every command would take seconds.
    docs = {name: ast.get_docstring(ast.parse(file.read_bytes())) or "" for name, file in modules.items()}
    grouped = {name for names in _GROUPS.values() for name in names}
    groups = {**_GROUPS, "Upkeep": tuple(name for name in docs if name not in grouped)}
    width = max(shutil.get_terminal_size().columns - 2, 40)

    def listed(name: str) -> str:
        return textwrap.fill(f"  {name:<15}{docs[name].splitlines()[0]}", width, subsequent_indent=" " * 17)

    commands = "\n\n".join("\n".join([f"{title}:", *map(listed, names)]) for title, names in groups.items())
    parser = Parser(
        prog="counterfoil",
        usage="counterfoil COMMAND [OPTIONS]",
        description=_ABOUT.format(commands=commands),
    )
    parser.add_argument("--version", action="version", version=f"counterfoil {version('counterfoil')}")
    if not argv:
        parser.exit(2, parser.format_help())
    parser.parse_known_args(argv[:1])
    if argv[0].startswith("-"):
        parser.error(f"name the command first, then its options, such as {argv[0]}")
    close = difflib.get_close_matches(argv[0], modules, 1)
    parser.error(f"there is no command {argv[0]!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


def _describe(error: OSError) -> str:
    where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | Path) else ""
    return f"{where}{error.strerror or error}."


def _discard_output() -> None:
    """Keep the interpreter's last flush from failing in the same way."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
