"""Show what Counterfoil does, with real processes and no key or network.

The demo makes a store of its own in a new temporary directory, and keeps it for you to look at.
It uses another only if you name one with --store; $COUNTERFOIL_STORE does not count.

Examples:
  counterfoil demo
  counterfoil demo --store ./demo-store
"""

import importlib
import pkgutil
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import counterfoil
from counterfoil.cli._output import say
from counterfoil.cli._parser import Parser
from counterfoil.cli.demo._stage import Stage


def configure(parser: Parser) -> None:
    parser.runs(demo, reports=False, default_store="a new temporary directory")


def demo(location: str | None) -> None:
    """Play each module `scene_N_name` in order: its docstring is its title, and it has `play(stage)`."""
    modules = (module.name for module in pkgutil.iter_modules(__path__))
    directory = Path(tempfile.mkdtemp(prefix="counterfoil-demo-"))
    artifacts = None if location else "database"  # and not wherever the environment sends a real store's
    location = location or str(directory / "store")
    with counterfoil.open(location, artifacts=artifacts) as store:
        stage = Stage(store, location, directory / "files")
        stage.directory.mkdir()
        for number, name in enumerate(sorted(name for name in modules if name.startswith("scene_")), 1):
            scene = importlib.import_module(f"{__name__}.{name}")
            say(f"{number}. {scene.__doc__}", style="bold")
            scene.play(stage)
            say()
        option = f"--store {shlex.quote(store.location)}"
    say("The store is kept. Look through it in the terminal:", style="bold")
    say(f"   {_program()} sessions {option}\n   {_program()} show {stage.sessions[-1]} {option}")
    say("Or open this run in the inspector:", style="bold")
    say(f"   {_program()} ui --open {option}")


def _program() -> str:
    """After `make demo` the command is in the checkout's environment, and not on PATH."""
    return "counterfoil" if shutil.which("counterfoil") else f"{shlex.quote(sys.executable)} -m counterfoil"
