"""The first page: what waits for the owner, and then the latest sessions, by project."""

from starlette.responses import Response

from counterfoil.web.inspector.overview import projects, search
from counterfoil.web.inspector.overview.pulse import current_mark
from counterfoil.web.inspector.overview.summaries import PAGE, Summary, latest, named, summaries
from counterfoil.web.inspector.visits import Visit

_WAITING = 4


def home(visit: Visit) -> Response:
    if visit.text("q").strip():
        return search.results(visit)
    mark, listed = current_mark(visit), latest(visit)
    groups: dict[str, list[Summary]] = {}
    for row in summaries(visit, listed[:PAGE]):
        groups.setdefault(row.info.labels.get("project", ""), []).append(row)
    waiting = visit.waiting[:_WAITING]
    return visit.page(
        "home",
        mark=mark,
        waiting=waiting,
        sessions=named(visit.store, (call.session for call in waiting)),
        groups=groups,
        projects=projects.choices(visit),
        page_size=PAGE,
        has_more=len(listed) > PAGE,
    )
