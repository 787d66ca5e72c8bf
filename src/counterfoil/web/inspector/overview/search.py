"""What the one box finds: sessions by name or title, and whatever was said or done in them."""

from itertools import chain, pairwise
from typing import Any

from starlette.responses import RedirectResponse, Response

from counterfoil import CounterfoilError, SearchHit
from counterfoil.display.words import HANDLE
from counterfoil.web.inspector.overview import projects
from counterfoil.web.inspector.overview.summaries import named, summaries
from counterfoil.web.inspector.rendering import url
from counterfoil.web.inspector.visits import Visit

SHOWN = {"": "Everything", "sessions": "Sessions", "files": "Files"}

_PAGE, _FIRST_SESSIONS, _MOST_HITS = 20, 5, 500
_LONGEST_CHARS = 1_000


def results(visit: Visit) -> Response:
    store, text, show = visit.store, visit.text("q").strip(), visit.text("show")
    if show not in SHOWN:
        raise CounterfoilError("invalid_input", f"`show` is {' or '.join(filter(None, SHOWN))}, or left out.")
    if len(text) > _LONGEST_CHARS:
        raise CounterfoilError("invalid_input", f"A search is at most {_LONGEST_CHARS:,} characters.")
    if address := _named_by(visit, text):
        return RedirectResponse(address, 303)
    labels, offset = projects.chosen(visit), visit.number("offset") or 0
    infos, hits, most = [], [], _PAGE if show else _FIRST_SESSIONS
    if show == "sessions" or not (show or offset):
        infos = store.sessions(labels=labels, matching=text, offset=offset, limit=most + 1)
    if show != "sessions":
        sought: dict[str, Any] = {"file" if show == "files" else "text": text}
        hits = store.search(**sought, labels=labels, limit=min(offset + _PAGE + 1, _MOST_HITS))[offset:]
    return visit.page(
        "search",
        sought=text,
        shown=SHOWN,
        projects=projects.choices(visit),
        rows=summaries(visit, infos[:most]) if infos else [],
        has_more_sessions=len(infos) > most,
        hits=[(hit, _pieces(hit)) for hit in hits[:_PAGE]],
        sessions=named(store, (hit.session for hit in hits)),
        page_size=_PAGE,
        has_more=len(infos if show == "sessions" else hits) > _PAGE,
    )


def _named_by(visit: Visit, text: str) -> str | None:
    """A handle or a call's key that was pasted leads straight to what it names."""
    if HANDLE.fullmatch(text) and not visit.store.sessions(matching=text, limit=1):
        return url("/artifact", handle=text)
    calls = visit.store.calls(key=text) if text.startswith("call-") else []
    return url("/timeline", session=calls[0].session, q=text) if calls else None


def _pieces(hit: SearchHit) -> list[str]:
    """Its snippet, of which every second piece matched."""
    cuts = [0, *chain.from_iterable(hit.marks), len(hit.snippet)]
    return [hit.snippet[start:end] for start, end in pairwise(cuts)]
