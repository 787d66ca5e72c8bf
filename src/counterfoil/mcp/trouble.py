"""Trouble with the store, as told to a caller on the network, who is not to learn where the store is."""

from counterfoil import CounterfoilError, Store
from counterfoil.mcp.exchange import warn
from counterfoil.mcp.outcome import Json, refusal

_CAUSES = {
    "backend_unavailable": "cannot reach its artifact backend",
    "busy": "stayed locked by another process",
    "damaged": "is damaged",
    "disk_full": "has no room left on its disk",
    "io_error": "could not be read or written",
    "newer_format": "has a format that is too new for this server",
    "read_only": "cannot be written",
    "unavailable": "cannot be reached",
}


def refusal_for(store: Store | None, error: CounterfoilError) -> Json:
    """For one who showed a token, the error's own words go to the log, since they name paths and hosts."""
    if store and store.caller.token and (cause := _CAUSES.get(error.code)):
        warn(error.message)
        error = CounterfoilError(error.code, f"The store {cause}. Retry later, or tell its owner.")
    return refusal(error)


def without_location(store: Store, code: str | None, text: str) -> str:
    """For a file tool's reply, whose other words say what became of the files."""
    if not (store.caller.token and code in _CAUSES and store.location in text):
        return text
    warn(text)
    return text.replace(f" at {store.location}", "").replace(store.location, "the store")
