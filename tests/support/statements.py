"""Every SQL statement in the source: read from its text where that is possible, or else seen as it runs."""

import ast
import sys
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pytest

import counterfoil
from counterfoil.db.postgres.connection import Connection
from counterfoil.db.sqlite.connection import Statements

SOURCE = Path(counterfoil.__file__).parent
_METHODS = ("all", "one", "run", "queue", "run_many")
_RECEIVERS = ("tx", "reading", "writing", "watching")  # what a transaction is called
_HELPERS = ("_select", "_rows")  # each runs its caller's condition, so the statement counts as its caller's


class Place(NamedTuple):
    file: str
    function: str
    line: int
    last_line: int

    def __str__(self):
        return f"{self.file}:{self.line}"


class _Unreadable(Exception):
    pass


def _is_transaction(node):
    return ast.unparse(node).split(".")[-1].lstrip("_") in _RECEIVERS


class Module:
    def __init__(self, file, text, names):
        self.file, self._names, tree = file, names, ast.parse(text)
        self._calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        self._function_of = {}
        for function in ast.walk(tree):  # outermost first
            if isinstance(function, ast.FunctionDef):
                self._function_of |= dict.fromkeys(ast.walk(function), function)

    def statements(self):
        """For each place that runs one, all that it can run, or None if only running it can tell."""
        for call in self._calls:
            match call.func:
                case ast.Name(id=name) if name in _HELPERS and any(map(_is_transaction, call.args)):
                    spelled = call
                case ast.Attribute(value=receiver, attr=method) if method in _METHODS:
                    spelled = call.args[0] if _is_transaction(receiver) and call.args else None
                case _:
                    spelled = None
            if spelled and (function := self._function_of[call].name) not in _HELPERS:
                found = None
                with suppress(_Unreadable):
                    found = set(self._values(spelled))
                yield Place(self.file, function, call.lineno, call.end_lineno), found

    def _values(self, node):
        match node:
            case ast.Constant(value=value):
                return [value]
            case ast.JoinedStr(values=parts):
                return ["".join(map(str, each)) for each in product(*map(self._values, parts))]
            case ast.FormattedValue(value=value, format_spec=spec):
                return ["7"] if spec else self._values(value)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return [a + b for a, b in product(self._values(left), self._values(right))]
            case ast.IfExp(body=first, orelse=second):
                return self._values(first) + self._values(second)
            case ast.Call(func=ast.Attribute(value=ast.Constant(value=", "), attr="join"), args=[items]):
                match items:  # a list of any length
                    case ast.BinOp(left=ast.Constant(value="?"), op=ast.Mult()):
                        return ["?, ?"]
                    case ast.GeneratorExp(elt=ast.JoinedStr() | ast.Constant() as item):
                        return [f"{each}, {each}" for each in self._values(item)]
            case ast.Name(id=name) if (found := self._local(name, node)) is not None:
                return found
        try:
            return [eval(ast.unparse(node), dict(self._names))]
        except (NameError, AttributeError, SyntaxError):
            raise _Unreadable from None

    def _local(self, name, use):
        function, found = self._function_of.get(use), None
        if function and name in (names := [each.arg for each in function.args.args if each.arg != "self"]):
            found = self._arguments(function.name, names.index(name))
        stores = [
            node
            for node in (ast.walk(function) if function else ())
            if isinstance(node, ast.Assign | ast.AugAssign | ast.For) and node.lineno < use.lineno
        ]
        for node in sorted(stores, key=lambda node: node.lineno):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if name not in [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]:
                continue
            if not isinstance(node, ast.For) and node.end_lineno >= use.lineno:  # the use is part of it
                continue
            match node, target:
                case ast.Assign(value=value), ast.Name():
                    found = [*self._unless_replaced(found, node, use), *self._values(value)]
                case ast.Assign(value=ast.Tuple(elts=values)), ast.Tuple(elts=targets):
                    at = [*map(ast.unparse, targets)].index(name)
                    found = [*self._unless_replaced(found, node, use), *self._values(values[at])]
                case ast.AugAssign(value=value), _ if found:
                    found += [a + b for a, b in product(found, self._values(value))]
                case ast.For(iter=items), ast.Name():
                    found = [item for each in self._values(items) for item in each]
                case _:
                    raise _Unreadable
        return found

    def _unless_replaced(self, earlier, assignment, use):
        """An assignment in a branch that the use is not in may not have run."""
        for node in ast.walk(self._function_of[use]):
            if isinstance(node, ast.If) and node.lineno < assignment.lineno <= node.end_lineno < use.lineno:
                return earlier or ()
        return ()

    def _arguments(self, function, at):
        """Only of a private function, whose callers are all here."""
        calls = [call for call in self._calls if ast.unparse(call.func).removeprefix("self.") == function]
        if not function.startswith("_") or not calls or any(len(call.args) <= at for call in calls):
            raise _Unreadable
        return [value for call in calls for value in self._values(call.args[at])]


@cache
def in_the_source():
    """Those in db/ are about the database itself, and each dialect has its own."""
    found = {}
    for path in sorted(SOURCE.rglob("*.py")):
        file, text = str(path.relative_to(SOURCE)), path.read_text()
        if not file.startswith("db/") and ("Transaction" in text or " as tx" in text or "tx." in text):
            name = ".".join(("counterfoil", *Path(file).with_suffix("").parts)).removesuffix(".__init__")
            found |= Module(file, text, vars(import_module(name))).statements()
    return found


@contextmanager
def recording():
    """The statements that run in the block, by file and line."""
    seen = {}

    def recorded(method):
        def run(tx, sql, *parameters):
            frame = sys._getframe(1)
            frame = frame.f_back if frame.f_code.co_name in _HELPERS else frame
            if (path := Path(frame.f_code.co_filename)).is_relative_to(SOURCE):
                seen.setdefault((str(path.relative_to(SOURCE)), frame.f_lineno), set()).add(sql)
            return method(tx, sql, *parameters)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for kind, name in product((Statements, Connection), _METHODS):
            patch.setattr(kind, name, recorded(getattr(kind, name)))
        yield seen
