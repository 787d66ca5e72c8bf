"""The fold that makes the view. It reads events alone: no clock, tokenizer or setting.

A round runs from one message of the model's to the next. Only the open round can still change.
"""

from dataclasses import dataclass

from counterfoil.context.events import Keyed, Said
from counterfoil.context.formats import FORMATS, Answer, Format, Message, Wish
from counterfoil.ledger.events import (
    Answered,
    AskRef,
    Intent,
    Notice,
    Opened,
    Outcome,
    Output,
    Referred,
    Settled,
)
from counterfoil.ledger.journal import Fold
from counterfoil.ledger.records import Record
from counterfoil.values import valid_unicode


@dataclass(slots=True)
class Ask:
    """A call that a message asked for."""

    at: AskRef
    wish: Wish
    ref: str | None = None  # the call that was started for it, or whose outcome it was given
    request: bytes | None = None
    held_for: str | None = None
    status: str | None = None
    output: Output | None = None  # None until it is answered
    is_final: bool = False  # answered as unknown or not run, so any later outcome comes as a notice
    needs_delivery: bool = False


@dataclass(slots=True)
class Aside:
    """A message or notice that follows the open round's results."""

    position: int
    message: Message
    is_notice: bool = False
    delivers: str | None = None


class Timeline(Fold):
    kinds = frozenset(
        event.kind for event in (Opened, Said, Keyed, Intent, Referred, Outcome, Settled, Answered, Notice)
    )

    def __init__(self) -> None:
        self.format: Format
        self.keys: set[bytes] = set()
        self.round: list[Ask] = []
        self.asides: list[Aside] = []
        self.latest: dict[str, list[Ask]] = {}  # by id: the asks of the latest message that used it
        self._closed: list[Message] = []
        self._model_has_spoken = False

    @property
    def done(self) -> bool:
        return self._model_has_spoken and not self.round and not self.asides

    def messages(self) -> list[Message]:
        """The view, sharing its dicts with the fold. It leaves out the answers that are still to come."""
        return [*self._closed, *self._answers(), *(aside.message for aside in self.asides)]

    def _answers(self) -> list[Message]:
        answered = [
            Answer(valid_unicode(ask.wish.id), ask.output, ask.status != "completed")
            for ask in self.round
            if ask.output
        ]
        return self.format.answers(answered) if answered else []

    def apply(self, record: Record) -> None:
        match event := record.event:
            case Opened():
                self.format = FORMATS[event.format]
            case Keyed():
                self.keys.add(event.digest)
            case Said(by_model=True):
                self._open_round(record.position, event)
            case Said():
                self.asides.append(Aside(record.position, event.shown or event.message))
            case Notice():
                self.asides.append(
                    Aside(record.position, self.format.notice(event.text), True, event.delivers)
                )
            case Intent() | Referred() if event.ask:
                self._bind(event)
            case Outcome(superseded=False) if event.status != "unknown":
                self._end(event.ref, event.status, event.output)
            case Settled(happened=True):
                self._end(event.ref, "completed", event.output)
            case Answered():
                self._answer(event)

    def _open_round(self, position: int, said: Said) -> None:
        # A notice that came while the model was replying was not in its request, so it follows the reply.
        unseen = [aside for aside in self.asides if aside.is_notice and 0 < said.saw < aside.position]
        self._closed += self._answers()
        self._closed += [aside.message for aside in self.asides if aside not in unseen]
        self._closed.append(said.shown or said.message)
        self.asides = unseen
        self.round = [Ask((position, n), wish) for n, wish in enumerate(self.format.wishes(said.message))]
        for ask in self.round:
            self.latest[ask.wish.id] = [twin for twin in self.round if twin.wish.id == ask.wish.id]
        self._model_has_spoken = True

    def _bind(self, event: Intent | Referred) -> None:
        for ask in self.latest.get(event.id or "", ()):
            if ask.at != event.ask:
                continue
            ask.request = event.request
            if isinstance(event, Referred) and event.held:
                ask.held_for = event.ref
                continue
            ask.ref, ask.held_for = event.ref, None
            ask.needs_delivery = not isinstance(event, Intent) or event.effect == "write"
            if isinstance(event, Intent) and not ask.is_final and any(ask is open for open in self.round):
                ask.status = ask.output = None  # it is being run again

    def _end(self, ref: str, status: str, output: Output) -> None:
        for ask in self.round:
            if ask.ref == ref and not ask.is_final:
                ask.status, ask.output = status, output

    def _answer(self, event: Answered) -> None:
        for ask in self.round:
            if ask.at == event.ask:
                ask.status, ask.output = event.status, event.output
                ask.is_final = event.status == "unknown" or event.output.code == "not_run"
