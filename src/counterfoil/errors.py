"""The errors that Counterfoil raises, and the two that a tool raises to speak to it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class CounterfoilError(Exception):
    """A refusal. `code` is stable; the message names the cause and the way out."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class OutcomeUnknown(CounterfoilError):
    """Raised by a tool that cannot tell whether its effect happened."""

    def __init__(self, message: str = "The tool could not tell whether its effect happened.") -> None:
        super().__init__("outcome_unknown", message)
        self.args = (message,)


class Suspend(CounterfoilError):
    """Raised by a tool that must wait for an approval or an answer. Asking again continues the call.

    Counterfoil raises it to pause a run. `calls` are then the `Call`s that a person must approve or settle.
    """

    calls: Sequence[Any] = ()

    def __init__(self, message: str = "The call is waiting for an approval or an answer.") -> None:
        super().__init__("suspended", message)
        self.args = (message,)


class _MissingExtra(CounterfoilError, ImportError):
    """So that either `except` catches it."""


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Around the imports that only an extra provides."""
    try:
        yield
    except ImportError as error:
        raise _MissingExtra(
            "missing_extra",
            f"{what} needs the extra counterfoil[{extra}] ({error}). "
            f'In a checkout, run: pip install ".[{extra}]"',
        ) from error
