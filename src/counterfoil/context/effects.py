"""The calls with effects that summaries have replaced. A summary may forget them, so the view lists them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from counterfoil.artifacts.text import clip
from counterfoil.context.pieces import Ask, Round
from counterfoil.values import strict_json, valid_unicode

MOST_LISTED = 20


@dataclass(frozen=True)
class Effects:
    counts: dict[str, int] = field(default_factory=dict)  # of completed calls, by tool
    latest: dict[str, list[Ask]] = field(default_factory=dict)
    unknown: dict[str, Ask] = field(default_factory=dict)  # by call, if that is what the model was told

    def including(self, rounds: Iterable[Round]) -> "Effects":
        more = Effects(dict(self.counts), dict(self.latest), dict(self.unknown))
        for ask in (ask for round in rounds if not round.kept_from for ask in round.asks if ask.has_effect):
            if ask.status == "completed":
                more._count(ask)
            elif ask.status == "unknown" and (ref := ask.ref or ask.held_for):
                more.unknown[ref] = ask
        return more

    def _count(self, ask: Ask) -> None:
        tool = ask.wish.tool
        self.counts[tool] = self.counts.get(tool, 0) + 1
        self.latest[tool] = [ask, *self.latest.get(tool, ())][:MOST_LISTED]

    def listing(self, status_of: Callable[[str], str], most: int) -> str:
        """`status_of` says where an unknown call stands now, since it may have been settled."""
        now = {ref: status_of(ref) for ref in self.unknown}
        unknown = [f"{_call(self.unknown[ref])} [{ref}]" for ref in now if now[ref] == "unknown"]
        settled = [_call(self.unknown[ref]) for ref in reversed(now) if now[ref] == "completed"]
        # Tools take turns, the rarest first, so that a hundred commands do not hide one email.
        tools = sorted(self.counts, key=self.counts.__getitem__)
        turns = [ask for ask in chain(*zip_longest(*(self.latest[tool] for tool in tools))) if ask]
        listed = sorted(turns[: min(max(most, len(tools)), MOST_LISTED)], key=lambda ask: ask.position)
        completed = [*settled[:most], *(f"{_call(ask)} -> {_result(ask)}" for ask in listed)]
        return _section(
            "These calls completed. Do not repeat them by mistake:",
            completed,
            sum(self.counts.values()) + len(settled),
        ) + _section(
            "The outcome of these calls is unknown. Check before you repeat them:",
            unknown[-MOST_LISTED:],
            len(unknown),
        )


def _section(title: str, lines: list[str], total: int) -> str:
    if total > len(lines):
        lines = [*lines, f"and {total - len(lines):,} more, which recall can search for"]
    return "\n- ".join([f"\n\n{title}", *lines]) if lines else ""


def _call(ask: Ask) -> str:
    arguments = ask.wish.arguments
    text = arguments if isinstance(arguments, str) else strict_json(arguments)
    return f"{_line(ask.wish.tool, 64)}({_line(text, 120)})"


def _result(ask: Ask) -> str:
    return _line(ask.output.text, 60) if ask.output else ""


def _line(text: str, max_chars: int) -> str:
    return valid_unicode(" ".join(clip(text, max_chars).split()))
