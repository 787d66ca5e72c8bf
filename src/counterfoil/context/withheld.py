"""What a framework has kept from its model. The record holds it, and `recall` and summaries must not."""

from collections.abc import Callable, Set
from contextvars import ContextVar

from counterfoil.ledger.journal import Journal

Withheld = Set[int | str]  # positions of events, and handles

# An adapter sets it around its tools and views. It is given a session's name, and answers for its own.
finder: ContextVar[Callable[[str], Withheld | None] | None] = ContextVar("counterfoil_withheld", default=None)

# The adapters add theirs on import, for a summary that is made outside any run.
readers: list[Callable[[Journal], Withheld]] = []


def withheld_in(session: str) -> Withheld:
    """Call it with no lock held."""
    find = finder.get()
    return (find and find(session)) or frozenset()


def kept_from_summary(journal: Journal) -> Withheld:
    """Call it with no lock held."""
    find = finder.get()
    if find and (found := find(journal.name)) is not None:
        return found
    return {each for read in readers for each in read(journal)}
