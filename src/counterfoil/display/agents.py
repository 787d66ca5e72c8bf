"""What a model was given beside its messages, as an adapter recorded it."""

from collections import deque
from typing import Any, NamedTuple

from counterfoil import Session


class Agent(NamedTuple):
    position: int
    name: str | None
    model: str | None
    instructions: str | None
    tools: list[dict[str, Any]] | None
    output: dict[str, Any] | None  # the schema that its answer must fit


def agent_at(session: Session, position: int) -> Agent | None:
    """The last that was recorded by then."""
    if not (latest := deque(session.events(until=position, kinds=["agent"]), maxlen=1)):
        return None
    data = dict(latest[0].data)
    for name, at in data.get("earlier", {}).items():  # a session holds each version once
        data[name] = next(session.events(after=at - 1, until=at)).data.get(name)
    return Agent(latest[0].position, *map(data.get, Agent._fields[1:]))
