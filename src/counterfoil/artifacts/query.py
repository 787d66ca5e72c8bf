"""JMESPath with a bound on its work, since a short query can ask for more than any machine holds."""

import json
import re
import time
from contextlib import suppress
from typing import Any

import jmespath
from jmespath import exceptions
from jmespath.functions import Functions
from jmespath.visitor import Options, TreeInterpreter

from counterfoil.artifacts.bodies import Body
from counterfoil.artifacts.documents import parse_json, parse_json_lines, shape
from counterfoil.artifacts.text import clip
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits
from counterfoil.values import strict_json, valid_unicode

_FREE_STEPS, _STEPS_PER_BYTE, _CHARS_PER_STEP = 1_000_000, 4, 16
_ONE_LINE_CHARS = 2_000
_QUOTED = re.compile(r'[=,] *"')
_EXAMPLES = "The language is JMESPath: items[0], items[?id==`7`].name, items[?state=='open'] | length(@)."


def answer(query: str, body: Body, limits: Limits) -> tuple[str, str | None]:
    """The result as text (a string as it is, all else as JSON), and a hint if it is null or empty."""
    try:
        tree = jmespath.compile(query).parsed
        document = _document(body, limits)
        meter = _Meter(body.size_bytes, limits)
        result = _MeteredInterpreter(meter).visit(tree, document)
        meter.weigh(result)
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


def _document(body: Body, limits: Limits) -> Any:
    """The body as JSON. JSON Lines count as an array."""
    way_out = "Use search, regex, lines or offset."
    if body.size_bytes > limits.query_bytes:
        raise CounterfoilError(
            "too_large", f"A query reads at most {limits.query_bytes:,} bytes, and this is more. {way_out}"
        )
    data = body.read()
    try:
        try:
            return parse_json(data)
        except json.JSONDecodeError as error:
            with suppress(ValueError):
                if body.lines > 1:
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
    if len(text := strict_json(result)) <= _ONE_LINE_CHARS or not isinstance(result, list | dict):
        return text
    if isinstance(result, list):
        return "[" + ",\n".join(map(strict_json, result)) + "]"
    return "{" + ",\n".join(f"{strict_json(key)}: {strict_json(item)}" for key, item in result.items()) + "}"


class _Meter:
    """Counts steps, of which a query gets a number in proportion to its document, and watches the clock."""

    def __init__(self, document_bytes: int, limits: Limits) -> None:
        self._steps_left = _FREE_STEPS + _STEPS_PER_BYTE * document_bytes
        self._next_look = self._steps_left
        self._deadline = time.monotonic() + limits.recall_seconds
        self._most_chars = 2 * limits.query_bytes

    def charge(self, steps: int, chars: int = 0) -> None:
        self._steps_left -= steps + chars // _CHARS_PER_STEP
        if self._steps_left < self._next_look or chars > self._most_chars:
            self._next_look = max(self._steps_left - 10_000, 0)
            if self._steps_left < 0 or chars > self._most_chars or time.monotonic() > self._deadline:
                raise CounterfoilError(
                    "query_too_costly",
                    "The query was stopped: it takes too much work, or its result is too large. "
                    "Ask for less, with a slice such as [:100] or a filter.",
                )

    def weigh(self, value: Any) -> None:
        """Pay for a walk over the value, in which a part that is shared counts each time it appears."""
        waiting, chars = [value], 0
        while waiting:
            item = waiting.pop()
            if isinstance(item, str):
                chars += len(item)
            elif isinstance(item, list | dict):
                self.charge(len(item) + 1)
                waiting += item if isinstance(item, list) else (*item, *item.values())
        self.charge(0, chars)


class _MeteredFunctions(Functions):
    def __init__(self, meter: _Meter) -> None:
        self._meter = meter

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        for argument in resolved_args:
            if function_name in ("to_string", "contains", "join", "sort", "min", "max"):
                self._meter.weigh(argument)
            elif isinstance(argument, str):
                self._meter.charge(0, len(argument))
            elif isinstance(argument, list | dict):
                self._meter.charge(len(argument))
        match function_name, resolved_args:
            case "join", [str(separator), list(items)]:
                self._meter.charge(0, len(separator) * len(items))
        return super().call_function(function_name, resolved_args)


class _MeteredInterpreter(TreeInterpreter):
    def __init__(self, meter: _Meter) -> None:
        super().__init__(Options(custom_functions=_MeteredFunctions(meter)))
        self._meter = meter

    def visit(self, node: Any, *arguments: Any, **_: Any) -> Any:
        self._meter.charge(1)
        return super().visit(node, *arguments)

    def visit_slice(self, node: Any, value: Any) -> Any:
        result = super().visit_slice(node, value)
        self._meter.charge(len(result or ()))
        return result

    def visit_flatten(self, node: Any, value: Any) -> Any:
        base = self.visit(node["children"][0], value)
        if isinstance(base, list):
            self._meter.charge(sum(len(item) if isinstance(item, list) else 1 for item in base))
        return super().visit_flatten(_with_values(node, [base]), value)

    def visit_comparator(self, node: Any, value: Any) -> Any:
        left, right = (self.visit(child, value) for child in node["children"])
        if type(left) is type(right) and isinstance(left, list | dict | str):
            self._meter.weigh(right)
        return super().visit_comparator(_with_values(node, [left, right]), value)


def _with_values(node: Any, values: list[Any]) -> Any:
    """The node with operands that are already worked out, and paid for."""
    return {**node, "children": [{"type": "literal", "value": value} for value in values]}
