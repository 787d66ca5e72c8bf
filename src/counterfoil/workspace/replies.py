"""What a file operation answers: text for a model, and the outcome envelope for a program."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.outcomes import Status, action, envelope, is_error, may_pass, status_of, told
from counterfoil.workspace.changes import DriftError, outline


@dataclass(frozen=True)
class Reply:
    """The answer of a file tool. `text` alone tells a model what happened and what to do next."""

    status: Status
    code: str | None
    text: str
    retryable: bool = False
    next_action: Mapping[str, Any] | None = None
    required_reads: Sequence[str] = ()
    data: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_error(self) -> bool:
        return is_error(self.status)

    @property
    def receipt(self) -> str | None:
        return self.data.get("receipt")

    @property
    def replayed(self) -> bool:
        return bool(self.data.get("replayed"))

    @property
    def outcome(self) -> dict[str, Any]:
        """The envelope that MCP results carry as `_meta["counterfoil/outcome"]`."""
        return envelope(
            self.status,
            code=self.code,
            retryable=self.retryable,
            next_action=self.next_action,
            required_reads=self.required_reads,
            **self.data,
        )


class Refusal(CounterfoilError):
    """An error that knows the reply which a model should get for it."""

    def __init__(
        self,
        status: Status,
        code: str,
        message: str,
        *,
        retryable: bool = False,
        next_action: Mapping[str, Any] | None = None,
        reads: Sequence[str] = (),
        **data: Any,
    ) -> None:
        super().__init__(code, message)
        if reads:
            next_action = action("read_file", path=reads[0])
        self.reply = Reply(status, code, message, retryable, next_action, reads, data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Refusal, (self.reply.status, self.code, self.message), self.__dict__


def reply_to(error: CounterfoilError) -> Reply:
    if isinstance(error, Refusal):
        return error.reply
    if isinstance(error, DriftError):
        return Reply("conflict", error.code, error.message, data={"changes": outline(error.changes)})
    return Reply(status_of(error.code), error.code, told(error), retryable=may_pass(error.code))


def listed(items: Iterable[object], most: int = 100) -> str:
    """The items as part of a sentence: `a`, `a and b`, `a, b and 3 more`."""
    names = [str(item) for item in items]
    if len(names) > most:
        names[most:] = [f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def them(names: Sequence[str]) -> str:
    return "it" if len(names) == 1 else "them"
