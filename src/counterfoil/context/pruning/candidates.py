"""The parts of a view that could be shortened: the shorter form of each, and how long it stays useful."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from counterfoil.artifacts.catalog import JSON, TEXT
from counterfoil.context.events import Part
from counterfoil.context.fold.meter import size_of
from counterfoil.context.fold.rounds import Ask, Round, ShownMessage, part_at
from counterfoil.context.fold.timeline import Timeline
from counterfoil.formats.base import Format, Path, ToolUse
from counterfoil.values import Content, is_recall, valid_unicode

# Stores data of a content type, or takes the handle that already holds it, and returns the stub.
Keep = Callable[[str | bytes, str, str | None], str]

REPLAYED = "[Replayed: "
LONGEST_KEPT_CHARS = 200  # of one argument. Paths and short commands say what a call was.
_LARGEST_KEPT_ARGUMENTS_CHARS = 1_500
_SHORTEST_ARCHIVED_CHARS = 100

_LEAST_SAVING = 60
NO_ROOM = "no_room"  # the reason for a preview of a new result that the budget could not hold

# For how many turns a result is more use in the view than out of it. A model goes back to a file that it
# has read, to quote it in an edit. It rarely needs a command's output twice.
_FILE_TURNS, _ABOUT_A_FILE_TURNS = 7.0, 3.5
_FILE = r"\w\.[A-Za-z]\w{0,5}"
_IS_FILE, _NAMES_FILE = re.compile(rf'"[^"\s]{{0,300}}{_FILE}"'), re.compile(rf"{_FILE}\b")
_SCANNED_CHARS = 1_000


def stub(handle: str, content_type: str, size: int, remark: str = "") -> str:
    """Every later request pays for each of its characters."""
    unit = "-byte image" if content_type.startswith("image/") else " chars"
    return f"[Stored as {handle}: {size:,}{unit}; use recall.{remark}]"


def short_result(ask: Ask, format: Format, keep: Keep) -> Content:
    assert ask.output
    content, handle = ask.first_shown, ask.output.handle
    if isinstance(content, str):
        original = ask.output.value  # differs from what was shown if it was not valid Unicode
        is_original = isinstance(original, str) and valid_unicode(original) == content
        return keep(original if is_original else content, TEXT, handle)
    texts = [block for block in content if isinstance(block, dict) and isinstance(block.get("text"), str)]
    text = "\n".join(block["text"] for block in texts)
    if len(text) > _SHORTEST_ARCHIVED_CHARS:
        short = texts[0] | {"text": keep(text, TEXT, handle)}
        first = content.index(texts[0])
        content = [*content[:first], short, *(block for block in content[first:] if block not in texts)]
    return [short_image(block, format, keep) for block in content]


def short_image(block: Any, format: Format, keep: Keep) -> Any:
    if not (image := format.image_in(block)):
        return block
    try:
        data = base64.b64decode(image.base64, validate=True)
    except ValueError:  # it could not be given back as it was
        return block
    return format.text_block(keep(data, image.media_type, None))


def short_arguments(use: ToolUse, keep: Keep) -> Any:
    """In the form that they had. Long strings go, or if that is not enough, all that is large."""
    if use.freeform:
        return _without_long_strings(use.arguments["input"], keep)
    is_text = isinstance(use.arguments, str)
    arguments = json.loads(use.arguments.strip() or "{}") if is_text else use.arguments
    if _is_small(_without_long_strings(arguments, lambda *_: ""), _LARGEST_KEPT_ARGUMENTS_CHARS):
        short = _without_long_strings(arguments, keep)
    else:
        small = {name: value for name, value in arguments.items() if _is_small(value, LONGEST_KEPT_CHARS)}
        small = small if _is_small(small, _LARGEST_KEPT_ARGUMENTS_CHARS) else {}
        short = small | {"archived": keep(use.arguments if is_text else _dumps(arguments), JSON, None)}
    return _dumps(short) if is_text else short


def _without_long_strings(value: Any, keep: Keep) -> Any:
    if isinstance(value, dict):
        return {name: _without_long_strings(item, keep) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_long_strings(item, keep) for item in value]
    return keep(value, TEXT, None) if isinstance(value, str) and len(value) > LONGEST_KEPT_CHARS else value


def _is_small(value: Any, chars: int) -> bool:
    try:
        return len(_dumps(value)) <= chars
    except ValueError:  # it holds a number such as 1e400, which cannot be written back as JSON
        return False


def _dumps(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    return text if valid_unicode(text) == text else json.dumps(value)


@dataclass(slots=True, eq=False)
class Candidate:
    round: int
    piece: Ask | ShownMessage
    part: Part
    path: Path
    source: Any  # the result's ask or text, the call's ToolUse or the image's block
    useful_turns: float
    size: int = 0
    saving: int = 0

    def shortened(self, format: Format, keep: Keep) -> Any:
        if isinstance(self.source, str):
            return keep(self.source, TEXT, None)
        if self.part == "result":
            return short_result(self.source, format, keep)
        if self.part == "image":
            return short_image(self.source, format, keep)
        return short_arguments(self.source, keep)

    @property
    def shown(self) -> Any:
        return part_at(self.piece.shown, self.path)

    @property
    def tool(self) -> str | None:
        if isinstance(self.source, Ask):
            return self.source.use.tool
        return self.source.tool if isinstance(self.source, ToolUse) else None


class Cut(NamedTuple):
    """A decision to shorten something. `remark` goes in its stub."""

    candidate: Candidate
    reason: str
    remark: str = ""
    preview_chars: int = 0  # how long its stub may be, if the model has not seen it


def candidates(timeline: Timeline, since: int, *, arguments: bool) -> list[Candidate]:
    """Oldest first, from the round `since` on. They are all in closed rounds, which the model has seen."""
    found: list[Candidate] = []
    prunable = timeline.prunable[arguments]
    prunable -= {number for number in prunable if number < timeline.first}
    for number in sorted(number for number in prunable if since <= number < timeline.open.number):
        round = timeline.rounds[number]
        if arguments not in round.candidates:
            round.candidates[arguments] = _measured(
                _parts(round, timeline.format, arguments), timeline.format
            )
        found += round.candidates[arguments]
        if not round.candidates[arguments]:
            prunable.remove(number)
    return found


def too_large_to_show(timeline: Timeline, inline_chars: int) -> list[Cut]:
    """Outputs of the provider's tools come as messages, so they are stored just before their first send."""
    found = () if timeline.open.kept_from else _outputs_of_providers_tools(timeline.open, timeline.format)
    return [Cut(each, "large") for each in found if len(each.source) > inline_chars]


