"""All that knows the shape of a provider's messages."""

from collections import Counter
from collections.abc import Iterable

from counterfoil.errors import CounterfoilError
from counterfoil.formats.anthropic import Anthropic
from counterfoil.formats.base import Format, Message, blocks_of
from counterfoil.formats.chat import OpenAIChat
from counterfoil.formats.responses import OpenAIResponses

FORMATS: dict[str, Format] = {
    "openai-chat": OpenAIChat(),
    "openai-responses": OpenAIResponses(),
    "anthropic": Anthropic(),
}


def format_named(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise CounterfoilError("bad_format", f"The formats are {', '.join(FORMATS)}; {name!r} is not one.")
    return FORMATS[name]


def detect(messages: Iterable[Message]) -> str:
    """The format that most of the messages' fields and blocks point to. Plain text points to none."""
    names, votes = ("openai-chat", "anthropic", "openai-responses"), Counter[str]()  # a tie goes to the first
    for message in messages:
        votes.update([name for name in names if FORMATS[name].recognises(message)][:1])
        kinds = [block.get("type") for block in blocks_of(message) if isinstance(block, dict)]
        votes.update(name for kind in kinds for name in names if kind in FORMATS[name].block_types)
    return max(names, key=votes.__getitem__)
