"""Adding messages: bodies first, then all their events in one transaction."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from msgspec.structs import replace

from counterfoil.artifacts.collecting import lock_body
from counterfoil.context import stretches, thinking
from counterfoil.context.events import Keyed, Note, Said
from counterfoil.context.formats.base import Format, Given, Spoken
from counterfoil.context.pieces import Ask
from counterfoil.context.rounds import MakeRequest, Rounds
from counterfoil.context.timeline import Timeline
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import wording
from counterfoil.ledger.events import Output, Status
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.outputs import Outputs
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.settling import record_outcome
from counterfoil.ledger.standing import rows
from counterfoil.values import digest, plain, strict

# These are raised before anything of the message is written.
_UNSOUND = ("bad_message", "too_deep", "too_large", "orphan_result", "already_answered")


class _Stored(NamedTuple):
    given: Given
    output: Output
    outputs: Outputs


class Adder:
    def __init__(
        self, ledger: Ledger, journal: Journal, format: Format, rounds: Rounds, make: MakeRequest
    ) -> None:
        self._ledger, self._journal, self._format = ledger, journal, format
        self._rounds, self._make_request = rounds, make

    def add(
        self,
        messages: Sequence[Any],
        key: str | None,
        after: int | None,
        note: Mapping[str, Any] | None,
        saw: int,
    ) -> bool:
        if not isinstance(note, Mapping | None):
            raise CounterfoilError("invalid_input", f"A note is a dict, not a {type(note).__name__}.")
        noted = plain(note, self._ledger.limits.json_depth, "the note")
        listed = [each for given in messages for each in (given if isinstance(given, list) else [given])]
        parts = [part for message in listed for part in self._parts(message)]
        key_digest = None if key is None else digest(key)
        with ExitStack() as drafts:
            ready = self._with_bodies(parts, {}, drafts)
            with self._journal.write() as writer:
                if key_digest in writer.folded(Timeline).keys:
                    return False
                if after is not None and after != writer.head:
                    raise CounterfoilError(
                        "conflict",
                        f"The session is at position {writer.head}, and not {after}: another writer came "
                        "first. Nothing was added. Take a new view and go on from there.",
                    )
                _lock_bodies(writer, ready)
                for part in ready:
                    self._append(writer, part, saw)
                if noted is not None:
                    writer.append(Note(data=noted))
                if key_digest:
                    writer.append(Keyed(digest=key_digest))
        return True

    def add_what_is_sound(
        self, dated: Iterable[tuple[Any, int | None]]
    ) -> list[tuple[int, CounterfoilError]]:
        """Add messages, each at its time in ms, in one transaction. Return what was refused, by index."""
        refused, tools = [], dict[str, str]()
        with ExitStack() as drafts:
            ready = []
            for index, (message, at_ms) in enumerate(dated):
                try:
                    parts = self._with_bodies(self._parts(message), tools, drafts)
                    ready += [(index, at_ms, part) for part in parts]
                except CounterfoilError as error:
                    refused.append(_unsound(index, error))
            with self._journal.write() as writer:
                _lock_bodies(writer, [part for _, _, part in ready])
                for index, at_ms, part in ready:
                    writer.now_ms = writer.now_ms if at_ms is None else at_ms
                    try:
                        self._append(writer, part, saw=0)
                    except CounterfoilError as error:
                        refused.append(_unsound(index, error))
        return sorted(refused, key=lambda refusal: refusal[0])

    def _parts(self, message: Any) -> list[Spoken | Given]:
        return self._format.parts(message, self._ledger.limits.json_depth)

    def _with_bodies(
        self, parts: list[Spoken | Given], tools: dict[str, str], drafts: ExitStack
    ) -> list[Spoken | _Stored]:
        """`tools` gathers, by id, the tools of the calls that are being added."""
        ready: list[Spoken | _Stored] = []
        for part in parts:
            if isinstance(part, Spoken):
                tools |= {wish.id: wish.tool for wish in self._format.wishes(part.message)}
                ready.append(part)
                continue
            tool = tools.get(part.id) or self._tool_asked_under(part.id)
            inline_chars = self._make_request(tool, {}, None).inline_chars
            outputs = Outputs(self._ledger.catalog, inline_chars, tool=tool, session=self._journal.name)
            drafts.push(outputs)
            output = outputs.of(part.content, part.content)
            ready.append(_Stored(part, replace(output, fields=strict(part.fields) or None), outputs))
        return ready

    def _tool_asked_under(self, id: str) -> str:
        with self._journal.folded(Timeline) as timeline:
            return next((ask.wish.tool for ask in timeline.latest.get(id, ())), "")

    def _append(self, writer: Writer, part: Spoken | _Stored, saw: int) -> None:
        if isinstance(part, Spoken):
            self._say(writer, part, saw)
        else:
            self._give(writer, part)

    def _say(self, writer: Writer, part: Spoken, saw: int) -> None:
        timeline = writer.folded(Timeline)
        continues = timeline.open.may_continue(saw) if part.continues is None else part.continues
        replies = part.by_model and not continues
        if replies:
            self._rounds.close(writer, saw)
            stretches.before_reply(writer, timeline)
        has_notices = any(aside.is_notice for aside in timeline.asides)
        writer.append(
            Said(
                message=part.message,
                by_model=part.by_model,
                shown=None if part.shown == part.message else part.shown,
                usage=part.usage,
                saw=saw if replies and has_notices else 0,
                continues=continues,
                joined=part.joined,
            )
        )
        if replies:
            thinking.drop_if_overtaken(writer, saw)

    def _give(self, writer: Writer, part: _Stored) -> None:
        timeline = writer.folded(Timeline)
        ask = self._ask_for(timeline, part.given)
        now = self._rounds.standing(writer.tx, ask)
        if now and now.status in ("unknown", "interrupted") and wording.says_unknown(part.output.text):
            if ask.output is None:  # the caller is passing on the text of an unknown `Result`
                self._rounds.answer(writer, ask)
            return
        if ask.output and ask.status != "unknown":
            self._require_same(ask, ask.output, part)
            return
        own = rows(self._ledger, writer.tx, "c.ref = ? AND c.session = ?", ask.ref or "", self._journal.id)
        if own and own[0].state in ("running", "unknown"):
            ref, attempt = own[0].ref, own[0].attempt
        else:
            again = (own[0].ref, own[0].attempt + 1) if own else ()
            intent = self._rounds.request(ask).intent(self._rounds.asked(timeline, ask), None, *again)
            writer.append(intent)
            ref, attempt = intent.ref, intent.attempt
        status: Status = "failed" if part.given.is_error else "completed"
        record_outcome(
            self._ledger, writer, ref, attempt, status, part.output, part.outputs.publish, ask.is_final
        )

    def _ask_for(self, timeline: Timeline, given: Given) -> Ask:
        asks = timeline.latest.get(given.id)
        if not asks:
            raise CounterfoilError(
                "orphan_result",
                f"No message asked for a call with the id {given.id!r}, so its result has no place. "
                "Nothing was added. Add the model's message first.",
            )
        return min(asks, key=lambda ask: ask.output is not None)

    def _require_same(self, ask: Ask, standing: Output, part: _Stored) -> None:
        """Adding what `call` has already recorded changes nothing."""
        content = part.given.content
        if content in (standing.text, standing.blocks):
            return
        if standing.handle and self._ledger.catalog.open(standing.handle)[1].sha256 in part.outputs.hashes:
            return
        raise CounterfoilError(
            "already_answered",
            f"The call {ask.wish.id} already has another answer, which stands. Nothing was added.",
        )


def _lock_bodies(writer: Writer, parts: list[Spoken | _Stored]) -> None:
    """They are published in the order of their messages, and a rival's may be the opposite one."""
    stored = [part.outputs for part in parts if isinstance(part, _Stored)]
    for sha256 in sorted(sha256 for outputs in stored for sha256 in outputs.hashes):
        lock_body(writer.tx, sha256)


def _unsound(index: int, error: CounterfoilError) -> tuple[int, CounterfoilError]:
    if error.code not in _UNSOUND:
        raise error
    return index, error
