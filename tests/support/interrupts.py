"""The crash harness for a process that lives on: Ctrl-C, and cancellation, at each point in turn."""

import asyncio
import itertools
import sys
import threading
from collections import Counter

from counterfoil.aio import _driver
from counterfoil.db.sqlite.connection import Connection

# Python runs a signal's handler as a function is entered or resumed, and as a call into C returns.
_EVENTS = ("call", "c_return")


def _profile(on_point, depth):
    def profile(frame, event, _):
        if event in _EVENTS and frame.f_code.co_filename != __file__:
            point = [event]
            while frame and len(point) <= depth and frame.f_code.co_filename != __file__:
                point.append((frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno, frame.f_lasti))
                frame = frame.f_back
            on_point(tuple(point))

    return profile


def _under(profile, work):
    try:
        sys.setprofile(profile)
        return work()
    finally:
        sys.setprofile(None)


def points_of(work, depth=1_000, visits=2):
    """Where `work` can be interrupted: each place, told apart by `depth` frames, at its first `visits`."""
    seen, points = Counter(), []

    def note(place):
        seen[place] += 1
        if seen[place] <= visits:
            points.append((place, seen[place], depth))

    _under(_profile(note, depth), work)
    return points


def described(point):
    (event, *frames), visit, _ = point
    places = (f"{file.rpartition('/')[2]}:{line} {name}" for file, name, line, _ in frames[:6])
    return f"Ctrl-C at {event} {visit} in {' < '.join(places)}"


def interrupted(work, point):
    """Return the `KeyboardInterrupt`, whose traceback keeps every frame alive. None if there was none.

    Python itself drops one that falls in a finalizer.
    """
    place, visit, depth = point
    visits, dropped = [], []

    def strike(here):
        if here == place:
            visits.append(here)
            if len(visits) == visit:
                raise KeyboardInterrupt

    hook, sys.unraisablehook = sys.unraisablehook, lambda lost: dropped.append(lost.exc_type)
    try:
        _under(_profile(strike, depth), work)
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.unraisablehook = hook
        assert dropped in ([], [KeyboardInterrupt]), "cleaning up failed"
    assert dropped or len(visits) < visit, "the interrupt was swallowed"
    return None


class Canceller:
    """Cancels a task at one moment: either side of work in a thread or of a commit, or a `moment` of yours.

    The loop takes a few turns to pass a thread's answer on, so each moment is tried with each such delay.
    """

    def __init__(self, monkeypatch):
        self._task, self._moments_left, self._turns = None, 0, 0
        start, commit = _driver._start, Connection.commit
        monkeypatch.setattr(_driver, "_start", lambda work, *arguments: start(self._around(work), *arguments))
        monkeypatch.setattr(Connection, "commit", self._around(commit))

    def _around(self, work):
        def between_moments(*arguments):
            self.moment()
            answer = work(*arguments)
            self.moment()
            return answer

        return between_moments

    def moment(self):
        self._moments_left -= 1
        if self._moments_left != 0:
            return
        loop = self._task.get_loop()
        if self._turns or threading.current_thread() is self._thread:
            loop.call_soon_threadsafe(self._cancel_after, self._task, self._turns)
        else:  # this thread stands still until the task has been cancelled
            cancelled = threading.Event()
            loop.call_soon_threadsafe(lambda: (self._task.cancel(), loop.call_soon(cancelled.set)))
            assert cancelled.wait(60)

    def _cancel_after(self, task, turns):
        if turns:
            task.get_loop().call_soon(self._cancel_after, task, turns - 1)
        else:
            task.cancel()

    async def tasks(self, prepare):
        """`await prepare(n)` gives the nth run's coroutine. Yields n and its task, once that has ended."""
        numbers, self._thread = itertools.count(), threading.current_thread()
        for at in itertools.count(1):
            for turns in range(5):
                self._task = asyncio.create_task(await prepare(n := next(numbers)))
                self._moments_left, self._turns = at, turns
                await asyncio.wait([self._task])
                was_reached, self._moments_left = self._moments_left <= 0, 0
                if not was_reached:
                    assert at > 2, "it never left the loop"
                    return
                yield n, self._task
