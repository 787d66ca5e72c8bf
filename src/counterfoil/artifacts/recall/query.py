"""JMESPath with bounds on its work and memory, since a short query can ask for more than any machine has."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import jmespath
from jmespath import exceptions
from jmespath.functions import Functions
from jmespath.visitor import Options, TreeInterpreter

from counterfoil.artifacts.bodies.json_values import parse_json, parse_json_lines, shape
from counterfoil.artifacts.bodies.read import Body, clip
from counterfoil.artifacts.recall.memory import parsed_bytes
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB, Limits
from counterfoil.values import strict_json, valid_unicode

_FREE_STEPS, _STEPS_PER_BYTE, _CHARS_PER_STEP = 1_000_000, 4, 16
_FREE_BYTES, _TIMES_THE_DOCUMENT = 64 * MIB, 10
_MOST_EXPANSION = 50  # of any JSON, as it is parsed
_POINTER_BYTES, _WIDEST_CHAR_BYTES = 8, 4
_BUILDERS = {
    *("projection", "filter_projection", "value_projection", "flatten", "slice"),
    *("multi_select_dict", "multi_select_list", "function_expression"),
}
_ONE_LINE_CHARS = 2_000
_QUOTED = re.compile(r'[=,] *"')
_EXAMPLES = "The language is JMESPath: items[0], items[?id==`7`].name, items[?state=='open'] | length(@)."


def answer(query: str, body: Body, limits: Limits) -> tuple[str, str | None]:
    """The result as text (a string as it is, all else as JSON), and a hint if it is null or empty."""
    try:
        tree = jmespath.compile(query).parsed
        document, bytes_left = _document(body, limits)
        meter = _Meter(body.size_bytes, bytes_left, limits)
        result = _MeteredInterpreter(meter).visit(tree, document)
        meter.weigh(result, as_text=not isinstance(result, str))
        if result is None or result == []:
            quotes = " A string takes 'single quotes'; double ones name a key." * bool(_QUOTED.search(query))
            hint = f"nothing is there.{quotes} The document's shape is {shape(document, 600)}"
            return strict_json(result), hint
        return _render(result), None
    except exceptions.JMESPathTypeError as error:  # its own message would hold the whole value
        cause = f"{error.function_name}() takes {' or '.join(error.expected_types)}, not {error.actual_type}"
    except RecursionError:
        cause = "it, or its result, is nested too deeply"
    except (ValueError, TypeError, ArithmeticError, AttributeError) as error:
        cause = clip(valid_unicode(str(error).partition("\n")[0]), 200).removesuffix(", for expression:")
    raise CounterfoilError("bad_query", f"The query failed: {cause.rstrip(':.')}. {_EXAMPLES}")


def _document(body: Body, limits: Limits) -> tuple[Any, int]:
    """The body as JSON, and the memory that is left for the query. JSON Lines count as an array."""
    way_out = "Use search, regex, lines or offset."
    if body.size_bytes > limits.query_bytes:
        raise CounterfoilError(
            "too_large", f"A query reads at most {limits.query_bytes:,} bytes, and this is more. {way_out}"
        )
    data, most = body.read(), _FREE_BYTES + _TIMES_THE_DOCUMENT * body.size_bytes
    if (needed := _MOST_EXPANSION * len(data)) > most // 2:
        needed = parsed_bytes(data, most)
    if needed + len(data) > most:
        raise CounterfoilError(
            "too_large",
            f"This JSON has so many small values that a query would take over {most // MIB:,} MiB of memory, "
            f"which is all that a document of its size may. {way_out}",
        )
    return _parsed(data, body.lines, way_out), most - needed


def _parsed(data: bytes, lines: int, way_out: str) -> Any:
    try:
        try:
            return parse_json(data)
        except json.JSONDecodeError as error:
            with suppress(ValueError):
                if lines > 1:
                    return parse_json_lines(data)
            cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise ValueError(cause) from None
    except ValueError as error:
        raise CounterfoilError(
            "not_json", f"This is neither JSON nor JSON Lines: {error}. {way_out}"
        ) from None
    except RecursionError:
        raise CounterfoilError("too_deep", f"This JSON is nested too deeply to query. {way_out}") from None


def _render(result: Any) -> str:
    """A long array or object gets a line for each member, so that it can be paged and searched by line."""
    if isinstance(result, str):
        return result
    if not isinstance(result, list | dict):
        return strict_json(result)
    if len(result) <= _ONE_LINE_CHARS and len(strict_json(result)) <= _ONE_LINE_CHARS:
        return strict_json(result)
    if isinstance(result, list):
        return f"[{_lines(map(strict_json, result))}]"
    return "{" + _lines(f"{strict_json(key)}: {strict_json(item)}" for key, item in result.items()) + "}"


def _lines(members: Iterator[str]) -> str:
    """In batches, since `join` would hold them all as objects."""
    return ",\n".join(iter(lambda: ",\n".join(islice(members, 1_000)), ""))


class _Meter:
    """Counts steps and bytes, which a query gets in proportion to its document, and watches the clock."""

    def __init__(self, document_bytes: int, bytes_left: int, limits: Limits) -> None:
        self.bytes_left = bytes_left
        self._steps_left = _FREE_STEPS + _STEPS_PER_BYTE * document_bytes
        self._next_look = self._steps_left
        self._deadline = time.monotonic() + limits.recall_seconds
        self._most_chars = 2 * limits.query_bytes

    def charge(self, steps: int, chars: int = 0) -> None:
        self._steps_left -= steps + chars // _CHARS_PER_STEP
        if self._steps_left < self._next_look or chars > self._most_chars:
            self._next_look = max(self._steps_left - 10_000, 0)
            if self._steps_left < 0 or chars > self._most_chars or time.monotonic() > self._deadline:
                raise _too_costly()

    def take(self, size_bytes: int) -> None:
        self.bytes_left -= size_bytes
        if self.bytes_left < 0:
            raise _too_costly()

    def require(self, size_bytes: int) -> None:
        if size_bytes > self.bytes_left:
            raise _too_costly()

    def weigh(self, value: Any, *, as_text: bool = False) -> None:
        """Pay for a walk over the value, in which a part that is shared counts each time it appears.

        Making it text takes room for the pieces, the whole, and the whole in UTF-8.
        """
        waiting, chars, others, width = [value], 0, 0, 1
        while waiting:
            item = waiting.pop()
            if isinstance(item, str):
                chars, others = chars + len(item), others + 4
                if as_text:
                    others += item.count('"') + item.count("\\") + item.count("\n")  # which are escaped
                    width = width if item.isascii() else max(width, _width(item))
            elif isinstance(item, list | dict):
                self.charge(len(item) + 1)
                waiting += item if isinstance(item, list) else (*item, *item.values())
                others += 3
            elif as_text:
                others += len(str(item)) + 2
        self.charge(0, chars)
        if as_text:
            self.require((2 * width + 1) * (chars + others))


def _width(text: str) -> int:
    """The bytes that each of its characters takes in memory."""
    return (sys.getsizeof(text) - sys.getsizeof("é") + 2) // (len(text) + 1)


def _too_costly() -> CounterfoilError:
    return CounterfoilError(
        "query_too_costly",
        "The query was stopped: it takes too much work or memory, or its result is too large. "
        "Ask for less, with a slice such as [:100] or a filter.",
    )


class _MeteredFunctions(Functions):
    def __init__(self, meter: _Meter) -> None:
        self._meter = meter

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        for argument in resolved_args:
            if function_name in ("to_string", "contains", "join", "sort", "min", "max"):
                self._meter.weigh(argument, as_text=function_name in ("to_string", "join"))
            elif isinstance(argument, str):
                self._meter.charge(0, len(argument))
            elif isinstance(argument, list | dict):
                self._meter.charge(len(argument))
        match function_name, resolved_args:
            case "join", [str(separator), list(items)]:
                self._meter.charge(0, len(separator) * len(items))
                self._meter.require(_WIDEST_CHAR_BYTES * len(separator) * len(items))
        return super().call_function(function_name, resolved_args)


class _MeteredInterpreter(TreeInterpreter):
    def __init__(self, meter: _Meter) -> None:
        super().__init__(Options(custom_functions=_MeteredFunctions(meter)))
        self._meter = meter

    def visit(self, node: Any, *arguments: Any, **_: Any) -> Any:
        meter = self._meter
        meter.charge(1)
        before, result = meter.bytes_left, super().visit(node, *arguments)
        if not isinstance(result, list | dict | str):  # so all that was built for it is free again
            meter.bytes_left = before
        elif node["type"] in _BUILDERS:
            meter.take(sys.getsizeof(result))
        return result

    def visit_slice(self, node: Any, value: Any) -> Any:
        result = super().visit_slice(node, value)
        self._meter.charge(len(result or ()))
        return result

    def visit_flatten(self, node: Any, value: Any) -> Any:
        base = self.visit(node["children"][0], value)
        if isinstance(base, list):
            self._meter.charge(count := sum(len(item) if isinstance(item, list) else 1 for item in base))
            self._meter.require(_POINTER_BYTES * count)
        return super().visit_flatten(_with_values(node, [base]), value)

    def visit_comparator(self, node: Any, value: Any) -> Any:
        left, right = (self.visit(child, value) for child in node["children"])
        if type(left) is type(right) and isinstance(left, list | dict | str):
            self._meter.weigh(right)
        return super().visit_comparator(_with_values(node, [left, right]), value)


def _with_values(node: Any, values: list[Any]) -> Any:
    """The node with operands that are already worked out, and paid for."""
    return {**node, "children": [{"type": "literal", "value": value} for value in values]}
