"""What every page of a session has around it: its title, its relatives, and the calls that wait."""

from typing import Any

from starlette.responses import HTMLResponse

from counterfoil.display.relatives import Relatives
from counterfoil.web.inspector.visits import Visit

_HOSTS_LABELS = ("title", "host", "project", "branch")


def session_page(
    visit: Visit, template: str, /, relatives: Relatives | None = None, **values: Any
) -> HTMLResponse:
    session = visit.session
    relatives = relatives or Relatives(visit.store, session)
    family = {session.name, *(info.name for info in relatives.descendants)}
    unsettled = [call for call in visit.waiting if call.session in family]
    labels = dict.fromkeys(_HOSTS_LABELS, "") | session.labels
    return visit.page(
        template, session=session, labels=labels, relatives=relatives, unsettled=unsettled, **values
    )
