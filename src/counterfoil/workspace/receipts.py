"""Receipts as programs and people read them, made from a session's edit log."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any, cast

from counterfoil.artifacts.bodies.read import counted
from counterfoil.calls.state import copy_in, intent_of
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import moment
from counterfoil.workspace.changes import printable
from counterfoil.workspace.edit_log import CommittedEdit, EditLog, Undoable
from counterfoil.workspace.events import (
    CheckStatus,
    EditIntent,
    FileChange,
    TreeChanged,
)
from counterfoil.workspace.mounts.paths import within
from counterfoil.workspace.replies import listed


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    """`before` and `after` are SHA-256 hashes, or None for no file. The handles hold those contents.

    What a command changed has no handles. Its hashes are empty for a file that git ignores, for a
    link, and for a directory, whose path ends in a slash.
    """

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
    """The record of an edit, or of what a watched call changed.

    An edit's `summary` is what the model was told. `uncertain` says why a person may have made some of the
    changes, and `meanwhile` has the keys of the calls that ran in the same directory at the time.
    `uncovered` paths changed too, and cannot be restored.
    """

    id: str
    tool: str
    position: int
    at: datetime
    summary: str
    files: list[ChangedFile]
    checks: list[CheckRun]
    undone: bool
    undoes: list[str]
    session: str = ""
    command: str | None = None
    uncertain: str | None = None
    meanwhile: list[str] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)
    expired: bool = False


def oldest_first(family: Sequence[Journal]) -> tuple[list[Undoable], dict[str, list[Journal]]]:
    """The receipts of several sessions, and by id the sessions that hold each: an undo may be in several."""
    timed: list[tuple[int, Undoable]] = []
    holders: dict[str, list[Journal]] = {}
    for journal in family:
        with journal.folded(EditLog) as history:
            at_ms = 0  # a clock that is set back must not reorder one session
            for receipt in history.receipts():
                id = receipt.id
                timed += [(at_ms := max(at_ms, receipt.at_ms), receipt)] * (id not in holders)
                holders.setdefault(id, []).append(journal)
    return [receipt for _, receipt in sorted(timed, key=lambda pair: pair[0])], holders


def receipts_of(
    ledger: Ledger, family: Sequence[Journal], before: int | None, limit: int | None
) -> list[Receipt]:
    every, holders = oldest_first(family)
    earlier = (each for each in reversed(every) if before is None or each.position < before)
    wanted = islice(earlier, None if limit is None else max(limit, 0))
    return [_receipt(ledger, holders[each.id][0], each) for each in wanted]


def command_of(ledger: Ledger, journal: Journal, receipt: Undoable) -> tuple[str, str | None]:
    """A receipt's tool, and the command line if its call had one."""
    if isinstance(event := receipt.record, EditIntent):
        return event.tool, None
    if event.call is None:
        return "undo_edit", None
    with ledger.db.read() as tx:
        row = copy_in(ledger, tx, event.call, journal.id)
        intent = intent_of(tx, row) if row else None
    if intent is None:
        return "", None
    line = next((intent.arguments[name] for name in ("command", "cmd") if name in intent.arguments), None)
    line = shlex.join(map(str, line)) if isinstance(line, list) else line
    return intent.tool, line if isinstance(line, str) else None


def _receipt(ledger: Ledger, journal: Journal, receipt: Undoable) -> Receipt:
    tool, command = command_of(ledger, journal, receipt)
    own = (
        _of_edit(receipt)
        if isinstance(receipt, CommittedEdit)
        else _of_command(ledger, cast(TreeChanged, receipt.record))
    )
    return Receipt(
        id=receipt.id,
        tool=tool,
        position=receipt.position,
        at=moment(receipt.at_ms),
        undone=not receipt.stands,
        undoes=receipt.reverses,
        session=journal.name,
        command=command,
        **own,
    )


def _of_edit(edit: CommittedEdit) -> dict[str, Any]:
    checks = [
        CheckRun(check=name, status=run.status, exit_code=run.exit_code, handle=run.handle, ending=run.ending)
        for name, run in edit.checks.items()
    ]
    return {"summary": edit.intent.summary, "files": list(map(_file, edit.intent.files)), "checks": checks}


def _of_command(ledger: Ledger, event: TreeChanged) -> dict[str, Any]:
    with ledger.db.read() as tx:
        sql = "SELECT 1 FROM kept_changes WHERE tenant = ? AND receipt = ? LIMIT 1"
        is_kept = not event.looks or tx.one(sql, ledger.tenant, event.receipt)
    return {
        "summary": _summary(event),
        "files": [
            ChangedFile(path=f.path, before=f.before, after=f.after, before_handle=None, after_handle=None)
            for f in event.files
        ],
        "checks": [],
        "uncertain": event.uncertain,
        "meanwhile": [each.call for each in event.meanwhile],
        "uncovered": list(event.uncovered),
        "expired": not is_kept,
    }


def _summary(event: TreeChanged) -> str:
    def names(paths: list[str]) -> str:
        return listed(
            (printable(within(path, event.root) or path) for path in sorted(paths, key=nearness)), 3
        )

    kinds: dict[str, list[str]] = {}
    for file in event.files:
        kind = "Created" if file.before is None else "Deleted" if file.after is None else "Changed"
        kinds.setdefault(kind, []).append(file.path)
    undone = [*event.undoes, *event.partly]
    sentences = (
        [f"Undid {undone[0] if len(undone) == 1 else counted(len(undone), 'change')}."] if undone else []
    )
    sentences += [f"{kind} {names(paths)}." for kind, paths in sorted(kinds.items())]
    sentences += [f"Not covered: {names(event.uncovered)}."] if event.uncovered else []
    sentences += [f"Not watched: {event.unwatched}."] if event.unwatched else []
    if event.meanwhile:
        sentences.append(
            f"This happened meanwhile, as {counted(len(event.meanwhile), 'other call')} ran too."
        )
    return " ".join([*sentences, *[f"Uncertain: {event.uncertain}."] * bool(event.uncertain)])


def nearness(path: str) -> tuple[int, str]:
    """The order for a list that is cut short, in which `.env` is not lost behind one directory's files."""
    return path.rstrip("/").count("/"), path


def _file(file: FileChange) -> ChangedFile:
    before, after = file.hashes
    handles = [version.handle if version else None for version in (file.before, file.after)]
    return ChangedFile(
        path=file.path, before=before, after=after, before_handle=handles[0], after_handle=handles[1]
    )
