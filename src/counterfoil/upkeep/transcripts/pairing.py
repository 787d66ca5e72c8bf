"""Sorting a log's messages into turns, so that every result follows its call."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from counterfoil.context.formats.base import Format, Given, Spoken
from counterfoil.errors import CounterfoilError
from counterfoil.upkeep.transcripts.log import Item
from counterfoil.upkeep.transcripts.omissions import Omissions


@dataclass(eq=False)
class Turn:
    """A reply of the model's, and all up to its next. The first turn has no reply."""

    reply: list[Item] = field(default_factory=list)
    after: list[Item] = field(default_factory=list)
    owed: Counter[str] = field(default_factory=Counter)  # the ids of calls that have no result

    @property
    def items(self) -> list[Item]:
        return self.reply + self.after


def in_turns(items: Sequence[Item], format: Format, max_depth: int, omissions: Omissions) -> list[Turn]:
    turns = [Turn()]
    asked_in: dict[str, Turn] = {}
    for item in items:
        try:
            parts = format.parts(item.message, max_depth)
            replies = [part for part in parts if isinstance(part, Spoken) and part.by_model]
            wishes = [wish for part in replies for wish in format.wishes(part.message)]
        except CounterfoilError as error:
            omissions.note(item.line, reason_for(error))
            continue
        if not replies:
            _place(item, [part for part in parts if isinstance(part, Given)], turns[-1], asked_in, omissions)
            continue
        if replies[0].continues is False or turns[-1].after or not turns[-1].reply:
            turns.append(Turn())
        turns[-1].reply.append(item)
        for wish in wishes:
            turns[-1].owed[wish.id] += 1
            asked_in[wish.id] = turns[-1]
    for turn in turns:
        _drop_lone_halves(turn, format, omissions)
    return turns


def _drop_lone_halves(turn: Turn, format: Format, omissions: Omissions) -> None:
    """Items of the Responses API's own tools are not calls to a session, but they too must come in pairs."""
    present = {format.half(item.message) for item in turn.items}
    for items in (turn.reply, turn.after):
        lone = [item for item in items if (half := format.half(item.message)) and half.other not in present]
        for item in lone:
            omissions.note(item.line, "half of a call to one of the provider's own tools")
            items.remove(item)


def _place(
    item: Item, results: list[Given], now: Turn, asked_in: dict[str, Turn], omissions: Omissions
) -> None:
    homes = [_home_of(result.id, item.line, asked_in, omissions) for result in results]
    if all(home is now for home in homes):
        now.after.append(item)
    elif item.message.get("role") != "user":  # the message is one result
        if homes[0]:
            homes[0].after.append(item)
    else:
        blocks: dict[Turn | None, list[object]] = {}
        homes.reverse()
        for block in item.message["content"]:
            blocks.setdefault(homes.pop() if block.get("type") == "tool_result" else now, []).append(block)
        for home, content in blocks.items():
            if home:
                home.after.append(item._replace(message=item.message | {"content": content}))


def _home_of(id: str, line: int, asked_in: dict[str, Turn], omissions: Omissions) -> Turn | None:
    turn = asked_in.get(id)
    if turn is None or not turn.owed[id]:
        omissions.note(line, "a second result for one call" if turn else "a result that no call asked for")
        return None
    turn.owed[id] -= 1
    return turn


def reason_for(error: CounterfoilError) -> str:
    problem = error.message.removeprefix("A message cannot be added: ").split(". ")[0].rstrip(".")
    return f"an unsound message: {problem[:1].lower()}{problem[1:]}"
