"""The events that hold a session's messages."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import field

from counterfoil.ledger.events import Event

Part = Literal["result", "arguments", "image", "thinking", "history"]


class Said(Event, frozen=True, kw_only=True):
    """A message as it was given. `shown` stands in for one that no provider would accept."""

    kind = "message"
    message: dict[str, Any]
    by_model: bool = False
    shown: dict[str, Any] | None = None
    usage: dict[str, Any] | None = None
    saw: int = 0  # the position of the view that the model was replying to, where that is known
    continues: bool = False  # it is a further item of the model's last reply
    joined: bool = False  # it is the rest of a message that began with results


class Keyed(Event, frozen=True, kw_only=True):
    """The messages added with this were added under a key."""

    kind = "keyed"
    digest: bytes


class Note(Event, frozen=True, kw_only=True):
    """The caller's own data, added with some messages. No view shows it."""

    kind = "note"
    data: dict[str, Any]


class Transition(Event, frozen=True, kw_only=True):
    """From here on the model sees `value` in place of a part of the event at position `target`.

    For a result, `value` is its whole content. For a message, it stands at `path`, and None removes what is
    there. For the history, it is a summary of everything up to the reply at `target` and that reply's
    results, and of the messages that follow them before position `until`.
    """

    kind = "transition"
    target: int
    part: Part
    reason: str
    digest: bytes  # of what is replaced. A scrub may rewrite that, so no fold verifies it.
    previous: int = 0  # the last transition of the same target, or the last summary
    path: list[str | int] = field(default_factory=list)
    value: Any = None
    until: int = 0
    stored: list[str] = field(default_factory=list)

    def handles(self) -> Iterable[str]:
        return self.stored
