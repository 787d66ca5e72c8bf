"""Providers' message formats."""

from counterfoil.context.formats.anthropic import Anthropic
from counterfoil.context.formats.base import Format
from counterfoil.context.formats.chat import OpenAIChat
from counterfoil.context.formats.responses import OpenAIResponses
from counterfoil.errors import CounterfoilError

FORMATS: dict[str, Format] = {
    "openai-chat": OpenAIChat(),
    "openai-responses": OpenAIResponses(),
    "anthropic": Anthropic(),
}


def format_named(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise CounterfoilError("bad_format", f"The formats are {', '.join(FORMATS)}; {name!r} is not one.")
    return FORMATS[name]
