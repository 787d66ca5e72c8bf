"""Ranked search of sessions: for the owner across them all, and for an agent within its own."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from counterfoil.artifacts.bodies.read import clip, weight
from counterfoil.artifacts.recall.tool import Page, parse_request
from counterfoil.context.withheld import withheld_in
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.labels import Labels
from counterfoil.ledger.sessions import Ledger
from counterfoil.search.find import Finder, Scope, SearchHit
from counterfoil.search.index import Indexer, catch_up, unindexed
from counterfoil.search.words import Query
from counterfoil.system.interrupts import contextmanager
from counterfoil.system.projects import project_of
from counterfoil.upkeep.children import family
from counterfoil.values import valid_unicode

__all__ = ["Indexer", "SearchHit", "catch_up", "or_related", "related", "search"]

Path = str | os.PathLike[str]

_RELATED = 8
_RELATED_HEADING = "[Search of this session: no exact match. These have the same words, best first.]"


def search(
    ledger: Ledger,
    text: str,
    *,
    session: Journal | None,
    project: Path | None,
    having: Labels,
    since_ms: int,
    tool: str | None,
    file: Path | None,
    limit: int | None,
) -> list[SearchHit]:
    are_paths = all(isinstance(path, str | os.PathLike | None) for path in (project, file))
    if (
        not (isinstance(text, str) and isinstance(tool, str | None) and are_paths)
        or "\0" in f"{project}{file}"
    ):
        raise CounterfoilError(
            "invalid_input", "A search takes text. `tool` is a name, and `project` and `file` are paths."
        )
    if project is not None:
        having = {**having, "project": project_of(os.path.expanduser(project))}  # noqa: PTH111
    scope = Scope(_sessions(ledger, session, having), since_ms, tool)
    with _finder(ledger, [] if catch_up(ledger, scope.sessions) else scope.sessions) as finder:
        if file is not None and not text.strip():
            return [hit for _, hit in islice(finder.by_file(os.fspath(file), scope), limit)]
        if file is not None:
            touched = finder.by_file(os.fspath(file), Scope(scope.sessions))
            scope = scope._replace(sessions=list({id for id, _ in touched}))
        return list(islice(finder.by_words(Query.of(text), scope, limit), limit))


def _sessions(ledger: Ledger, session: Journal | None, having: Labels) -> list[int] | None:
    with ledger.db.read() as tx:
        labelled = [row.id for row in ledger.newest(tx, having)] if having else None
        if session is None:
            return labelled
        members = [each.id for each in family(ledger, tx, session, past_damage=True)]
    return [id for id in members if labelled is None or id in labelled]


@contextmanager
def _finder(ledger: Ledger, behind: Sequence[int] | None, deadline: float = float("inf")) -> Iterator[Finder]:
    scratch = unindexed(ledger, behind, deadline)
    try:
        yield Finder(ledger, scratch)
    finally:
        if scratch:
            scratch.close()


def related(
    ledger: Ledger, sessions: Sequence[int], options: Mapping[str, Any], began: float
) -> list[tuple[SearchHit, str]]:
    """The texts that have all the words of a search by `recall`, best first, and each as a model reads it.

    It is part of a call, so it writes nothing, and has what is left of the time since `began`.
    """
    text, deadline = options.get("search"), began + ledger.limits.recall_seconds
    request = parse_request(options)
    if not isinstance(text, str) or options.get("regex") or time.monotonic() > deadline:
        return []
    most = min(request.limit or _RELATED, _RELATED)
    with _finder(ledger, sessions, deadline) as finder:
        hits = finder.by_words(Query.of(text)._replace(parts=[]), Scope(sessions), most)
        shown = (hit for hit in hits if withheld_in(hit.session).isdisjoint((hit.position, hit.handle)))
        return [(hit, _section(hit)) for hit in islice(shown, most)]


def _section(hit: SearchHit) -> str:
    of_tool = f" of {clip(valid_unicode(hit.tool), 64)}" if hit.tool else ""
    where = f"stored as {hit.handle}" if hit.handle else f"handle @{hit.position}"
    return f"--- position {hit.position}: a {hit.kind}{of_tool}, {where} ---\n{hit.snippet}"


def or_related(
    ledger: Ledger, journal: Journal, options: Mapping[str, Any], exact: Page, began: float
) -> Page:
    """In place of a search of the whole session that found nothing."""
    page = _RELATED_HEADING
    for _, section in related(ledger, [journal.id], options, began):
        longer = f"{page}\n{section}"
        page = longer if weight(longer) <= ledger.limits.recall_chars else page
    return exact if page == _RELATED_HEADING else Page(page)
