"""The end of a login."""

from starlette.responses import RedirectResponse, Response

from counterfoil.web.inspector.rendering import url
from counterfoil.web.inspector.visits import Visit


def log_out(visit: Visit) -> Response:
    response = RedirectResponse(url("/"), 303)
    if visit.login.end:
        visit.login.end(response)
        visit.store.audit.allowed("logout")
    return response
