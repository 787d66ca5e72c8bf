"""What the agent and its sub-agents changed in their files: each edit's and each command's diff."""

import hashlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.responses import Response

from counterfoil import CounterfoilError, Event, Receipt, Session
from counterfoil.web.inspector.diffs import Diff, Diffs
from counterfoil.web.inspector.pages.frame import session_page
from counterfoil.web.inspector.visits import Slice, Visit

_RECEIPTS, _FILES_IN_A_LIST, _FILES = 10, 12, 100
_COMPARING_SECONDS = 3  # of CPU, so that a busy machine gives the same page
_NO_IDENTITY = (None, "", hashlib.sha256().hexdigest())  # any two empty files are alike


class _File(NamedTuple):
    """`diff` is None if the page had no time for it."""

    file: Any  # one of a receipt's `files`
    moved_from: str | None = None
    diff: Diff | None = None


class _Check(NamedTuple):
    event: Event
    is_later: bool  # it ran on files that had been changed again


class _Change(NamedTuple):
    receipt: Receipt
    files: Slice
    checks: list[_Check]


def listing(visit: Visit) -> Response:
    offset = visit.number("offset") or 0
    receipts = visit.session.receipts(children=True, limit=offset + _RECEIPTS + 1)
    diffs, deadline = Diffs(visit), time.thread_time() + _COMPARING_SECONDS
    changes = []
    for receipt in receipts[offset : offset + _RECEIPTS]:
        files = _with_moves(receipt)
        first = Slice(files[:_FILES_IN_A_LIST], 0, _FILES_IN_A_LIST, len(files))
        changes.append(_change(visit, receipt, first, diffs if time.thread_time() < deadline else None))
    return session_page(
        visit,
        "edits",
        changes=changes,
        offset=offset,
        page_size=_RECEIPTS,
        has_more=len(receipts) > offset + _RECEIPTS,
        unwatched={event.data["root"]: event.data["reason"] for event in _events(visit.session, "unwatched")},
    )


def change(visit: Visit) -> Response:
    """One receipt with all its files, or one of those with all its diff."""
    position, diffs = visit.number("at") or 0, Diffs(visit)
    receipt = next(iter(visit.session.receipts(before=position + 1, limit=1)), None)
    if receipt is None or receipt.position != position:
        raise CounterfoilError("not_found", f"The session changed no file at event {position}.")
    files = [each for each in _with_moves(receipt) if diffs.is_wanted(each.file.path)]
    return session_page(visit, "change", change=_change(visit, receipt, visit.paged(files, _FILES), diffs))


def _change(visit: Visit, receipt: Receipt, files: Slice, diffs: Diffs | None) -> _Change:
    session = visit.store.session(receipt.session, create=False)
    paths = {each.file.path for each in files.rows if not each.moved_from}
    shown = diffs.of(session.diffs(receipt.id, files=paths)) if diffs else {}
    rows = [each._replace(diff=shown.get(each.file.path)) for each in files.rows]
    return _Change(receipt, files._replace(rows=rows), _checks(session, receipt) if receipt.checks else [])


def _with_moves(receipt: Receipt) -> list[_File]:
    """A file that went, and one that came with the same bytes, are one."""
    unclear = _NO_IDENTITY[:2] if len(receipt.files) == 2 and not receipt.command else _NO_IDENTITY
    gone: dict[str | None, list[str]] = {}
    for file in reversed(receipt.files):
        if file.after is None and file.before not in unclear:
            gone.setdefault(file.before, []).append(file.path)
    files = [
        _File(file, gone[file.after].pop() if file.before is None and gone.get(file.after) else None)
        for file in receipt.files
    ]
    sources = {each.moved_from for each in files}
    return [each for each in files if each.file.path not in sources]


def _checks(session: Session, receipt: Receipt) -> list[_Check]:
    """Every run, since a later one that passed does not make the first a success."""
    checks, is_later = [], False
    for event in _events(session, "checked", "edit_committed", "tree_changed", after=receipt.position):
        if event.kind != "checked":
            is_later = True
        elif event.data["receipt"] == receipt.id:
            checks.append(_Check(event, is_later))
    return checks


def _events(session: Session, *kinds: str, after: int = 0) -> Sequence[Event]:
    return list(session.events(after=after, kinds=kinds))
