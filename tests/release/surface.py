"""Everything that a program can depend on, one fact to a line.

`python -m tests.release.surface` adds what is new to surface.txt. It never takes a line away.
"""

import argparse
import dataclasses
import importlib
import inspect
import pkgutil
import tempfile
from pathlib import Path

import counterfoil
import counterfoil.cli
from counterfoil.cli._parser import Parser
from counterfoil.web import routes
from counterfoil.web.inspector import app as inspector

RELEASED = Path(__file__).with_name("surface.txt")
_MODULES = ("", ".aio", ".testing", ".adapters.openai_agents", ".adapters.langgraph", ".adapters.pydantic_ai")
_REPORTS = {
    "upkeep.check": "CheckReport",
    "upkeep.collecting": "GcReport",
    "upkeep.deleting": "DeleteReport",
    "upkeep.scrub": "ScrubReport",
    "upkeep.snapshots.taking": "SnapshotReport",
    "upkeep.transcripts.importing": "ImportReport",
}


def _is_required(parameter):
    is_rest = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_rest


def _function(name, function):
    """Each way to pass an argument. The first line names those that are required."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"{name}({', '.join(p.name for p in parameters if _is_required(p))})"
    for place, parameter in enumerate(parameters):
        if parameter.default is not parameter.empty and parameter.name[0] != "_":
            where = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
            yield f"{name} {parameter.name}={where}"


def _members(name, thing):
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    kind = thing if isinstance(thing, type) else type(thing)
    ours = [vars(base) for base in kind.__mro__ if base.__module__.startswith("counterfoil")]
    own = {} if thing is kind else vars(thing)
    for member in sorted({*fields, *own, *(member for names in ours for member in names)}):
        if member.startswith(("_", "test_")):
            continue
        value = own.get(member) or inspect.getattr_static(kind, member, None)
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield from _function(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}"


def _library(store):
    for suffix in _MODULES:
        module = importlib.import_module(f"counterfoil{suffix}")
        for export in module.__all__:
            name, thing = f"{module.__name__}.{export}", getattr(module, export)
            yield name
            if inspect.isfunction(thing):
                yield from _function(name, thing)
                continue
            yield from _members(name, thing)
            if inspect.isfunction(thing.__init__) and ".adapters." in name:
                yield from _function(name, thing.__init__)
    for prefix, owner in (("store", store), ("aio store", counterfoil.aio.Store(store))):
        for part in ("artifacts", "conversations", "tokens", "audit"):
            yield from _members(f"{prefix}.{part}", getattr(owner, part))
    for module, name in _REPORTS.items():
        yield from _members(name, getattr(importlib.import_module(f"counterfoil.{module}"), name))


def _flags(name, parser):
    yield name
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                yield from _flags(f"{name} {word}", subparser)
        for flag in set(action.option_strings) - {"-h", "--help"}:
            yield f"{name} {flag}"


def _commands():
    for module in pkgutil.iter_modules(counterfoil.cli.__path__):
        if not module.name.startswith("_"):
            parser = Parser()
            importlib.import_module(f"counterfoil.cli.{module.name}").configure(parser)
            yield from _flags(f"command {module.name.rstrip('_')}", parser)


def _tools(store, root):
    workspace = store.session("s").workspace({"/repo": root}, checks={"tests": "true"})
    for tool in (*store.tools(), *workspace.tools("mcp")):
        schema = tool["inputSchema"]
        yield f"tool {tool['name']}({', '.join(schema.get('required', ()))})"
        yield from (f"tool {tool['name']} {argument}" for argument in schema.get("properties", ()))


def current():
    with tempfile.TemporaryDirectory() as home, counterfoil.open(Path(home, "store")) as store:
        return {
            *_library(store),
            *_commands(),
            *_tools(store, home),
            *(f"route {route.method} {route.path}" for route in routes.ROUTES),
            *(f"inspector route {method} {path}" for method, path in inspector.ROUTES),
        }


def released():
    return set(RELEASED.read_text().splitlines())


if __name__ == "__main__":
    RELEASED.write_text("".join(f"{line}\n" for line in sorted(released() | current())))
