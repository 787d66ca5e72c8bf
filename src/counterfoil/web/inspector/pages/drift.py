"""What others changed since the agent read it. This page alone shows files as they are now."""

from starlette.responses import Response

from counterfoil import CounterfoilError, Session
from counterfoil.web.inspector.diffs import Diffs
from counterfoil.web.inspector.pages.frame import session_page
from counterfoil.web.inspector.visits import Visit

_PAGE = 25


def drift(visit: Visit) -> Response:
    session, diffs = visit.session, Diffs(visit)
    try:
        changes, problem = session.drift(), None
    except CounterfoilError as error:  # a mount that cannot be reached is not one that is unchanged
        changes, problem = getattr(error, "changes", []), error.message
    listed = visit.paged([change for change in changes if diffs.is_wanted(change.path)], _PAGE)
    # A scrub cannot reach a live file, so its diff may well bring the secret back.
    is_veiled = not visit.text("reveal") and any(session.events(kinds=["scrubbed"]))
    is_shown = visit.may("files.read") and not is_veiled
    return session_page(
        visit,
        "drift",
        listed=listed,
        diffs=diffs.of({change.path: change.diff for change in listed.rows if change.diff and is_shown}),
        is_veiled=is_veiled,
        problem=problem,
        mounts=session.mounts(),
        accepted=_accepted(session),
    )


def _accepted(session: Session) -> list[str]:
    """The files whose change the owner accepted, and that the agent has not read since."""
    if not (first := next(session.events(kinds=["drift_accepted"]), None)):
        return []
    paths: set[str] = set()
    for event in session.events(after=first.position - 1, kinds=["drift_accepted", "file_read"]):
        if event.kind == "file_read":
            paths.discard(event.data["path"])
        else:
            paths.update(event.data["sha256"])
    return sorted(paths)
