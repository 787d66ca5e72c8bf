"""The calls that wait for the owner's word, and that word."""

from starlette.responses import RedirectResponse, Response

from counterfoil import CounterfoilError
from counterfoil.web.inspector.pages.sessions import current_mark
from counterfoil.web.inspector.rendering import url
from counterfoil.web.inspector.visits import Visit

_PAGE = 20
_ANSWERS = {"yes": True, "no": False}


def listing(visit: Visit) -> Response:
    calls = visit.store.calls(status="unknown", session=visit.text("session") or None)
    settled = next(iter(visit.store.calls(key=visit.text("settled"))), None)
    return visit.page("unknown", listed=visit.paged(calls, _PAGE), settled=settled, mark=current_mark(visit))


def settle(visit: Visit) -> Response:
    happened, key = _ANSWERS.get(visit.text("happened")), visit.text("call")
    if happened is None:
        raise CounterfoilError("invalid_input", "Say whether the call happened. Nothing was changed.")
    result = visit.text("result").replace("\r\n", "\n") if happened else ""
    visit.store.resolve(key, happened=happened, result=result or None)
    return RedirectResponse(url("/unknown", settled=key, session=visit.text("session")), 303)
