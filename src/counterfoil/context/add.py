"""Adding messages: bodies first, then all their events in one transaction."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from msgspec.structs import replace

from counterfoil.artifacts.bodies.collect import lock_body
from counterfoil.calls import wording
from counterfoil.calls.outputs import Outputs
from counterfoil.calls.settle import record_outcome
from counterfoil.calls.state import copy_in, intent_of
from counterfoil.context import replies
from counterfoil.context.asked_calls import AskedCalls, MakeRequest
from counterfoil.context.events import Keyed, Note, Said
from counterfoil.context.fold.rounds import Ask
from counterfoil.context.fold.timeline import Timeline
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Answer, Format, ToolResult, Utterance
from counterfoil.ledger.events import Output, Status
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import digest, plain, strict

# These are raised before anything of the message is written.
_UNSOUND = ("bad_message", "too_deep", "too_large", "orphan_result", "already_answered")


class _StoredResult(NamedTuple):
    result: ToolResult
    output: Output
    outputs: Outputs


class Adder:
    def __init__(
        self, ledger: Ledger, journal: Journal, format: Format, asked: AskedCalls, make: MakeRequest
    ) -> None:
        self._ledger, self._journal, self._format = ledger, journal, format
        self._asked, self._make_request = asked, make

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
        listed = [each for item in messages for each in (item if isinstance(item, list) else [item])]
        parts = [part for message in self._format.gathered(listed) for part in self._parts(message)]
        key_digest = None if key is None else digest(key)
        with ExitStack() as drafts:
            ready = self._with_bodies(parts, {}, drafts)
            with self._journal.write() as writer:
                if key_digest and key_digest in writer.folded(Timeline).keys:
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
                replies.tell_of_lost_calls(writer, parts)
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

    def _parts(self, message: Any) -> list[Utterance | ToolResult]:
        return self._format.parts(message, self._ledger.limits.json_depth)

    def _with_bodies(
        self, parts: list[Utterance | ToolResult], tools: dict[str, str], drafts: ExitStack
    ) -> list[Utterance | _StoredResult]:
        """`tools` gathers, by id, the tools of the calls that are being added."""
        ready: list[Utterance | _StoredResult] = []
        for part in parts:
            if isinstance(part, Utterance):
                tools |= {use.id: use.tool for use in self._format.tool_uses(part.message)}
                ready.append(part)
                continue
            tool = tools.get(part.id) or self._tool_asked_under(part.id)
            inline_chars = self._make_request(tool, {}, None).inline_chars
            outputs = Outputs(self._ledger.catalog, inline_chars, tool=tool, session=self._journal.name)
            drafts.push(outputs)
            output = outputs.of(part.content, part.content)
            ready.append(_StoredResult(part, replace(output, fields=strict(part.fields) or None), outputs))
        return ready

    def _tool_asked_under(self, id: str) -> str:
        with self._journal.folded(Timeline) as timeline:
            return next((ask.use.tool for ask in timeline.latest.get(id, ())), "")

    def _append(self, writer: Writer, part: Utterance | _StoredResult, saw: int) -> None:
        if not isinstance(part, Utterance):
            self._append_result(writer, part)
        elif part.by_model:
            replies.append(writer, self._asked, part, saw, self._ledger.limits.json_depth)
        else:
            self._append_aside(writer, part)

    def _append_aside(self, writer: Writer, part: Utterance) -> None:
        timeline = writer.folded(Timeline)
        before, is_first_round = (line.message for line in timeline.asides), timeline.open.number == 0
        writer.append(
            Said(
                message=part.message,
                shown=None if part.shown == part.message else part.shown,
                usage=part.usage,
                joined=part.joined,
                left_out=part.is_left_out,
                reorders=self._format.may_be_misplaced(part.message, before, is_first_round=is_first_round),
            )
        )

    def _append_result(self, writer: Writer, part: _StoredResult) -> None:
        if self._asked.takes_in(writer, part.result.id, part.output.text):
            return
        timeline = writer.folded(Timeline)
        ask = self._ask_for(timeline, part.result)
        now = self._asked.state_of(writer.tx, ask)
        if now and now.status in ("unknown", "interrupted") and wording.says_unknown(part.output.text):
            if ask.output is None:  # the caller is passing on the text of an unknown `Result`
                self._asked.answer(writer, ask)
            return
        if ask.output and ask.status != "unknown":
            if not self._is_recorded(ask.output, part):
                self._append_surplus(writer, ask, part.result)
            return
        own = copy_in(self._ledger, writer.tx, ask.ref or "", self._journal.id)
        if own and own.state in ("running", "unknown"):
            ref, attempt = own.ref, own.attempt
        else:
            again = (own.ref, own.attempt + 1) if own else ()
            intent = self._asked.request(ask).intent(self._asked.asked(timeline, ask), None, *again)
            granted = intent_of(writer.tx, own).approval if own else None  # or the record forgets who gave it
            writer.append(replace(intent, approval=granted))
            ref, attempt = intent.ref, intent.attempt
        status: Status = "failed" if part.result.is_error else "completed"
        record_outcome(
            self._ledger, writer, ref, attempt, status, part.output, part.outputs.publish, ask.is_final
        )

    def _ask_for(self, timeline: Timeline, result: ToolResult) -> Ask:
        asks = timeline.latest.get(result.id)
        if not asks:
            raise CounterfoilError(
                "orphan_result",
                f"No message asked for a call with the id {result.id!r}, so its result has no place. "
                "Nothing was added. Add the model's message first.",
            )
        return min(asks, key=lambda ask: ask.output is not None)

    def _is_recorded(self, recorded: Output, part: _StoredResult) -> bool:
        """Adding what `call` has already recorded changes nothing."""
        if part.result.content in (recorded.text, recorded.blocks):
            return True
        handle = recorded.handle
        return bool(handle and self._ledger.catalog.open(handle)[1].sha256 in part.outputs.hashes)

    def _append_surplus(self, writer: Writer, ask: Ask, result: ToolResult) -> None:
        """The caller has run a call that the view leaves out. Its result is kept, and left out too."""
        if result.id not in writer.folded(Timeline).void_ids:
            raise CounterfoilError(
                "already_answered",
                f"The call {ask.use.id} already has another answer, which stands. Nothing was added.",
            )
        answer = Answer(result.id, ask.use, result.content, result.fields, result.is_error)
        writer.append(Said(message=self._format.answers([answer])[0], left_out=True))


def _lock_bodies(writer: Writer, parts: list[Utterance | _StoredResult]) -> None:
    """They are published in the order of their messages, and a rival's may be the opposite one."""
    stored = [part.outputs for part in parts if isinstance(part, _StoredResult)]
    for sha256 in sorted(sha256 for outputs in stored for sha256 in outputs.hashes):
        lock_body(writer.tx, sha256)


def _unsound(index: int, error: CounterfoilError) -> tuple[int, CounterfoilError]:
    if error.code not in _UNSOUND:
        raise error
    return index, error
