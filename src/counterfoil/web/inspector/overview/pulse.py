"""The mark by which an open page learns that it is out of date."""

import hashlib

from starlette.responses import PlainTextResponse, Response

from counterfoil.web.inspector.overview.summaries import latest
from counterfoil.web.inspector.visits import Visit


def pulse(visit: Visit) -> Response:
    return PlainTextResponse(current_mark(visit), headers={"Counterfoil-Erasure": visit.erasure})


def current_mark(visit: Visit) -> str:
    """A call whose owner dies comes to wait with no new event, so those that wait are part of it."""
    if visit.text("session") and visit.path != "/unknown":
        positions = [(visit.session.name, visit.session.position)]
    else:
        last_to_change = visit.store.sessions(limit=1)  # which may be a sub-agent, and so not listed
        positions = [(info.name, info.position) for info in (*latest(visit), *last_to_change)]
    state = ascii((positions, [(call.key, call.status) for call in visit.waiting]))
    return hashlib.sha256(state.encode()).hexdigest()[:16]
