"""The events that hold a session's messages."""

from typing import Any

from counterfoil.ledger.events import Event


class Said(Event, frozen=True, kw_only=True):
    """A message as it was given. `shown` stands in for one that no provider would accept."""

    kind = "message"
    message: dict[str, Any]
    by_model: bool = False
    shown: dict[str, Any] | None = None
    usage: dict[str, Any] | None = None
    saw: int = 0  # the position of the view that the model was replying to, where that is known


class Keyed(Event, frozen=True, kw_only=True):
    """The messages added with this were added under a key."""

    kind = "keyed"
    digest: bytes
