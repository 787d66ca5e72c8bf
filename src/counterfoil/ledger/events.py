"""The events of sessions and calls. Their kinds and fields are the stored format: add, never change."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import msgspec

from counterfoil.db import Transaction

Effect = Literal["read", "idempotent", "write"]
Status = Literal["completed", "failed", "unknown"]
Settler = Literal["owner", "reconcile", "model"]

# Which call of which message: the message's position, and the call's index in it.
AskRef = tuple[int, int]

KINDS: dict[str, type["StoredEvent"]] = {}


class StoredEvent(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A subclass that sets `kind` can be appended and read back. Give it `kw_only=True`."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def handles(self) -> Iterable[str]:
        """The artifacts that this event keeps reachable."""
        return ()

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        """Fill the index tables that belong to a layer above the ledger."""


class Opened(StoredEvent, frozen=True, kw_only=True):
    """Every session's first event. It holds the built-in tools, so that no upgrade rewords them."""

    kind = "opened"
    format: str
    tools: list[dict[str, Any]]
    policy: dict[str, Any]
    parent: str | None = None  # the session whose `child` made this one


class Configured(StoredEvent, frozen=True, kw_only=True):
    kind = "configured"
    policy: dict[str, Any]


class Labelled(StoredEvent, frozen=True, kw_only=True):
    """New or changed labels. The session keeps its others."""

    kind = "labelled"
    labels: dict[str, str]


class Scrubbed(StoredEvent, frozen=True, kw_only=True):
    """Earlier events were rewritten, so whatever was folded from them must be folded again."""

    kind = "scrubbed"


class Notice(StoredEvent, frozen=True, kw_only=True):
    """Words from Counterfoil to the model. `delivers` is a call whose outcome they hold.

    One that is `by_owner` tells of what the owner did. A host's model gets it at its next prompt.
    """

    kind = "notice"
    text: str
    delivers: str | None = None
    by_owner: bool = False


class Output(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A result: what the model sees of it, and how to get back the whole of it."""

    text: str
    handle: str | None = None  # holds all that `text` stands for, when `text` is a stub
    blocks: list[Any] | None = None  # the provider's content blocks, shown in place of `text`
    fields: dict[str, Any] | None = None  # the other fields of the provider's result
    # The value is the whole text as it is, encoded or parsed; or it is `packed`, here or in `value_handle`.
    form: Literal["text", "bytes", "json", "packed"] = "text"
    value: Any = None
    value_handle: str | None = None
    parts: list[str] = []
    code: str | None = None  # why this is Counterfoil's answer and not the tool's

    def handles(self) -> list[str]:
        return [handle for handle in (self.handle, self.value_handle, *self.parts) if handle]


class Requested(StoredEvent, frozen=True, kw_only=True):
    """A request for a call. Digests are stored, not recomputed, so that a scrub leaves them as they were."""

    ref: str
    tool: str
    request: bytes  # digest of the tool and all its arguments
    key_digest: bytes | None = None  # an identity across sessions
    id_digests: list[bytes] = []  # identities within this one
    id: str | None = None
    ask: AskRef | None = None


class Process(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A process, told from every other that has had its id, on any machine and since any boot."""

    machine: str
    boot: str
    pid: int
    started: int


class Intent(Requested, frozen=True, kw_only=True):
    """A call is about to start, or to start again."""

    kind = "intent"
    arguments: dict[str, Any]
    likeness: bytes  # equal for identical calls; empty for one from a log, which holds nothing back
    effect: Effect = "write"
    once: bool = False
    attempt: int = 1
    owner: int | None = None
    server: str | None = None
    reach: bytes | None = None
    process: Process | None = None  # the host that runs the call, which a negative `owner` stands for
    approval: bytes | None = None  # for a call that needs one: the digest of the arguments that it covers


class Referred(Requested, frozen=True, kw_only=True):
    """A request started nothing: it was given an earlier call's outcome, or told that it is unknown."""

    kind = "referred"
    status: Status
    held: bool = False
    given: list[str] = []

    def handles(self) -> Iterable[str]:
        return self.given


class Suspended(StoredEvent, frozen=True, kw_only=True):
    kind = "suspended"
    ref: str
    refs: list[str] = []  # the calls of its sub-agent that wait for a person, if that is why


class Outcome(StoredEvent, frozen=True, kw_only=True):
    """How an attempt ended.

    A `late` one came after its caller had stopped waiting. A `superseded` one came after the call was
    settled or begun again, so it is kept and does not count.
    """

    kind = "outcome"
    ref: str
    output: Output
    status: Status | Literal["denied"] = "completed"
    late: bool = False
    superseded: bool = False
    delivered: bool = False  # it comes from a host's log, so nobody is still to be told
    ran_ms: int | None = None  # by its host's count, which leaves out a wait for permission
    exit_code: int | None = None  # of a command, if its host gave one

    def handles(self) -> Iterable[str]:
        return self.output.handles()


class Settled(StoredEvent, frozen=True, kw_only=True):
    """Someone says whether an unknown call happened."""

    kind = "settled"
    ref: str
    happened: bool
    by: Settler
    output: Output

    def handles(self) -> Iterable[str]:
        return self.output.handles()


class Answered(StoredEvent, frozen=True, kw_only=True):
    """What the model is told of a call that it asked for, where no outcome of its own says it."""

    kind = "answered"
    ask: AskRef
    ref: str
    status: Status
    output: Output

    def handles(self) -> Iterable[str]:
        return self.output.handles()


class Delivered(StoredEvent, frozen=True, kw_only=True):
    kind = "delivered"
    refs: list[str]
