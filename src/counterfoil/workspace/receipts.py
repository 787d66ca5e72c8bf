"""Receipts as people and programs outside the core read them."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from counterfoil.artifacts.catalog import moment
from counterfoil.ledger.journal import Journal
from counterfoil.workspace.events import CheckStatus, FileChange
from counterfoil.workspace.history import Edit, History


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    """`before` and `after` are SHA-256 hashes, or None for no file. The handles hold those contents."""

    path: str
    before: str | None
    after: str | None
    before_handle: str | None
    after_handle: str | None


@dataclass(frozen=True, kw_only=True)
class CheckRun:
    """The latest run of one check. `handle` holds its output, and `ending` is the last of that."""

    check: str
    status: CheckStatus
    exit_code: int | None
    handle: str
    ending: str


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """The record of a committed edit. `summary` is what the model was told, with a short diff."""

    id: str
    tool: str
    position: int
    at: datetime
    summary: str
    files: list[ChangedFile]
    checks: list[CheckRun]
    undone: bool
    undoes: list[str]


def newest(journal: Journal, before: int | None, limit: int | None) -> list[Receipt]:
    with journal.folded(History) as history:
        edits = (
            edit for edit in reversed(history.edits.values()) if before is None or edit.position < before
        )
        return [_receipt(edit) for edit in islice(edits, None if limit is None else max(limit, 0))]


def _receipt(edit: Edit) -> Receipt:
    return Receipt(
        id=edit.id,
        tool=edit.intent.tool,
        position=edit.position,
        at=moment(edit.at_ms),
        summary=edit.intent.summary,
        files=[_file(file) for file in edit.intent.files],
        checks=[
            CheckRun(
                check=name, status=run.status, exit_code=run.exit_code, handle=run.handle, ending=run.ending
            )
            for name, run in edit.checks.items()
        ],
        undone=not edit.stands,
        undoes=list(edit.intent.undoes),
    )


def _file(file: FileChange) -> ChangedFile:
    before, after = file.hashes
    handles = [version.handle if version else None for version in (file.before, file.after)]
    return ChangedFile(
        path=file.path, before=before, after=after, before_handle=handles[0], after_handle=handles[1]
    )
