"""The events that upkeep writes. Their kinds and fields are the stored format: add, never change."""

from collections.abc import Iterable

from counterfoil.ledger.events import Requested, StoredEvent


class KeyKept(Requested, frozen=True, kw_only=True):
    """A key that was used in a deleted session still names its call."""

    kind = "key_kept"


class Forked(StoredEvent, frozen=True, kw_only=True):
    """The events before this one are a copy of the first `at` events of `parent`."""

    kind = "forked"
    parent: str
    at: int


class Carried(StoredEvent, frozen=True, kw_only=True):
    """Artifacts that came in a snapshot because the session's text quotes their handles."""

    kind = "carried"
    artifacts: list[str]

    def handles(self) -> Iterable[str]:
        return self.artifacts


class Imported(StoredEvent, frozen=True, kw_only=True):
    """The messages before this one came from a file, so their model never saw a stub that was made here."""

    kind = "imported"
