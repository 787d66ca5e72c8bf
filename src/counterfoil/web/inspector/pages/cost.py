"""The size of each request and what the run cost, with and without pruning."""

import math
from typing import NamedTuple

from starlette.responses import Response

from counterfoil import CounterfoilError
from counterfoil.web.inspector.pages.view import sampled
from counterfoil.web.inspector.visits import Visit

_POINTS = 120


class _Chart(NamedTuple):
    """Two lines in a square of 100, with round numbers for the grid."""

    pruned: str
    unpruned: str
    ticks: list[float]


def cost(visit: Visit) -> Response:
    steps = visit.session.steps()
    points = [(index + 1, steps[index]) for index in sampled(len(steps), _POINTS)]
    return visit.session_page(
        "cost",
        count=len(steps),
        points=points,
        price=_price(visit.text("price")),
        sizes=_chart([(step.tokens, step.unpruned_tokens) for _, step in points]),
        costs=_chart([(step.total_cost, step.total_unpruned_cost) for _, step in points]),
    )


def _price(text: str) -> float | None:
    try:
        price = float(text) if text else None
        if price is None or 0 <= price < 1e9:
            return price
    except ValueError:
        pass
    raise CounterfoilError("invalid_input", f"A price is a number such as 2.50, not {text[:40]!a}.")


def _chart(pairs: list[tuple[float, float]]) -> _Chart:
    pairs = pairs * 2 if len(pairs) == 1 else pairs
    highest = max([5, *map(max, pairs)])
    power = 10 ** math.floor(math.log10(highest / 5))
    tick = next(power * round for round in (1, 2, 2.5, 5, 10) if 5 * power * round >= highest)
    ticks = [tick * n for n in range(math.ceil(highest / tick) + 1)]

    def line(side: int) -> str:
        spots = (
            (100 * n / (len(pairs) - 1), 100 - 100 * pair[side] / ticks[-1]) for n, pair in enumerate(pairs)
        )
        return " ".join(f"{x:.2f},{y:.2f}" for x, y in spots)

    return _Chart(line(0), line(1), ticks)
