"""A log's entries as events, at the log's own times.

It never folds the session. Wherever a log is divided between transactions, the events fold to the same
session: a reply's later parts are joined to it, and a call with no result yet has an intent and no owner,
which reads as unknown until an outcome follows.
"""

from collections.abc import Sequence
from typing import Any, cast

from msgspec.structs import replace

from counterfoil.calls import wording
from counterfoil.calls.state import copy_in, intent_of, new_ref, state_of
from counterfoil.calls.table import State
from counterfoil.context.asked_calls import MakeRequest
from counterfoil.context.events import Billed, Said, Transition
from counterfoil.errors import CounterfoilError
from counterfoil.formats import FORMATS
from counterfoil.formats.base import Message, Utterance
from counterfoil.ledger import index
from counterfoil.ledger.events import Answered, AskRef, Intent, Outcome, Output, Status, StoredEvent
from counterfoil.ledger.journal import Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.transcripts.effects import effect_of, logged_kind
from counterfoil.transcripts.log import NO_CALL, SECOND_RESULT, Omissions, reason_for
from counterfoil.transcripts.readers.base import Reader
from counterfoil.transcripts.readers.entries import (
    Compaction,
    Ending,
    Entry,
    Prompt,
    Reply,
    Started,
    Usage,
    arguments_of,
    calls_in,
)
from counterfoil.transcripts.sync.forks import Forks
from counterfoil.transcripts.sync.messages import as_chat, made_strict, utterance_in
from counterfoil.transcripts.sync.open_round import Ask, OpenRound, backwards
from counterfoil.transcripts.sync.outputs import LoggedOutputs
from counterfoil.transcripts.sync.recorded import Begun, Recorded, Wanted
from counterfoil.values import digest, is_recall, valid_unicode

_NO_RESULT = Output(text="[Counterfoil] The log holds no result for this call.")
_COMPACTED = "[Counterfoil] The host compacted the conversation here."


