"""The choice of a project, which the home page, a search and usage share."""

from collections import Counter

from counterfoil.web.inspector.rendering import project_name
from counterfoil.web.inspector.visits import Visit

_MOST = 500


def chosen(visit: Visit) -> dict[str, str]:
    """As labels."""
    return {"project": project} if (project := visit.text("project")) else {}


def choices(visit: Visit) -> list[tuple[str, str]]:
    """Each project's path and name. Two of one name go by their paths."""
    paths = {*visit.store.label_values("project", limit=_MOST), *chosen(visit).values()} - {""}
    uses = Counter(map(project_name, paths))
    names = [(path, path if uses[project_name(path)] > 1 else project_name(path)) for path in paths]
    return sorted(names, key=lambda choice: (project_name(choice[0]).casefold(), choice[0]))
