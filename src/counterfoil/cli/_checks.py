"""The report of a check, which `check` and `copy` both end with."""

from dataclasses import asdict
from typing import Any

from counterfoil.cli._output import counted, one_line, print_json, say


def print_check(report: Any, sentence: str, if_sound: str, *, as_json: bool) -> int:
    """`sentence` has places for `amounts` and a `verdict`. Return the exit status."""
    if as_json:
        print_json({"ok": not report.problems, **asdict(report)})
    else:
        for problem in report.problems:
            say(one_line(problem), style="red")
        amounts = (counted(getattr(report, f"{noun}s"), noun) for noun in ("session", "event", "artifact"))
        verdict = counted(len(report.problems), "problem") if report.problems else if_sound
        say(sentence.format(amounts=", ".join(amounts), verdict=verdict))
    return 1 if report.problems else 0
