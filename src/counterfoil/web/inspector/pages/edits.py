"""What the agent changed in its files, and what others changed since it read them."""

import codecs

from starlette.responses import Response

from counterfoil import CounterfoilError, Store
from counterfoil.web.inspector import diffs
from counterfoil.web.inspector.visits import Visit

_RECEIPTS, _CHANGES = 10, 25
_COMPARED_BYTES = 2 * 1024 * 1024


def edits(visit: Visit) -> Response:
    receipts = visit.session.receipts(before=visit.number("before"), limit=_RECEIPTS + 1)
    rows = [
        (
            receipt,
            [(file, _diff(visit.store, file.before_handle, file.after_handle)) for file in receipt.files],
        )
        for receipt in receipts[:_RECEIPTS]
    ]
    return visit.session_page("edits", rows=rows, has_more=len(receipts) > _RECEIPTS)


def _diff(store: Store, before: str | None, after: str | None) -> list[diffs.Row]:
    try:
        return diffs.between(_text(store, before), _text(store, after))
    except CounterfoilError as error:
        return [diffs.Row("gap", error.message)]


def _text(store: Store, handle: str | None) -> str:
    data = store.artifacts.read(handle, 0, _COMPARED_BYTES + 1) if handle else b""
    if len(data) > _COMPARED_BYTES:
        raise CounterfoilError("too_large", "The file is too large to compare here. Download both versions.")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if "\x00" in (text := data.decode("utf-16" if is_wide else "utf-8-sig", "backslashreplace")):
        raise CounterfoilError("binary", "The file is not text.")
    return text


def drift(visit: Visit) -> Response:
    session = visit.session
    try:
        changes, problem = session.drift(), None
    except CounterfoilError as error:  # a mount that cannot be reached is not one that is unchanged
        changes, problem = [], error.message
    listed = visit.paged(changes, _CHANGES)
    rows = [(change, diffs.parsed((change.diff or "").split("\n"))) for change in listed.rows]
    return visit.session_page("drift", rows=rows, listed=listed, problem=problem, mounts=session.mounts())
