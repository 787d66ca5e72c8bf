"""Counterfoil's own stand-ins for text, which a model must not copy into a file in place of the text."""

import re

from counterfoil.artifacts.catalog import HANDLE, Catalog
from counterfoil.artifacts.scrub_mark import SCRUB_MARK
from counterfoil.errors import CounterfoilError
from counterfoil.outcomes import action
from counterfoil.workspace.replies import Refusal

# Every stub opens a bracket and soon names its handle.
_STUB = re.compile(rf"\[[^\[\]\n]{{0,200}}?\b({HANDLE.pattern})")


def refuse_copied_marks(catalog: Catalog, new: str, path: str, present: str) -> None:
    """Text that only looks like a stub passes, and so does one that the file held already."""
    if SCRUB_MARK in new and SCRUB_MARK not in present:
        message = (
            f"The new text for {path} holds {SCRUB_MARK}, which stands for text that was removed from the "
            "record. Nothing was written. Read the file again, and leave that part of it as it is."
        )
        raise Refusal("invalid_input", "copied_scrub_mark", message, reads=[path] if present else ())
    if "cf_" not in new:
        return
    for handle in dict.fromkeys(_STUB.findall(new)):
        if handle not in present and _was_issued(catalog, handle):
            raise Refusal(
                "invalid_input",
                "copied_stub",
                f"The new text for {path} holds the stub of {handle}, not the text that it stands for. "
                "Nothing was written. Get that text with recall, and send it instead.",
                next_action=action("recall", handle=handle),
            )


def _was_issued(catalog: Catalog, handle: str) -> bool:
    try:
        catalog.open(handle)
    except CounterfoilError as error:
        return error.code != "not_found"
    return True
