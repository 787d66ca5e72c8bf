"""Every page and action of the inspector, and its row in the permission table."""

from collections.abc import Callable
from typing import NamedTuple

from starlette.responses import Response

from counterfoil.web.inspector.overview import audit, home, logout, pulse, usage, waiting
from counterfoil.web.inspector.pages import artifacts, cost, drift, edits, records, timeline, undo, view
from counterfoil.web.inspector.visits import Visit


class Route(NamedTuple):
    answer: Callable[[Visit], Response]
    action: str = "inspect"


# A path is one segment, since links are relative. Names go in the query: a session's may be `..`.
# Only a POST changes anything, and `app.py` takes one only from the inspector's own forms.
ROUTES: dict[tuple[str, str], Route] = {
    ("GET", "/"): Route(home.home),
    ("GET", "/pulse"): Route(pulse.pulse),
    ("GET", "/unknown"): Route(waiting.listing),
    ("POST", "/settle"): Route(waiting.settle, "resolve"),
    ("POST", "/approve"): Route(waiting.approve, "approve"),
    ("GET", "/usage"): Route(usage.usage),
    ("GET", "/audit"): Route(audit.audit, "audit.read"),
    ("POST", "/logout"): Route(logout.log_out),
    ("GET", "/timeline"): Route(timeline.timeline),
    ("GET", "/event"): Route(timeline.event),
    ("GET", "/view"): Route(view.view),
    ("GET", "/cost"): Route(cost.cost),
    ("GET", "/edits"): Route(edits.listing),
    ("GET", "/change"): Route(edits.change),
    ("GET", "/undo"): Route(undo.preview, "undo"),
    ("POST", "/undo"): Route(undo.undo, "undo"),
    ("GET", "/drift"): Route(drift.drift),
    ("GET", "/artifacts"): Route(artifacts.listing),
    ("GET", "/artifact"): Route(artifacts.artifact),
    ("GET", "/download"): Route(artifacts.download),
    ("GET", "/image"): Route(artifacts.image),
    ("GET", "/conversations"): Route(records.conversations, "conversations.read"),
}
