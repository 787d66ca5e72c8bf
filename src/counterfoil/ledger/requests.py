"""A request for a call, and the result that answers it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from counterfoil.artifacts.scrub_mark import SCRUB_MARK
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import AskRef, Effect, Event, Intent, Output, Referred, Status
from counterfoil.ledger.index import under_id, under_key
from counterfoil.ledger.standing import Call, new_ref
from counterfoil.values import digest, pack, plain, too_deep


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a call ended. `text` is what the model sees, and `value` is the whole result."""

    status: Status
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


def result_of(id: str | None, ref: str, status: Status, output: Output, **more: Any) -> Result:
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


@dataclass(kw_only=True, slots=True)
class Request:
    tool: str
    arguments: dict[str, Any]
    effect: Effect
    inline_chars: int
    id: str | None = None
    key: str | None = None
    server: str | None = None
    reach: str | None = None
    once: bool = False
    identity: Sequence[str] | None = None
    reconcile: Callable[[Call], Any] | None = None
    rewritten: dict[str, Any] | None = None  # what the tool is given, if that is not what was asked for
    retry: bool = False  # whether a write that failed is to run again
    syncs_first: bool = False  # whether the tool syncs the store itself, before it has any effect
    reads: Sequence[str] = ()  # the arguments that name files
    writes: Sequence[str] = ()
    along: Sequence[Event] = ()  # committed with the outcome, if the call completes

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
            "tool": self.tool,
            "request": self.digest,
            "key_digest": self.key_name if binds else None,
            "id_digests": [self.id_name] if binds and self.id_name and not asked else [],
            "id": self.id,
            "ask": asked.ask if asked else None,
        }


def parsed_arguments(arguments: Mapping[str, Any] | str | None, max_depth: int) -> dict[str, Any]:
    """A copy of a call's arguments, which may be the JSON text that a model wrote."""
    if isinstance(arguments, str):
        try:
            is_shallow = arguments.count("{") + arguments.count("[") <= max_depth
            arguments = _decoded(arguments)
            if is_shallow and type(arguments) is dict:  # already a plain copy
                return arguments
        except RecursionError:
            raise too_deep("the arguments", max_depth) from None
        except ValueError as error:
            raise _invalid(f"are not valid JSON ({error}), and may have been cut off") from None
    if arguments is not None and not isinstance(arguments, Mapping):
        raise _invalid(f"are a {type(arguments).__name__}")
    copy: dict[str, Any] = plain(arguments or {}, max_depth, "the arguments")
    return copy


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeEncodeError):  # it is quicker, but refuses NaN and lone surrogates
        return json.loads(text) if text.strip() else None


def is_scrubbed(arguments: dict[str, Any]) -> bool:
    return SCRUB_MARK.encode() in pack(arguments)


def _invalid(how: str) -> CounterfoilError:
    return CounterfoilError("invalid_arguments", f"The arguments {how}. Send them as one whole JSON object.")


def mismatch(what: str) -> CounterfoilError:
    return CounterfoilError(
        "identity_mismatch",
        f"{what} already belongs to a call with another tool or other arguments. Nothing was run. "
        "Repeat that call exactly, or use a new one.",
    )
