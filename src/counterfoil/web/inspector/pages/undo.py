"""An undo: first what it would do, and then exactly that.

A preview is an action too, since a dry run first finishes whatever was cut off, in the record and on disk.
So a form asks for it, and only the address that this earns, with its ticket, makes the dry run.
"""

import hmac
from typing import Any

from starlette.responses import RedirectResponse, Response

from counterfoil import CounterfoilError, Reply
from counterfoil.web.inspector.diffs import Diffs
from counterfoil.web.inspector.logins import same
from counterfoil.web.inspector.pages.frame import session_page
from counterfoil.web.inspector.rendering import url
from counterfoil.web.inspector.visits import Visit

_FILES = 100
_CHOICES = ("session", "receipt", "to", "file", "skip", "ticket")
_OF_SOME_FILES = ("changed_after_edit", "content_unavailable")


def preview(visit: Visit) -> Response:
    choices = _choices(visit)
    if not same(visit.text("ticket"), _ticket(visit)):
        return session_page(visit, "undo", choices=choices, is_unasked=True)
    try:
        how = _how(visit)
        reply = visit.session.undo(**how, dry_run=True)
    except CounterfoilError as error:
        if not (refusal := _refusal(error)):
            raise
        return session_page(visit, "undo", choices=choices, refusal=refusal, blocked=_blocked(refusal))
    diffs, texts = Diffs(visit), reply.data.get("diffs", {})
    listed = visit.paged([path for path in texts if diffs.is_wanted(path)], _FILES)
    shown = diffs.of({path: texts[path] for path in listed.rows})
    return session_page(
        visit, "undo", choices=choices, reply=reply, kept=how["keep"], listed=listed, diffs=shown
    )


def undo(visit: Visit) -> Response:
    """Without the `plan` that a preview showed, it leads to that preview."""
    if not (plan := visit.text("plan")):
        address = url("/undo", **_choices(visit) | {"ticket": _ticket(visit)})
        visit.store.audit.allowed("undo.preview")
        return RedirectResponse(address, 303)
    try:
        reply = visit.session.undo(**_how(visit), plan=plan, force=bool(visit.text("force")))
    except CounterfoilError as error:
        if error.code not in ("plan_changed", *_OF_SOME_FILES):
            raise
        return RedirectResponse(url("/undo", **_choices(visit), stale=1), 303)
    return RedirectResponse(url("/edits", session=visit.session.name, undone=reply.receipt), 303)


def _choices(visit: Visit) -> dict[str, str]:
    return {name: visit.text(name) for name in _CHOICES if visit.text(name)}


def _ticket(visit: Visit) -> str:
    """It holds for one login and one session, and tells nothing of the forms' own value."""
    return hmac.digest(visit.login.csrf.encode(), visit.session.name.encode(), "sha256").hex()[:24]


def _how(visit: Visit) -> dict[str, Any]:
    """With `skip`, the files that stand in its way are left as they are."""
    how: dict[str, Any] = {
        "receipt": visit.text("receipt") or None,
        "to": visit.number("to"),
        "files": [visit.text("file")] if visit.text("file") else [],
        "keep": [],
    }
    for _ in _OF_SOME_FILES if visit.text("skip") else ():
        try:
            visit.session.undo(**how, dry_run=True)
            break
        except CounterfoilError as error:
            how["keep"] += _blocked(_refusal(error))
    return how


def _refusal(error: CounterfoilError) -> Reply | None:
    """None if the trouble is the store's, and not the undo's."""
    return getattr(error, "reply", None)


def _blocked(refusal: Reply | None) -> list[str]:
    if refusal is None or refusal.code not in _OF_SOME_FILES:
        return []
    return list(refusal.data.get("paths") or refusal.required_reads)
