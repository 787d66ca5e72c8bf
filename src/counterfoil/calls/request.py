"""A request for a call, and the result that answers it."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

from counterfoil.calls import wording
from counterfoil.calls.state import Call, CallState, new_ref
from counterfoil.calls.table import Action
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import AskRef, Effect, Intent, Output, Referred, Status, StoredEvent
from counterfoil.ledger.index import under_id, under_key
from counterfoil.ledger.journal import Writer
from counterfoil.limits import MIB
from counterfoil.values import SCRUB_MARK, digest, pack

ResultStatus = Status | Literal["awaiting_approval"]

NEVER_STUBBED_CHARS = 32 * MIB  # no provider takes a larger request


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a call ended, or that it waits. `text` is what the model sees, and `value` is the whole result."""

    status: ResultStatus
    text: str
    id: str
    key: str
    handle: str | None = None
    replayed: bool = False
    notice: str | None = None  # the line at the start of `text` that says it is a replay
    code: str | None = None  # set when the answer is Counterfoil's and not the tool's
    error: BaseException | None = field(default=None, compare=False)  # what the tool raised just now
    _value: Any = field(default=None, repr=False)
    _missing: CounterfoilError | None = field(default=None, repr=False, compare=False)

    @property
    def value(self) -> Any:
        """Raises if this is a replay, and the stored value has been deleted or damaged."""
        if self._missing:
            raise self._missing
        return self._value


def result_of(id: str | None, ref: str, status: ResultStatus, output: Output, **more: Any) -> Result:
    id = ref if id is None else id  # some providers give every call an empty id
    return Result(
        status=status, text=output.text, id=id, key=ref, handle=output.handle, code=output.code, **more
    )


class Asked(NamedTuple):
    """What a session's messages say about a request."""

    ask: AskRef
    ref: str | None  # the call that was started for it, if any was
    is_answered: bool
    is_told_unknown: bool
    siblings: frozenset[str]  # the other calls of its message, which are never the same call
    from_code: bool = False  # its result goes to a running program
    needs_approval: bool = False  # under its tool's full name, which the request may not give


class Sighted(Protocol):
    """What a gateway has seen of a call in the host that asks for it, beyond the request."""

    announced: str | None  # the ref under which a hook has recorded the call, which is now taken over
    hosts_name: str | None  # for the tool
    is_new: bool  # whatever its id, since a model may reuse one

    def action_for(self, writer: Writer, identical: CallState, action: Action) -> Action:
        """In place of the table's `action`. It never lets a call run that was cut off."""

    def shows_whole(self, text: str) -> bool:
        """Whether all of such a result reaches whoever asked."""


# Set around the beginning of a call, which for `serve` is deep inside a workspace.
sighted: ContextVar[Sighted | None] = ContextVar("counterfoil_sighted", default=None)

_HEADER = " " * 500 + "\n" * 60  # and a notice


def as_much_as_is_shown(text: str) -> str:
    """Of a page's text, so that the host which asks for it does not cut it."""
    seen = sighted.get()
    while seen and len(text) > 1 and not seen.shows_whole(_HEADER + text):
        text = text[: len(text) * 7 // 8]
    return text


@dataclass(kw_only=True, slots=True)
class CallRequest:
    tool: str
    arguments: dict[str, Any]
    effect: Effect
    inline_chars: int
    id: str | None = None
    key: str | None = None
    server: str | None = None
    reach: str | None = None
    once: bool = False
    approval: bool = False
    advice: str = wording.ADVICE  # for the model, if the outcome is unknown
    identity: Sequence[str] | None = None
    reconcile: Callable[[Call], Any] | None = None
    rewritten: dict[str, Any] | None = None  # what the tool is given, if that is not what was asked for
    retry: bool = False  # whether a write that failed is to run again
    syncs_first: bool = False  # whether the tool syncs the store itself, before it has any effect
    reads: Sequence[str] = ()  # the arguments that name files
    writes: Sequence[str] = ()
    along: Sequence[StoredEvent] = ()  # committed with the outcome, if the call completes
    watch: str | None = None  # the directory whose changes get a receipt
    at_end: Callable[[str], object] | None = None  # given the call's key, before its ending is recorded
    sighted: Sighted | None = None

    # Digests of the above.
    digest: bytes = field(init=False)
    likeness: bytes = field(init=False)
    key_name: bytes | None = field(init=False)
    id_name: bytes | None = field(init=False)
    reach_name: bytes | None = field(init=False)

    def __post_init__(self) -> None:
        self.digest = digest(self.tool, self.arguments)
        self.likeness = self.digest if self.identity is None and self.server is None else self._likeness()
        self.key_name = under_key(self.server, self.tool, self.key) if self.key else None
        self.id_name = under_id(self.id) if self.id else None
        self.reach_name = None if self.reach is None else digest("reach", self.reach)

    def _likeness(self) -> bytes:
        # Names that the call does not have are a mistake, and must not make all the tool's calls one.
        is_misnamed = self.identity and self.arguments.keys().isdisjoint(self.identity)
        names = self.arguments if self.identity is None or is_misnamed else self.identity
        return digest(self.server, self.tool, {name: self.arguments.get(name) for name in names})

    @property
    def given(self) -> dict[str, Any]:
        return self.arguments if self.rewritten is None else self.rewritten

    @property
    def given_digest(self) -> bytes:
        """What an approval covers."""
        return digest(self.given)

    def as_asked(self, asked: Asked | None) -> "CallRequest":
        """With what only its ask shows."""
        request = replace(self, approval=True) if asked and asked.needs_approval else self
        if asked and asked.from_code:  # a program cannot read a stub
            return replace(request, inline_chars=max(self.inline_chars, NEVER_STUBBED_CHARS))
        return request

    @property
    def needs_sync(self) -> bool:
        """A read can be repeated, so a power loss may take its intent, unless that asks for an approval."""
        return self.approval or (self.effect != "read" and not self.syncs_first)

    @property
    def locks(self) -> list[bytes]:
        """The names by which a request in another session can mean the same call."""
        return [name for name in (self.key_name, self.reach_name and self.likeness) if name]

    def intent(
        self, asked: Asked | None, owner: int | None, ref: str | None = None, attempt: int = 1
    ) -> Intent:
        return Intent(
            **self._naming(ref or new_ref(), asked, binds=True),
            arguments=self.given,
            likeness=self.likeness,
            effect=self.effect,
            once=self.once,
            attempt=attempt,
            owner=owner,
            server=self.server,
            reach=self.reach_name,
        )

    def referral(
        self, asked: Asked | None, ref: str, status: Status, held: bool, given: list[str]
    ) -> Referred:
        # A request that is held back has not been made, so its identity stays free for when it is.
        return Referred(**self._naming(ref, asked, binds=not held), status=status, held=held, given=given)

    def _naming(self, ref: str, asked: Asked | None, *, binds: bool) -> dict[str, Any]:
        return {
            "ref": ref,
            "tool": self.sighted.hosts_name if self.sighted and self.sighted.announced else self.tool,
            "request": self.digest,
            "key_digest": self.key_name if binds else None,
            "id_digests": [self.id_name] if binds and self.id_name and not asked else [],
            "id": self.id,
            "ask": asked.ask if asked else None,
        }


def is_scrubbed(arguments: dict[str, Any]) -> bool:
    return SCRUB_MARK.encode() in pack(arguments)


def mismatch(what: str) -> CounterfoilError:
    return CounterfoilError(
        "identity_mismatch",
        f"{what} already belongs to a call with another tool or other arguments. Nothing was run. "
        "Repeat that call exactly, or use a new one.",
    )
