"""Which agent makes a request, and what its model is given."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool

from counterfoil.adapters._messages import Agent, tool

_MOST_KEPT = 512


class Describer:
    """It keeps each tool's schema, which takes longer to make than a whole step."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, dict[str, Any]]] = {}  # it holds each tool, so no id is reused

    def __call__(
        self, model: Any, tools: Sequence[Any], opening: Sequence[BaseMessage], response_format: Any = None
    ) -> Agent:
        names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
        instructions = takewhile(lambda message: message.type == "system", opening)
        schema = getattr(response_format, "schema", None)
        return Agent(
            ensure_config()["metadata"].get("lc_agent_name"),
            next((name for name in names if isinstance(name, str)), None),
            "\n\n".join(message.text for message in instructions) or None,
            [self._described(each) for each in tools],
            self._described(schema).get("schema") if schema else None,
        )

    def _described(self, given: Any) -> dict[str, Any]:
        if (known := self._known.get(id(given))) is None:
            if len(self._known) > _MOST_KEPT:  # some middleware makes its tools anew for each request
                self._known = {}
            known = self._known[id(given)] = given, _described(given)
        return known[1]


def _described(given: Any) -> dict[str, Any]:
    with suppress(Exception):  # it is one of the provider's own, which the model alone understands
        function = convert_to_openai_tool(given)["function"]
        return tool(function["name"], function.get("description"), function.get("parameters"))
    fields = given if isinstance(given, dict) else {"name": getattr(given, "name", None)}
    return tool(str(fields.get("name") or fields.get("type") or type(given).__name__))
