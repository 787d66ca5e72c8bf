"""Counterfoil's own stand-ins for text, which a model must not copy into a file in place of the text."""

import re

from counterfoil.artifacts.catalog import HANDLE, Catalog
from counterfoil.errors import CounterfoilError
from counterfoil.outcomes import action
from counterfoil.values import SCRUB_MARK
from counterfoil.workspace.replies import Refusal

# Every stub opens a bracket and soon names its handle.
_STUB = re.compile(rf"\[[^\[\]\n]{{0,200}}?\b({HANDLE.pattern})")
_HEADER = re.compile(
    r"^\[(.{1,4096}): (?:[\d,]+ lines?|lines \d+-\d+ of \d+)[.;].{0,300}\]\r?$", re.MULTILINE
)


def refuse_copied_marks(catalog: Catalog, new: str, path: str, present: str) -> None:
    """Text that only looks like a stub passes, and so does one that the file held already."""
    if SCRUB_MARK in new and SCRUB_MARK not in present:
        message = (
            f"The new text for {path} holds {SCRUB_MARK}, which stands for text that was removed from the "
            "record. Nothing was written. Read the file again, and leave that part of it as it is."
        )
        raise Refusal("invalid_input", "copied_scrub_mark", message, reads=[path] if present else ())
    for header in _HEADER.finditer(new) if "line" in new else ():
        if (header[1] == path or not new[: header.start()].strip()) and header[0].rstrip() not in present:
            message = (
                f"The new text for {path} holds the header of a page of {header[1]}, which is no part of "
                "that file. Nothing was written. Leave that line out."
            )
            raise Refusal("invalid_input", "copied_header", message)
    if handle := stub_in(catalog, new, present):
        raise Refusal(
            "invalid_input",
            "copied_stub",
            f"The new text for {path} holds the stub of {handle}, not the text that it stands for. "
            "Nothing was written. Get that text with recall, and send it instead.",
            next_action=action("recall", handle=handle),
        )


def stub_in(catalog: Catalog, text: str, present: str = "") -> str | None:
    """The handle of the first stub in a text, but for those that are `present` already."""
    handles = dict.fromkeys(_STUB.findall(text) if "cf_" in text else ())
    return next((each for each in handles if each not in present and _was_issued(catalog, each)), None)


def _was_issued(catalog: Catalog, handle: str) -> bool:
    try:
        catalog.open(handle)
    except CounterfoilError as error:
        return error.code != "not_found"
    return True
