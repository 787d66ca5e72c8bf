"""Lengths of time, as people type them."""

import re
from argparse import ArgumentTypeError
from datetime import timedelta

_SPAN = re.compile(r"([0-9]{1,8}(?:\.[0-9]+)?) ?([smhdw]?)", re.IGNORECASE)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def span(text: str) -> timedelta:
    """An argument type: a number of seconds, or one with a unit, such as 90m, 12h, 30d or 2w."""
    if not (found := _SPAN.fullmatch(text.strip())):
        raise ArgumentTypeError(f"{text!r} is not a length of time, such as 45s, 90m, 12h, 30d or 2w")
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2].lower()])
