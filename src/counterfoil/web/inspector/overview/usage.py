"""Dollars by day, model and project, as providers reported the tokens, and estimates of where they went."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

from starlette.responses import Response

from counterfoil import CounterfoilError, UsageReport
from counterfoil.display.words import CACHE_MISSES
from counterfoil.web.inspector.charts import ticks
from counterfoil.web.inspector.overview import projects
from counterfoil.web.inspector.overview.summaries import named
from counterfoil.web.inspector.visits import Visit

PERIODS = {"7": "7 days", "30": "30 days", "90": "90 days", "all": "All time"}

_USUAL_PERIOD = "30"
_COLOURS, _ROWS, _TOOLS = 5, 8, 6
_MOST_BARS, _FEWEST_BARS = 120, 7


class _Bar(NamedTuple):
    """`parts` are dollars by colour: one for each of the dearest models, and the last for all others."""

    first: date
    last: date
    parts: list[float]


class _Share(NamedTuple):
    name: str
    dollars: float
    tokens: int | None


def usage(visit: Visit) -> Response:
    if (period := visit.text("days") or _USUAL_PERIOD) not in PERIODS:
        raise CounterfoilError("invalid_input", f"`days` is one of {', '.join(PERIODS)}.")
    days = _report(visit, "day", period)
    if not days.rows and not visit.text("days"):  # logs that were brought in may all be older
        days = _report(visit, "day", period := "all")
    models, places, sessions = (_report(visit, by, period).rows for by in ("model", "project", "session"))
    coloured = [row.key for row in models[:_COLOURS] if row.dollars]
    bars = _bars(days.rows, coloured, _first_day(period))
    dearest = [
        *(row.key or "" for row in sessions[:_ROWS]),
        *(r.session for r in days.estimates.largest_results),
    ]
    return visit.page(
        "usage",
        period=period,
        periods=PERIODS,
        projects=projects.choices(visit),
        report=days,
        bars=bars,
        ticks=ticks(max([0.05, *(sum(bar.parts) for bar in bars)])),
        coloured=coloured,
        by_model=models,
        by_project=places,
        by_session=sessions,
        shares=shares(days),
        sessions=named(visit.store, dearest),
        most=_ROWS,
    )


def _first_day(period: str) -> date | None:
    return None if period == "all" else date.today() - timedelta(days=int(period) - 1)


def _report(visit: Visit, by: str, period: str) -> UsageReport:
    since = datetime.combine(first, time()).astimezone() if (first := _first_day(period)) else None
    return visit.store.usage(by=by, labels=projects.chosen(visit), since=since)


def _bars(rows: Sequence[Any], coloured: Sequence[str | None], first: date | None) -> list[_Bar]:
    """One for each day, the idle ones too. Where the days are too many, each stands for whole weeks."""
    if not (days := {date.fromisoformat(row.key): row.models for row in rows}):
        return []
    last = max(*days, date.today()) if first else max(days)
    first = first or min(*days, last - timedelta(days=_FEWEST_BARS - 1))
    count = (last - first).days + 1
    span = 1 if count <= _MOST_BARS else 7 * -(-count // (7 * _MOST_BARS))
    sums: Mapping[int, Counter[int]] = defaultdict(Counter)
    for day, models in days.items():
        for model, dollars in models.items():
            sums[(day - first).days // span][coloured.index(model) if model in coloured else _COLOURS] += (
                dollars
            )
    return [
        _Bar(
            first + timedelta(days=start),
            first + timedelta(days=min(start + span, count) - 1),
            [sums[start // span][colour] for colour in range(_COLOURS + 1)],
        )
        for start in range(0, count, span)
    ]


def shares(report: UsageReport) -> list[_Share]:
    """Dearest first, and then what is left, so that they add up to the whole."""
    estimates, results = report.estimates, list(report.estimates.results.items())
    parts = [
        ("The fixed start: instructions, tools and first prompt", [estimates.fixed_start]),
        *(
            (f"Cache misses {CACHE_MISSES[cause]}", [share])
            for cause, share in estimates.cache_misses.items()
        ),
        *((f"Results of {tool}", [share]) for tool, share in results[:_TOOLS]),
        ("Results of other tools", [share for _, share in results[_TOOLS:]]),
    ]
    found = [_Share(name, sum(s.dollars for s in of), sum(s.tokens for s in of)) for name, of in parts]
    found = sorted((share for share in found if share.dollars > 0), key=lambda share: -share.dollars)
    rest = (report.total.dollars or 0) - sum(share.dollars for share in found)
    if rest > 0:
        found.append(_Share("The rest: output, and rereading prompts and replies", rest, None))
    return found
