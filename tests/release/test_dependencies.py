"""pyproject.toml declares what the source imports, so that nothing rests on what another package brings."""

import ast
import sys
import tomllib
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src/counterfoil"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

# The files and folders that may import an extra's packages.
USERS = {
    "postgres": ["db/postgres"],
    "redis": ["artifacts/backends/redis.py"],
    "s3": ["artifacts/backends/s3.py", "workspace/mounts/obstore_client.py"],
    "fsspec": ["workspace/attach.py", "workspace/mounts/fsspec_client.py"],
    "openai-agents": ["adapters/openai_agents"],
    "langgraph": ["adapters/langgraph"],
    "pydantic-ai": ["adapters/pydantic_ai"],
    "otel": ["telemetry", "mcp/wrap/tracing.py"],
}


def imports(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            is_namespace = node.module == "opentelemetry"  # only what is in it has a package
            yield from (f"{node.module}.{each.name}" if is_namespace else node.module for each in node.names)


def declared_for(file):
    lines = list(PROJECT["dependencies"])
    if file == Path("testing.py"):  # it holds tests, which only the user's own pytest imports
        lines.append("pytest")
    for extra, places in USERS.items():
        if any(file.is_relative_to(place) for place in places):
            lines += PROJECT["optional-dependencies"][extra]
    return {canonicalize_name(Requirement(line).name) for line in lines}


@pytest.fixture(scope="module")
def undeclared():
    installed = packages_distributions()

    def providers(module):
        names = set(installed.get(module.partition(".")[0], ()))
        if len(names) > 1:  # a namespace, such as langgraph, which several packages fill
            path = module.replace(".", "/")
            files = {f"{path}.py", f"{path}/__init__.py"}
            names = {name for name in names if files & set(map(str, distribution(name).files))}
        return set(map(canonicalize_name, names))

    def of(file, code):
        own, declared = {"counterfoil", *sys.stdlib_module_names}, declared_for(file)
        foreign = {module for module in imports(code) if module.partition(".")[0] not in own}
        return {module for module in foreign if not providers(module) & declared}

    return of


def test_every_import_is_declared(undeclared):
    files = [file.relative_to(SOURCE) for file in SOURCE.rglob("*.py")]
    found = {str(file): undeclared(file, (SOURCE / file).read_bytes()) for file in files}

    assert "store.py" in found
    assert {file: modules for file, modules in found.items() if modules} == {}


@pytest.mark.parametrize("module", ["idna", "psycopg", "langgraph.checkpoint.sqlite", "not_installed"])
def test_an_import_that_is_not_declared_for_its_file_is_noticed(undeclared, module):
    code = f"import json, msgspec, langgraph.types\ndef later():\n    from {module} import name"

    assert undeclared(Path("adapters/langgraph/new.py"), code) == {module}


def test_every_dependency_has_a_lower_bound():
    extras = [line for extra in USERS for line in PROJECT["optional-dependencies"][extra]]

    assert {*USERS, "all"} == set(PROJECT["optional-dependencies"])
    assert [line for line in PROJECT["dependencies"] + extras if ">=" not in line] == []
