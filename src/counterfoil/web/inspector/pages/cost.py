"""What a run cost: what its provider reported, and estimates of where that went and of pruning."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from starlette.responses import Response

from counterfoil import CounterfoilError, Session
from counterfoil.web.inspector import charts
from counterfoil.web.inspector.overview.usage import shares
from counterfoil.web.inspector.pages.frame import session_page
from counterfoil.web.inspector.pages.view import sampled
from counterfoil.web.inspector.visits import Visit

_POINTS = 120


class _Chart(NamedTuple):
    """Lines in a square of 100, with round numbers for the grid."""

    lines: dict[str, str]
    ticks: list[float]


def cost(visit: Visit) -> Response:
    steps = visit.session.steps()
    points = [(index + 1, steps[index]) for index in sampled(len(steps), _POINTS)]
    price = _price(visit.text("price"))
    rate = 1 if price is None else price / 1e6
    sizes = {
        "unpruned": [(number, step.unpruned_tokens) for number, step in points],
        "reported": [(number, step.reported_tokens) for number, step in points if step.reported_tokens],
        "sent": [(number, step.tokens) for number, step in points],
    }
    costs = {
        "unpruned": [(number, rate * step.total_unpruned_cost) for number, step in points],
        "sent": [(number, rate * step.total_cost) for number, step in points],
    }
    usage = visit.session.usage()
    return session_page(
        visit,
        "cost",
        usage=usage,
        shares=shares(usage),
        bill=_bill(visit.session),
        count=len(steps),
        points=points,
        price=price,
        sizes=_chart(sizes, len(steps), least=5),
        costs=_chart(costs, len(steps), least=5 if price is None else 0.05),
        step_labels=_labels(len(steps)),
    )


def _bill(session: Session) -> float:
    """Its own reported input in tokens of plain input, as `replay` counts it."""
    policy, rows = session.policy, session.usage(by="session").rows
    return sum(
        row.input_tokens
        + row.cache_read_tokens * policy.cache_read
        + row.cache_write_tokens * policy.cache_write
        for row in rows
        if row.key == session.name
    )


def _price(text: str) -> float | None:
    try:
        price = float(text) if text else None
        if price is None or 0 <= price < 1e9:
            return price
    except ValueError:
        pass
    raise CounterfoilError("invalid_input", f"A price is a number such as 2.50, not {text[:40]!a}.")


def _chart(series: Mapping[str, Sequence[tuple[int, float]]], steps: int, least: float) -> _Chart:
    """Each series is of step numbers and values. The unpruned one is left out if it is the same as sent."""
    highest = max([least, *(value for points in series.values() for _, value in points)])
    ticks = charts.ticks(highest)

    def line(points: Sequence[tuple[int, float]]) -> str:
        if len(points) == 1:  # a level line if it is the only step, and else a dot
            points = [*points, (2, points[0][1]) if steps == 1 else points[0]]
        spots = ((100 * (n - 1) / max(steps - 1, 1), 100 - 100 * value / ticks[-1]) for n, value in points)
        return " ".join(f"{x:.2f},{y:.2f}" for x, y in spots)

    lines = {name: line(points) for name, points in series.items() if points}
    if series["unpruned"] == series["sent"]:
        lines.pop("unpruned", None)
    return _Chart(lines, ticks)


def _labels(steps: int) -> list[int]:
    """Round step numbers that keep clear of the first and the last."""
    tick = int(charts.round_fifth(max(steps, 5)))
    return [number for number in range(tick, steps, tick) if 0.18 < (number - 1) / (steps - 1) < 0.84]
