"""What charts have in common."""

import math


def round_fifth(whole: float) -> float:
    """The least round number of which five cover the whole."""
    power: float = 10 ** math.floor(math.log10(whole / 5))
    return next(power * round for round in (1, 2, 5, 10) if 5 * power * round >= whole)


def ticks(highest: float) -> list[float]:
    """Round numbers for a grid, from 0 to `highest` or just past it."""
    step = round_fifth(highest)
    return [step * number for number in range(math.ceil(highest / step) + 1)]
