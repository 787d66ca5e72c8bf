"""The size of each request and what the run cost, with and without pruning."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from starlette.responses import Response

from counterfoil import CounterfoilError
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
    return visit.session_page(
        "cost",
        count=len(steps),
        points=points,
        price=price,
        sizes=_chart(sizes, len(steps), least=5),
        costs=_chart(costs, len(steps), least=5 if price is None else 0.05),
        labels=_labels(len(steps)),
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
    tick = _round_fifth(highest)
    ticks = [tick * n for n in range(math.ceil(highest / tick) + 1)]

    def line(points: Sequence[tuple[int, float]]) -> str:
        points = [*points, (2, points[0][1])] if steps == 1 else points
        spots = ((100 * (n - 1) / max(steps - 1, 1), 100 - 100 * value / ticks[-1]) for n, value in points)
        return " ".join(f"{x:.2f},{y:.2f}" for x, y in spots)

    lines = {name: line(points) for name, points in series.items() if points}
    if series["unpruned"] == series["sent"]:
        lines.pop("unpruned", None)
    return _Chart(lines, ticks)


def _labels(steps: int) -> list[int]:
    """Round step numbers that keep clear of the first and the last."""
    tick = int(_round_fifth(max(steps, 5)))
    return [number for number in range(tick, steps, tick) if 0.18 < (number - 1) / (steps - 1) < 0.84]


def _round_fifth(whole: float) -> float:
    """The least round number of which five cover the whole."""
    power: float = 10 ** math.floor(math.log10(whole / 5))
    return next(power * round for round in (1, 2, 5, 10) if 5 * power * round >= whole)
