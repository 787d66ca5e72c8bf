"""The audit log. The store logs each look at it."""

from starlette.responses import Response

from counterfoil.web.inspector.visits import Visit

_PAGE = 50


def audit(visit: Visit) -> Response:
    refused = visit.text("show") == "refused"
    entries = visit.store.audit.entries(limit=_PAGE + 1, before=visit.number("before"), refused=refused)
    return visit.page("audit", entries=entries[:_PAGE], has_more=len(entries) > _PAGE)
