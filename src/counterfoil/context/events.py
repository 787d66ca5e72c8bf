"""The events that hold a session's messages."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, field

from counterfoil.db import Transaction
from counterfoil.ledger import marks
from counterfoil.ledger.events import StoredEvent

Part = Literal["result", "arguments", "image", "thinking", "history"]


class Called(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What was decided about a call, where it is not simply to be run and answered as it was written."""

    index: int  # among the calls of its message
    id: str | None = None  # which the view shows in place of its own
    tool: str | None = None  # with its namespace or toolset
    fields: dict[str, Any] | None = None  # which its result must repeat
    from_code: bool = False  # its result goes to a running program
    cut_off: str | None = None  # why it may not be whole, and so may not run
    # It is no call: it repeats another of its reply, the provider has voided it, or it was answered before.
    void: Literal["doubled", "abandoned", "retold"] | None = None


class Said(StoredEvent, frozen=True, kw_only=True):
    """A message as it was given. `shown` stands in for one that no provider would accept.

    A reply with no `done` is of format 1, and the fold reads it and its round as that format did.
    """

    kind = "message"
    message: dict[str, Any]
    by_model: bool = False
    shown: dict[str, Any] | None = None
    usage: dict[str, Any] | None = None
    saw: int = 0  # the position of the view that the model was replying to, where that is known
    continues: bool = False  # it is a further item of the model's last reply
    joined: bool = False  # it is the rest of a message that began with results, or of the model's last
    reply: str | None = None  # the id of the reply that `usage` is of, which counts once wherever it recurs
    model: str | None = None
    stop: str | None = None  # why the reply stopped, in the provider's word, if it said
    done: bool | None = None  # whether the reply ends the turn, if nothing waits for an answer
    calls: list[Called] = field(default_factory=list)
    left_out: bool = False  # of the view
    waits: bool = False  # the provider is in the middle of a call of its own, so only results may follow
    carries: list[int] = field(default_factory=list)  # earlier messages that it had not seen, so they follow
    summed: bool = False  # `usage` adds up several passes over the context
    reorders: bool = False  # from here on, the view puts messages where the provider allows them

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        if self.by_model:
            _mark_turn(tx, session_id, is_open=self.done is False or _asks_for_calls(self.message))
        elif not (self.left_out or self.message.get("role") in ("system", "developer")):
            _mark_turn(tx, session_id, is_open=True)


def _mark_turn(tx: Transaction, session_id: int, *, is_open: bool) -> None:
    if is_open:
        tx.queue("INSERT INTO unfinished VALUES (?, '') ON CONFLICT DO NOTHING", session_id)
    else:
        tx.queue("DELETE FROM unfinished WHERE session = ? AND ref = ''", session_id)


def _asks_for_calls(reply: dict[str, Any]) -> bool:
    """In any format, since an event does not know its session's."""
    blocks = reply["content"] if isinstance(reply.get("content"), list) else ()
    return bool(
        reply.get("tool_calls")
        or reply.get("type") in ("function_call", "custom_tool_call")
        or any(isinstance(block, dict) and block.get("type") == "tool_use" for block in blocks)
    )


class Billed(StoredEvent, frozen=True, kw_only=True):
    """Usage that a host's log reported apart from its reply, or for a request that left no message."""

    kind = "billed"
    usage: dict[str, Any]
    reply: str | None = None
    model: str | None = None


class Keyed(StoredEvent, frozen=True, kw_only=True):
    """The messages added with this were added under a key."""

    kind = "keyed"
    digest: bytes


class Note(StoredEvent, frozen=True, kw_only=True):
    """The caller's own data, added with some messages. No view shows it."""

    kind = "note"
    data: dict[str, Any]

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        match self.data:
            case {"adapter": {"ended": _} | {"dropped": _}}:  # its run is over, whatever the last message
                _mark_turn(tx, session_id, is_open=False)


class AgentGiven(StoredEvent, frozen=True, kw_only=True):
    """The requests from here on are this agent's, and its model is given this beside the messages.

    A session holds each version of `instructions`, `tools` and `output` once. For one that it has already,
    `earlier` gives the position of the event that holds it.
    """

    kind = "agent"
    version: bytes  # a digest of all that follows
    name: str | None = None
    model: str | None = None
    instructions: str | None = None
    tools: list[dict[str, Any]] | None = None  # each has a `name`, and may have a `description` and `schema`
    output: dict[str, Any] | None = None  # the schema that its answer must fit
    earlier: dict[str, int] = field(default_factory=dict)
    digests: list[bytes] = field(default_factory=list)  # of those of the three that this event holds

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        for name in ("latest", *self.digests):
            marks.put(tx, session_id, self.kind, name, position)


class Transition(StoredEvent, frozen=True, kw_only=True):
    """From here on the model sees `value` in place of a part of the event at position `target`.

    For a result, `value` is its whole content. For a message, it stands at `path`, and None removes what is
    there. For the history, it is a summary of everything up to the reply at `target` and that reply's
    results, and of the messages that follow them before position `until`. With no `value`, the next reply
    holds the provider's own summary.
    """

    kind = "transition"
    target: int
    part: Part
    reason: str
    digest: bytes  # of what is replaced, or empty if a host did that. No fold verifies it: see scrub.
    previous: int = 0  # the last transition of the same target, or the last summary
    path: list[str | int] = field(default_factory=list)
    value: Any = None
    until: int = 0
    stored: list[str] = field(default_factory=list)
    reorders: bool = False  # as for a message

    def handles(self) -> Iterable[str]:
        return self.stored
