"""Telling the user which extra an adapter needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.errors import CounterfoilError


class MissingExtra(CounterfoilError, ImportError):
    def __init__(self, extra: str, cause: ImportError) -> None:
        super().__init__(
            "missing_extra",
            f"This adapter's framework is not installed, or not in a version that it supports ({cause}). "
            f'It comes with the extra counterfoil[{extra}]: in a checkout, run `pip install ".[{extra}]"`.',
        )


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtra(extra, error) from error
