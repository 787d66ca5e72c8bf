"""Everything that a program can depend on, one fact to a line. docs/compatibility.md says what that is.

`python -m tests.release.surface` adds what is new to surface.txt. It never takes a line away.
"""

import argparse
import ast
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import sys
import tempfile
import tomllib
import typing
from pathlib import Path

import counterfoil
import counterfoil.cli
from counterfoil import outcomes
from counterfoil.cli._parser import Parser
from counterfoil.web import routes
from counterfoil.web.inspector import routes as inspector

RELEASED = Path(__file__).with_name("surface.txt")
PARTS = ("artifacts", "conversations", "tokens", "audit")

_ROOT = Path(__file__).parents[2]
_ADAPTERS = ("openai_agents", "langgraph", "pydantic_ai")
_NOT_PAGES = ("/pulse", "/image", "/settle", "/approve", "/logout")  # only its own pages use these
_IN_THE_SOURCE = {"variable": r'"(COUNTERFOIL_[A-Z_]+)"', "mcp key": r'"(counterfoil/(?!model)[a-z]+)"'}


def _is_ours(kind):
    return isinstance(kind, type) and kind.__module__.startswith("counterfoil")


def members(kind):
    """A class's public names, less those that it has from a framework, or has for the framework to call."""
    ours = [base for base in kind.__mro__ if _is_ours(base)]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for base in ours:
        if inspect.isfunction(init := vars(base).get("__init__")) and not dataclasses.is_dataclass(base):
            for targets in re.findall(r"(?m)^ +(self\..*) = ", inspect.getsource(init)):
                names.update(re.findall(r"self\.(\w+)", targets))
    theirs = [base for base in kind.__mro__ if not _is_ours(base)]
    return sorted(name for name in names if name[0] != "_" and not any(hasattr(b, name) for b in theirs))


def _function(name, function):
    """Each way to pass an argument. The first line names those that are required."""
    required, optional = [], []
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            optional.append("*" if parameter.kind is parameter.VAR_POSITIONAL else "**")
        elif parameter.default is parameter.empty:
            required.append(parameter.name + "=" * (parameter.kind is parameter.KEYWORD_ONLY))
        elif parameter.name[0] != "_":
            optional.append(f"{parameter.name}=" + f" at {place}" * (parameter.kind < parameter.KEYWORD_ONLY))
    yield f"{name}({', '.join(required)})"
    yield from (f"{name} {way}" for way in optional)
    yield from _unnamed(f"{name}()", _annotation(function, "return"))


@functools.cache
def _names_for_types(module):
    """All that a module's annotations may name, with what it imports only for the type checker."""
    names = dict(vars(sys.modules[module]))
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(ast.Module(node.body, [])), names)
    return names


def _annotation(thing, name):
    given = inspect.get_annotations(thing).get(name)
    return eval(given, _names_for_types(thing.__module__)) if isinstance(given, str) else given


def _unnamed(name, annotation):
    """The fields of a returned object whose class has no public name, under the way that leads to it."""
    for inner in typing.get_args(annotation):
        yield from _unnamed(name, inner)
    if _is_ours(annotation) and getattr(counterfoil, annotation.__name__, None) is not annotation:
        yield from _class(name, annotation)


def _class(name, kind):
    for member in members(kind):
        if inspect.isfunction(value := inspect.getattr_static(kind, member, None)):
            yield from _function(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}"
            yield from _unnamed(f"{name}.{member}", _annotation(kind, member))


def _exports(module):
    for export in module.__all__:
        yield f"{module.__name__}.{export}", getattr(module, export)


def _library(store):
    adapters = [importlib.import_module(f"counterfoil.adapters.{name}") for name in _ADAPTERS]
    for module in (counterfoil, *adapters):
        for name, thing in _exports(module):
            if inspect.isfunction(thing):
                yield from _function(name, thing)
                continue
            yield from _function(name, thing.__init__) if module in adapters else [name]
            yield from _class(name, thing)
    for part in PARTS:
        yield from _class(f"counterfoil.Store.{part}", type(getattr(store, part)))
    # The twins' members are those of the synchronous objects, which test_surface.py checks.
    for module in ("aio", "telemetry", "testing", "inspector"):
        yield from (name for name, _ in _exports(importlib.import_module(f"counterfoil.{module}")))


def parsers(name, parser):
    """A command, and each of its subcommands."""
    yield name, parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                yield from parsers(f"{name} {word}", subparser)


def commands():
    for found in pkgutil.iter_modules(counterfoil.cli.__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"counterfoil.cli.{found.name}")
            module.configure(parser := Parser(description=module.__doc__))
            yield from parsers(found.name.rstrip("_"), parser)


def _command(name, parser):
    yield name
    positionals = [action for action in parser._actions if not action.option_strings]
    for place, action in enumerate(positionals):
        if not isinstance(action, argparse._SubParsersAction):
            yield f"{name} {action.metavar or action.dest.upper()} at {place}"
    for action in parser._actions:
        for flag in set(action.option_strings) - {"-h", "--help"}:
            yield from (f"{name} {flag} {choice}".strip() for choice in ("", *(action.choices or ())))


def _arguments(name, schema):
    yield f"{name}({', '.join(schema.get('required', ()))})"
    for argument, its in schema.get("properties", {}).items():
        yield f"{name} {argument}"
        if "properties" in its.get("items", ()):
            yield from _arguments(f"{name} {argument}[]", its["items"])


def _mcp(store, root):
    workspace = store.session("s").workspace({"/repo": root}, checks={"tests": "true"})
    for tool in (*store.tools(), *workspace.tools("mcp")):
        yield from _arguments(f"tool {tool['name']}", tool["inputSchema"])
    yield from (f"outcome {field}" for field in outcomes.envelope("completed"))
    yield from (f"outcome status {status}" for status in typing.get_args(outcomes.Status))


def _settings():
    source = "".join(file.read_text() for file in (_ROOT / "src").rglob("*.py"))
    for kind, pattern in _IN_THE_SOURCE.items():
        yield from (f"{kind} {name}" for name in re.findall(pattern, source))
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"])


def current():
    with tempfile.TemporaryDirectory() as home, counterfoil.open(Path(home, "store")) as store:
        return {
            *_library(store),
            *(fact for name, parser in commands() for fact in _command(f"command {name}", parser)),
            *_mcp(store, home),
            *_settings(),
            *(f"route {route.method} {route.path}" for route in routes.ROUTES),
            *(f"inspector page {path}" for _, path in inspector.ROUTES if path not in _NOT_PAGES),
        }


def released():
    return set(RELEASED.read_text().splitlines())


if __name__ == "__main__":
    RELEASED.write_text("".join(f"{line}\n" for line in sorted(released() | current())))
