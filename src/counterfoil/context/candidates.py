"""The parts of a view that could be shortened, what each would save, and how long each stays useful."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from counterfoil.artifacts.catalog import TEXT
from counterfoil.context import shortening
from counterfoil.context.events import Part
from counterfoil.context.formats.base import Format, Path, Wish
from counterfoil.context.pieces import Ask, Line, Round, part_at
from counterfoil.context.sizes import size_of
from counterfoil.context.timeline import Timeline
from counterfoil.ledger.outputs import is_recall

_LEAST_SAVING = 60

# For how many turns a result is more use in the view than out of it. A model goes back to a file that it
# has read, to quote it in an edit. It rarely needs a command's output twice.
_FILE_TURNS, _ABOUT_A_FILE_TURNS = 7.0, 3.5
_FILE = r"\w\.[A-Za-z]\w{0,5}"
_IS_FILE, _NAMES_FILE = re.compile(rf'"[^"\s]{{0,300}}{_FILE}"'), re.compile(rf"{_FILE}\b")
_SCANNED_CHARS = 1_000


@dataclass(slots=True, eq=False)
class Candidate:
    round: int
    piece: Ask | Line
    part: Part
    path: Path
    source: Any  # the result's ask or text, the call's wish or the image's block
    useful_turns: float
    size: int = 0
    saving: int = 0

    def shortened(self, format: Format, keep: shortening.Keep) -> Any:
        if isinstance(self.source, str):
            return keep(self.source, TEXT, None)
        if self.part == "result":
            return shortening.short_result(self.source, format, keep)
        if self.part == "image":
            return shortening.short_image(self.source, format, keep)
        return shortening.short_arguments(self.source, keep)

    @property
    def shown(self) -> Any:
        return part_at(self.piece.shown, self.path)

    @property
    def tool(self) -> str | None:
        if isinstance(self.source, Ask):
            return self.source.wish.tool
        return self.source.tool if isinstance(self.source, Wish) else None


class Cut(NamedTuple):
    """A decision to shorten something. `remark` goes in its stub."""

    candidate: Candidate
    reason: str
    remark: str = ""


def candidates(timeline: Timeline, since: int, *, arguments: bool) -> list[Candidate]:
    """Oldest first, from the round `since` on. They are all in closed rounds, which the model has seen."""
    found: list[Candidate] = []
    for round in timeline.rounds[max(since, timeline.first) : -1]:
        if arguments not in round.candidates:
            round.candidates[arguments] = _measured(
                _parts(round, timeline.format, arguments), timeline.format
            )
        found += round.candidates[arguments]
    return found


def too_large_to_show(timeline: Timeline, inline_chars: int) -> list[Cut]:
    """Outputs of the provider's tools come as messages, so they are stored just before their first send."""
    found = () if timeline.open.kept_from else _outputs_of_providers_tools(timeline.open, timeline.format)
    return [Cut(each, "large") for each in found if len(each.source) > inline_chars]


def _measured(parts: Iterator[Candidate], format: Format) -> list[Candidate]:
    def keep_nothing(data: str | bytes, content_type: str, handle: str | None) -> str:
        return shortening.stub("cf_0000000000000", content_type, len(data))

    found = list(parts)
    for each in found:
        each.size = size_of(each.shown, format)
        each.saving = each.size - size_of(each.shortened(format, keep_nothing), format)
    return [each for each in found if each.saving >= _LEAST_SAVING]


def _parts(round: Round, format: Format, arguments: bool) -> Iterator[Candidate]:
    if not round.kept_from:
        for line in round.said if arguments else ():
            for wish in format.wishes(line.shown):
                if wish.arguments and size_of(wish.arguments, format) > shortening.LONGEST_KEPT_CHARS:
                    yield Candidate(round.number, line, "arguments", wish.path, wish, 0)
        for ask in round.asks:
            # Counterfoil's own answers stay: they say what did not happen, or may have.
            if ask.output and not ask.changes and not ask.output.code and ask.status != "unknown":
                yield Candidate(round.number, ask, "result", [], ask, _useful_turns(ask.wish))
        yield from _outputs_of_providers_tools(round, format)
    for line in round.asides:
        content = line.shown.get("content")
        for index, block in enumerate(content if isinstance(content, list) else ()):
            if line.position >= round.kept_from and format.image_in(block):
                yield Candidate(round.number, line, "image", ["content", index], block, _FILE_TURNS)


def _outputs_of_providers_tools(round: Round, format: Format) -> Iterator[Candidate]:
    for line in round.said + round.asides:
        for path in format.output_texts(line.shown):
            if not any(change.transition.path == path for change in line.changes):
                text = part_at(line.shown, path)
                yield Candidate(round.number, line, "result", path, text, _ABOUT_A_FILE_TURNS)


def _useful_turns(wish: Wish) -> float:
    if isinstance(wish.arguments, dict):
        text = " ".join(f'"{v[:_SCANNED_CHARS]}"' for v in wish.arguments.values() if isinstance(v, str))
    else:
        text = str(wish.arguments)
        text = text if len(text) <= 2 * _SCANNED_CHARS else text[:_SCANNED_CHARS] + text[-_SCANNED_CHARS:]
    if is_recall(wish.tool) or _IS_FILE.search(text):
        return _FILE_TURNS
    return _ABOUT_A_FILE_TURNS if _NAMES_FILE.search(text) else 0


class Successor(NamedTuple):
    round: int
    remark: str


def successors(timeline: Timeline, found: list[Candidate]) -> dict[Candidate, Successor]:
    """For each result that is superseded, the latest call that repeated its call or its text."""
    results = {each.piece: each for each in found if isinstance(each.piece, Ask)}
    if not results:
        return {}
    latest: dict[object, tuple[int, Ask]] = {}
    superseded = {}
    for round in reversed(timeline.rounds[found[0].round :]):
        for ask in reversed(round.asks):
            if ask.output is None or ask.output.code or ask.status == "unknown":
                continue
            text = ask.output.text if ask.output.blocks is None else None
            if ask in results and (later := latest.get(text) or latest.get(ask.request)):
                how = "gave the same result" if text in latest else "repeated it"
                remark = f" Superseded: the later call {later[1].wish.id[:64]} {how}."
                superseded[results[ask]] = Successor(later[0], remark)
            for likeness in (text, ask.request if ask.status == "completed" else None):
                if likeness:
                    latest.setdefault(likeness, (round.number, ask))
    return superseded
