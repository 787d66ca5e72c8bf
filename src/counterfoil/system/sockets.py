"""Waiting on one socket, with a time limit."""

import selectors

# poll needs no descriptor of its own, and takes one of any number. Windows has only select.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_LONGEST_SECONDS = 2**31 // 1000


def is_ready(descriptor: int, seconds: float | None, *, or_writable: bool = False) -> bool:
    """Wait until the socket can be read, for ever if `seconds` is None."""
    with _Selector() as selector:
        selector.register(descriptor, selectors.EVENT_READ | (selectors.EVENT_WRITE if or_writable else 0))
        return bool(selector.select(None if seconds is None else min(seconds, _LONGEST_SECONDS)))
