"""For models that refuse a request unless the user and the model speak strictly in turn."""

from collections.abc import Iterable, Iterator

from counterfoil.formats.base import Format, Message
from counterfoil.formats.describe import speaker

MODELS_FILLER: Message = {"role": "assistant", "content": "[Waiting for the next message.]"}
USERS_FILLER: Message = {"role": "user", "content": "[Go on.]"}


def alternating(view: list[Message], format: Format) -> list[Message]:
    """It only adds messages, so one request is still the start of the next."""
    return [each for pair in zip(fillers(view, format), view, strict=True) for each in pair if each]


def fillers(view: Iterable[Message], format: Format) -> Iterator[Message | None]:
    """What must come before each message, if anything. Results are the user's side of a round of calls."""
    last = None
    for message in view:
        now = speaker(message)
        if now == "user" and last in ("user", "tool"):
            yield MODELS_FILLER
        else:
            yield USERS_FILLER if now == last == "assistant" and not format.joins_replies else None
        last = last if now in ("system", "developer") else now
