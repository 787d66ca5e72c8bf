"""A session as its provider saw it: each request, what was reported of it, and what had changed before it."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from counterfoil.context.events import Billed, Said, Transition
from counterfoil.formats.base import Format
from counterfoil.formats.usage import last_pass, read_usage, written_to_cache
from counterfoil.ledger.events import Answered, AskRef, Intent, Opened, Outcome, Output
from counterfoil.ledger.records import Record

KINDS = tuple(event.kind for event in (Opened, Said, Billed, Transition, Intent, Outcome, Answered))

_BILLED_APART = ("compaction", "advisor_message")  # passes that Anthropic leaves out of a reply's own counts


class Tokens(NamedTuple):
    """`plain`, `read` and `written` add up to the input."""

    plain: int
    read: int
    written: int
    output: int
    written_for_an_hour: int
    web_searches: int

    @property
    def input(self) -> int:
        return self.plain + self.read + self.written


class Result(NamedTuple):
    tool: str
    position: int
    chars: int


@dataclass(kw_only=True, slots=True)
class Request:
    identity: Hashable  # equal in every copy of it
    at_ms: int
    model: str | None
    tokens: Tokens
    variant: tuple[tuple[str, str], ...] = ()  # of the service, where that has a price of its own
    is_single: bool = True  # it read the conversation once, so its input is the conversation's size
    size: int = 0  # of the conversation that it left in the cache, or 0 if that is not known
    results: list[Result] = field(default_factory=list)  # those that it was the first to hold
    replaced: list[int] = field(default_factory=list)  # the positions of what was pruned just before it
    is_after_compaction: bool = False


def tokens_in(usage: dict[str, Any]) -> Tokens:
    total, cached = read_usage(usage) or (0, 0)
    read, written = cached or 0, written_to_cache(usage)
    return Tokens(
        plain=max(total - read - written, 0),
        read=read,
        written=written,
        output=_count(usage, "completion_tokens") or _count(usage, "output_tokens"),
        written_for_an_hour=min(_count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"), written),
        web_searches=_count(usage.get("server_tool_use"), "web_search_requests"),
    )


def _count(fields: Any, name: str) -> int:
    count = fields.get(name) if isinstance(fields, dict) else None
    return count if type(count) is int and 0 <= count < 2**40 else 0


def requests_in(records: Iterable[Record], format: Format) -> list[Request]:
    reader = _Reader(format)
    for record in records:
        reader.apply(record)
    return [request for reply in reader.replies for request in reply]


@dataclass
class _Changes:
    results: dict[AskRef, Result] = field(default_factory=dict)
    replaced: list[int] = field(default_factory=list)
    has_compacted: bool = False


class _Reader:
    def __init__(self, format: Format) -> None:
        self._format, self._opened_ms = format, 0
        self.replies: list[list[Request]] = []  # each one's own request, and those billed apart from it
        self._is_open, self._id = False, ""  # of the last of them: whether more of it may come
        self._tools: dict[AskRef, str] = {}
        self._asks: dict[str, AskRef] = {}
        self._next_ask = (0, 0)
        self._sent, self._unsent = _Changes(), _Changes()

    def apply(self, record: Record) -> None:
        match event := record.event:
            case Opened():
                self._opened_ms = record.at_ms
            case Said(by_model=True):
                self._reply(record.position, event)
                self._report(record, event, continues=self._is_open and (event.reply or "") in ("", self._id))
            case Said() | Billed():
                self._report(record, event, continues=self._is_open and event.reply == self._id)
            case Intent(ask=tuple(ask)):
                self._asks[event.ref] = ask
            case Outcome(late=False) if event.ref in self._asks:
                self._result(self._asks[event.ref], record.position, event.output)
            case Answered():
                self._result(event.ask, record.position, event.output)
            case Transition(part="history"):
                self._unsent = _Changes(has_compacted=True)
            case Transition():
                self._unsent.replaced.append(event.target)

    def _reply(self, position: int, said: Said) -> None:
        if not said.continues:  # a log may give its usage only after the results of its own calls
            self._is_open = False
            self._sent.results |= self._unsent.results
            self._sent.replaced += self._unsent.replaced
            self._sent.has_compacted |= self._unsent.has_compacted
            self._unsent = _Changes()
        position, index = self._next_ask if said.joined else (position, 0)
        for use in self._format.tool_uses(said.message):
            self._tools[position, index] = use.tool
            index += 1
        self._next_ask = position, index

    def _result(self, ask: AskRef, position: int, output: Output) -> None:
        if tool := self._tools.get(ask):
            self._unsent.results[ask] = Result(tool, position, len(output.text))

    def _report(self, record: Record, event: Said | Billed, *, continues: bool) -> None:
        """Where a reply came in parts, the last part has the final counts."""
        if not (event.usage and any(tokens := tokens_in(event.usage))):
            return
        earlier = self.replies.pop()[0] if continues else None
        # Some servers give all their replies one id. A reply without one is copied only with its session.
        self._id = event.reply or (self._id if earlier else "")
        name = self._id or (self._opened_ms, record.position, record.at_ms)
        is_summed = isinstance(event, Said) and event.summed
        last = last_pass(event.usage)
        request = Request(
            identity=(name, tokens.input),
            at_ms=earlier.at_ms if earlier else record.at_ms,
            model=event.model or (earlier.model if earlier else None),
            tokens=tokens,
            variant=_variant(event.usage),
            is_single=not is_summed and (last is None or last.tokens == tokens.input),
            size=last.tokens if last else 0 if is_summed else tokens.input,
        )
        if earlier:
            request.results, request.replaced = earlier.results, earlier.replaced
            request.is_after_compaction = earlier.is_after_compaction
        else:
            sent, self._sent = self._sent, _Changes()
            request.results, request.replaced = list(sent.results.values()), sent.replaced
            request.is_after_compaction = sent.has_compacted
        self.replies.append([request, *_billed_apart(request, event.usage)])
        self._is_open = True


def _variant(usage: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (name, usage[name]) for name in ("service_tier", "speed") if isinstance(usage.get(name), str)
    )


def _billed_apart(request: Request, usage: dict[str, Any]) -> Iterator[Request]:
    passes = usage.get("iterations")
    for number, each in enumerate(passes if isinstance(passes, list) else ()):
        if isinstance(each, dict) and each.get("type") in _BILLED_APART:
            yield Request(
                identity=(request.identity, number),
                at_ms=request.at_ms,
                model=each["model"] if isinstance(each.get("model"), str) else request.model,
                tokens=tokens_in(each),
                is_single=False,
                size=request.size,
            )
