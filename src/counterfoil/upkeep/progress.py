"""Telling a caller how far long work has come."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # given what is done and the total, in a unit of the work's own

EVENT_BYTES = 16 * 1024  # so many bytes of an artifact take about as long to handle as one event


class Gauge:
    """`measure` gives the total. It is asked at the first step, and only if somebody is watching."""

    def __init__(self, progress: Progress | None, measure: Callable[[], int]) -> None:
        self._progress, self._measure = progress, measure
        self._done = self._total = 0

    def advance(self, amount: int) -> None:
        if self._progress:
            self._total = self._total or max(self._measure(), 1)
            self._done = min(self._done + amount, self._total)  # writers may have added more
            self._progress(self._done, self._total)

    def finish(self) -> None:
        self.advance(2**63)


def stage(progress: Progress | None, start_percent: int, end_percent: int) -> Progress | None:
    """For one of several stages, which have no unit in common."""
    if progress is None:
        return None
    share = end_percent - start_percent
    return lambda done, total: progress(start_percent * 10 + share * 10 * done // total, 1000)