def owed_to_code(timeline: Timeline) -> list[Cut]:
    """A program gets its data whole and bare, where a model would get a stub or a note of a replay."""
    open = timeline.open
    return [
        Cut(Candidate(open.number, ask, "result", [], ask, 0), "for_code")
        for ask in (() if open.kept_from else open.asks)
        if ask.called.from_code and ask.output and not ask.changes and not ask.output.code
        if ask.output.handle or ask.output.text.startswith(REPLAYED)
    ]


def unseen_results(timeline: Timeline) -> list[Candidate]:
    """The results of the last reply, but for recalled pages, which could not be read behind another stub."""
    open, format = timeline.open, timeline.format
    if open.kept_from:
        return []
    asks = [ask for ask in open.asks if _may_be_shortened(ask) and not is_recall(ask.use.tool)]
    found = [Candidate(open.number, ask, "result", [], ask, 0) for ask in asks]
    return _measured(chain(found, _outputs_of_providers_tools(open, format)), format)


def _may_be_shortened(ask: Ask) -> bool:
    """Counterfoil's own answers stay: they say what did not happen, or may have. So does a program's data."""
    is_whole_or_preview = not ask.changes or ask.changes[-1].transition.reason == NO_ROOM
    is_tools = ask.output is not None and not ask.output.code and ask.status != "unknown"
    return is_tools and is_whole_or_preview and not ask.called.from_code


def _measured(parts: Iterator[Candidate], format: Format) -> list[Candidate]:
    def keep_nothing(data: str | bytes, content_type: str, handle: str | None) -> str:
        return stub("cf_0000000000000", content_type, len(data))

    found = list(parts)
    for each in found:
        each.size = size_of(each.shown, format)
        each.saving = each.size - size_of(each.shortened(format, keep_nothing), format)
    return [each for each in found if each.saving >= _LEAST_SAVING]


def _parts(round: Round, format: Format, arguments: bool) -> Iterator[Candidate]:
    if not round.kept_from:
        for line in round.sendable(format) if arguments else ():
            for use in format.tool_uses(line.shown):
                is_long = use.arguments and size_of(use.arguments, format) > LONGEST_KEPT_CHARS
                if is_long and not format.route(line.shown, use).from_code:  # a program is replayed from them
                    yield Candidate(round.number, line, "arguments", use.path, use, 0)
        for ask in round.asks:
            if _may_be_shortened(ask):
                yield Candidate(round.number, ask, "result", [], ask, _useful_turns(ask.use))
        yield from _outputs_of_providers_tools(round, format)
    for line in round.asides:
        # A transition finds its target by position, so not one that was carried into a later round.
        is_shown = line.position >= max(round.kept_from, round.start) and not (
            round.waits or round.is_replaced
        )
        for path in format.images(line.shown) if is_shown and not line.is_left_out else ():
            yield Candidate(round.number, line, "image", path, part_at(line.shown, path), _FILE_TURNS)


def _outputs_of_providers_tools(round: Round, format: Format) -> Iterator[Candidate]:
    for line in round.said + round.asides:
        for path in format.output_texts(line.shown) if line.position >= round.start else ():
            if not any(change.transition.path == path for change in line.changes):
                text = part_at(line.shown, path)
                yield Candidate(round.number, line, "result", path, text, _ABOUT_A_FILE_TURNS)


def _useful_turns(use: ToolUse) -> float:
    if isinstance(use.arguments, dict):
        text = " ".join(f'"{v[:_SCANNED_CHARS]}"' for v in use.arguments.values() if isinstance(v, str))
    else:
        text = str(use.arguments)
        text = text if len(text) <= 2 * _SCANNED_CHARS else text[:_SCANNED_CHARS] + text[-_SCANNED_CHARS:]
    if is_recall(use.tool) or _IS_FILE.search(text):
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
                remark = f" Superseded: the later call {later[1].use.id[:64]} {how}."
                superseded[results[ask]] = Successor(later[0], remark)
            for likeness in (text, ask.request if ask.status == "completed" else None):
                if likeness:
                    latest.setdefault(likeness, (round.number, ask))
    return superseded
