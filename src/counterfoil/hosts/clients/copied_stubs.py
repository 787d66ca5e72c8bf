"""A model may pass a stub on in place of the text that it stands for. No write is given one."""

from collections.abc import Callable, Iterator
from typing import Any

from counterfoil import CounterfoilError, Store


def refuse_copied_stubs(store: Store, arguments: dict[str, Any], recall: Callable[[], str | None]) -> None:
    for name, text in _new_texts("", arguments):
        from counterfoil.workspace.edits.copied_stubs import stub_in

        if handle := stub_in(store._ledger.catalog, text):
            raise CounterfoilError(
                "copied_stub",
                f"The argument {name!r} holds the stub of {handle}, not the text that it stands for. Nothing "
                f"ran. Get that text with {recall() or 'the tool that gave it'}, and send it instead.",
            )


def _new_texts(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Those that may hold a handle. An edit's old text passes, so that a stub can be taken out of a file."""
    if isinstance(value, str) and "cf_" in value and not name.startswith("old"):
        yield name, value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _new_texts(key, member)
    elif isinstance(value, list):
        for member in value:
            yield from _new_texts(name, member)
