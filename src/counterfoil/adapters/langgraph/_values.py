"""Messages, commands and state as plain data, so that people can read them and a scrub can reach them."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

_AS = "counterfoil_as"

_checkpoints = JsonPlusSerializer()


def dump(value: Any, history: Sequence[BaseMessage] = ()) -> Any:
    """A hand-off often passes on the whole `history`, which a replay must take from its own state."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) is list:
        if 0 < len(history) <= len(value) and [
            getattr(item, "id", None) for item in value[: len(history)]
        ] == [getattr(m, "id", None) or "" for m in history]:
            return {_AS: "history", "value": dump(value[len(history) :])}
        return [dump(item, history) for item in value]
    if type(value) is dict and all(type(name) is str and name != _AS for name in value):
        return {name: dump(item, history) for name, item in value.items()}
    if isinstance(value, BaseMessage):
        return {_AS: "message", "value": dump(message_to_dict(value))}
    if isinstance(value, Command):
        fields = {"graph": value.graph, "update": value.update, "goto": value.goto or []}
        return {_AS: "command", "value": dump(fields, history)}
    try:
        form, packed = _checkpoints.dumps_typed(value)
    except Exception:  # no checkpoint could hold it either
        return repr(value)
    return {_AS: form, "value": packed}


def load(data: Any, history: Sequence[BaseMessage] = ()) -> Any:
    match data:
        case list():
            return [load(item, history) for item in data]
        case {"counterfoil_as": "history", "value": more}:
            return [*history, *load(more)]
        case {"counterfoil_as": "message", "value": message}:
            return messages_from_dict([load(message)])[0]
        case {"counterfoil_as": "command", "value": fields}:
            return Command(**load(fields, history))
        case {"counterfoil_as": form, "value": packed}:
            return _checkpoints.loads_typed((form, packed))
        case dict():
            return {name: load(item, history) for name, item in data.items()}
    return data