class Appender:
    """With `make`, calls are made under a policy, and an unknown one holds back its like, as any other does.

    Without it they have no likeness, so they hold nothing back and wait for nobody.
    """

    def __init__(
        self,
        ledger: Ledger,
        writer: Writer,
        format: str,
        reader: type[Reader],
        outputs: LoggedOutputs,
        recorded: Sequence[Recorded],
        omissions: Omissions,
        make: MakeRequest | None = None,
    ) -> None:
        """`recorded` starts with the session's own. A sub-agent's may have its parent's too."""
        self._ledger, self._writer, self._reader, self._outputs = ledger, writer, reader, outputs
        self._recorded, self._omissions, self._make = recorded, omissions, make
        self._format, self._is_converted = FORMATS[format], format != reader.format
        self._round = OpenRound.read(writer.tx, writer.journal.id, writer.head, self._format)
        self._now_ms, self._depth = writer.tx.now_ms(), ledger.limits.json_depth
        self._takes_parts = reader.format == "anthropic"
        self._forks = None if make else Forks(ledger, writer.tx, writer.journal.id)
        self.calls = 0

    def append(self, entries: Sequence[Entry]) -> None:
        self._outputs.lock(self._writer.tx)
        for recorded in self._recorded:
            if recorded.has_nameless:
                recorded.pair(call for call in self._wanted(entries) if not self._begun(call.id))
        take: dict[type, Any] = {
            Prompt: self._prompt,
            Reply: self._reply,
            Usage: self._usage,
            Started: self._started,
            Ending: self._ending,
            Compaction: self._compaction,
        }
        for entry in entries:
            if entry.at_ms:
                self._writer.now_ms = min(entry.at_ms, self._now_ms)
            take[type(entry)](entry)

    def close(self) -> None:
        """No result will come for the calls that have none."""
        for ask in self._round.asks:
            if ask.output is not None:
                continue
            if ask.ref is None or ask.is_taken_over:
                self._answer_recorded(ask, "failed", _NO_RESULT)
            elif ask.noted in (None, "unknown"):
                cause = "the imported log holds no result for it"
                told = (
                    Output(text=wording.unknown(ask.ref, ask.use.tool, cause)) if self._make else _NO_RESULT
                )
                self._end_own(ask, "unknown", told)

    def _wanted(self, entries: Sequence[Entry]) -> list[Wanted]:
        now_ms, logged = self._writer.now_ms, FORMATS[self._reader.format]
        waiting = [ask.use for ask in self._round.asks if ask.ref is None and ask.output is None]
        earliest = entries[0].at_ms or now_ms
        return [Wanted(use.id, use.tool, arguments_of(use, self._depth), earliest) for use in waiting] + [
            Wanted(*call, entry.at_ms or now_ms)
            for entry in entries
            for call in calls_in(entry, logged, self._depth)
        ]

    def _append(self, event: StoredEvent, at_ms: int | None = None) -> int:
        if at_ms:
            self._writer.now_ms = min(at_ms, self._now_ms)
        position = self._writer.append(event)
        self._round.apply(position, self._writer.now_ms, event)
        return position

    def _checked(self, line: int, message: Message) -> Utterance | None:
        try:
            if part := utterance_in(
                as_chat(message) if self._is_converted else message, self._format, self._depth
            ):
                return part
            self._omissions.note(line, NO_CALL)
        except CounterfoilError as error:
            self._omissions.note(line, reason_for(error))
        return None

    def _prompt(self, entry: Prompt) -> None:
        if part := self._checked(entry.line, entry.message):
            shown = None if part.shown == part.message else part.shown
            self._append(Said(message=part.message, shown=shown, left_out=part.is_left_out))

    def _reply(self, entry: Reply) -> None:
        round, message = self._round, entry.message
        if not self._takes_parts:
            continues = round.takes_items
        elif continues := entry.id is not None and entry.id == round.id:
            message = message | {
                "content": [block for block in message["content"] if block not in round.blocks]
            }
        if not (part := self._checked(entry.line, message)):
            return
        if not continues:
            self.close()
        known = len(round.asks) if continues else 0
        said = Said(
            message=part.message,
            by_model=True,
            shown=None if part.shown == part.message else part.shown,
            usage=self._shallow(entry.usage),
            continues=continues,
            joined=continues and self._takes_parts and not self._is_converted,
            reply=entry.id,
            model=entry.model,
            done=bool(part.done),
        )
        self._append(said, round.said_ms if said.joined else None)
        for ask in round.asks[known:]:
            self._begin(ask, entry.tool or ask.use.tool, entry.asked_ms.get(ask.use.id, entry.at_ms))

    def _shallow(self, value: Any) -> Any:
        try:
            return value and made_strict(value, self._depth)
        except CounterfoilError:
            return None

    def _usage(self, entry: Usage) -> None:
        billed = Billed(usage=entry.usage, reply=entry.id, model=entry.model)
        self._append(billed, self._round.said_ms if self._round.takes_items else None)

    def _begin(self, ask: Ask, tool: str, at_ms: int | None) -> None:
        use, own, ref = ask.use, self._recorded[0], None
        if self._forks:
            self._forks.note_call(use.id)
        if begun := self._begun(use.id):
            if not self._is_own(begun.event):
                return
            ref = begun.event.ref  # the log told that it had started, and only now of its message
            own.take(use.id)
        elif own.is_hooked and tool in self._reader.scripts:
            return  # the hooks have recorded each call that it made, even one that was cut off
        intent = self._intent(use.id, tool, arguments_of(use, self._depth), ask.at, ref)
        self._append(intent, at_ms)

    def _started(self, entry: Started) -> None:
        if not self._begun(entry.id) and not self._round.ask_under(entry.id):
            intent = self._intent(entry.id, entry.tool, self._shallow(entry.arguments) or {}, None, None)
            self._recorded[0].add(Begun(self._append(intent), self._writer.now_ms, intent))

    def _is_own(self, event: StoredEvent) -> bool:
        """Whether a sync or an import began this call. Every other recorder names an owner."""
        return (
            isinstance(event, Intent)
            and event.owner is None
            and (self._make is not None or not event.likeness or event.ask is not None)
        )

    def _begun(self, id: str) -> Begun | None:
        for recorded in self._recorded:
            if begun := recorded.get(id):
                return begun
        return None

    def _take(self, id: str) -> Begun | None:
        return next((begun for recorded in self._recorded if (begun := recorded.take(id))), None)

    def _intent(
        self, id: str, tool: str, arguments: dict[str, Any], ask: AskRef | None, ref: str | None
    ) -> Intent:
        ref = ref or (self._forks.shared_call(id) if self._forks else None)
        self.calls += ref is None
        if self._make:
            return replace(self._make(tool, arguments, id).intent(None, None, ref), ask=ask)
        return Intent(
            ref=ref or new_ref(),
            tool=tool,
            request=digest(tool, arguments),
            id_digests=[index.under_id(id)],
            id=id,
            ask=ask,
            arguments=arguments,
            likeness=b"",
            effect="read" if is_recall(tool) else effect_of(logged_kind(self._reader.host, tool, arguments)),
        )

    def _ending(self, entry: Ending) -> None:
        ask = self._round.ask_under(entry.id)
        if ask is None:
            self._end_unasked(entry)
        elif ask.output is not None:
            self._correct(ask, entry)
        elif ask.ref is None or ask.is_taken_over:
            output = self._output(entry)
            if begun := self._begun(entry.id):
                self._settle(begun, entry, output)
            if entry.is_told:
                self._answer_recorded(ask, entry.status, output)
        elif entry.is_told:
            self._end_own(ask, ask.noted or entry.status, self._output(entry), entry)
        else:
            self._append(self._outcome(ask.ref, entry.status, self._output(entry), entry, late=True))

    def _output(self, entry: Ending) -> Output:
        output = self._outputs.publish(self._writer.tx, entry)
        return replace(output, blocks=None, fields=None) if self._is_converted else output

    def _outcome(
        self, ref: str, status: Any, output: Output, entry: Ending | None, *, late: bool = False
    ) -> Outcome:
        code = entry.exit_code if entry else None
        return Outcome(ref=ref, status=status, output=output, late=late, delivered=True, exit_code=code)

    def _end_own(self, ask: Ask, status: str, output: Output, entry: Ending | None = None) -> None:
        ref = cast(str, ask.ref)
        self._append(self._outcome(ref, status, output, entry))
        if status == "unknown":
            self._append(Answered(ask=ask.at, ref=ref, status="unknown", output=output))

    def _answer_recorded(self, ask: Ask, status: str, output: Output) -> None:
        """Never as unknown, which would change what its recorder does about the call."""
        begun = self._take(ask.use.id)
        ref = begun.event.ref if begun else ask.ref or ""  # a script has no call of its own
        self._append(Answered(ask=ask.at, ref=ref, status=_as_told(status), output=output))

    def _correct(self, ask: Ask, entry: Ending) -> None:
        """A command that was left running has ended, or a log has grown since it was imported."""
        is_own = ask.ref and not ask.is_taken_over
        if entry.is_told and is_own and ask.status == "unknown" != entry.status:
            ref, output = cast(str, ask.ref), self._output(entry)
            self._append(self._outcome(ref, entry.status, output, entry, late=True))
            self._append(Answered(ask=ask.at, ref=ref, status=_as_told(entry.status), output=output))
        elif entry.is_told:
            self._omissions.note(entry.line, SECOND_RESULT)
        elif is_own and ask.ref and ask.output and entry.status != (ask.noted or ask.status):
            self._append(self._outcome(ask.ref, entry.status, self._output(entry), entry, late=True))
            if ask.status != "unknown":  # what the model was told stays as it was
                self._append(
                    Answered(ask=ask.at, ref=ask.ref, status=_as_told(ask.status), output=ask.output)
                )

    def _end_unasked(self, entry: Ending) -> None:
        """Of a script's call, or of one that an earlier reply asked for."""
        tx, session_id = self._writer.tx, self._writer.journal.id
        taken = self._take(entry.id)
        if taken and not self._is_own(taken.event):
            self._settle(taken, entry, None)
            return
        if taken and taken.position > self._recorded[0].head:  # begun just now, so it has no outcome
            self._append(self._outcome(taken.event.ref, entry.status, self._output(entry), entry))
            return
        ref = index.call_under(tx, session_id, index.under_id(entry.id))
        row = copy_in(self._ledger, tx, ref, session_id) if ref else None
        if row is None:
            if entry.is_told:
                self._omissions.note(entry.line, NO_CALL)
        elif entry.is_told and row.state not in ("running", "unknown"):
            self._omissions.note(entry.line, SECOND_RESULT)
        elif row.state != entry.status and not row.settled_by and self._is_own(intent_of(tx, row)):
            self._append(self._outcome(row.ref, entry.status, self._output(entry), entry, late=not taken))

    def _settle(self, begun: Begun, entry: Ending, output: Output | None) -> None:
        """If its recorder died first. Only a result is believed: an error may be the host's giving up."""
        is_verdict = entry.status == "completed" or (entry.status == "failed" and entry.exit_code is not None)
        if not is_verdict or entry.is_background or not isinstance(begun.event, Intent):
            return
        now = state_of(self._ledger, self._writer.tx, begun.event.ref)
        is_open = now and now.state is State.INTERRUPTED and now.row.state == "running"
        if now and is_open and now.row.session == self._writer.journal.id:
            self._append(self._outcome(now.row.ref, entry.status, output or self._output(entry), entry))

    def _compaction(self, entry: Compaction) -> None:
        round = self._round
        if not round.start:  # there is no reply before it, so nothing to replace
            return
        self.close()
        if self._forks:
            self._forks.note_compaction()
        target, until = self._cut(entry.keeps)
        summary = Transition(
            target=target,
            part="history",
            reason="compacted",
            digest=b"",
            value=valid_unicode(entry.summary) or _COMPACTED,
            until=until,
        )
        self._append(summary)

    def _cut(self, keeps: int) -> tuple[int, int]:
        """The last reply that goes, and the first position that stays. What has gone cannot come back."""
        cut = self._round.start, self._writer.head + 1
        until, floor = cut[1], 0
        kinds = (Said.kind, Transition.kind)
        for position, _, event in backwards(self._writer.tx, self._writer.journal.id, until, kinds):
            if isinstance(event, Transition) and event.part == "history":
                floor = max(floor, event.until)
            if not isinstance(event, Said) or event.continues:
                continue
            if event.by_model:
                cut = position, until
            if event.by_model and (not keeps or position < floor):
                break
            if keeps and position >= floor:
                keeps, until = keeps - 1, position
        return cut


def _as_told(status: str | None) -> Status:
    return "completed" if status == "completed" else "failed"
