"""One run of a framework, at its requests to the model."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from counterfoil import CounterfoilError, Session
from counterfoil.adapters import _matching as matching
from counterfoil.adapters._messages import Entry, result, text_of
from counterfoil.adapters._record import NOTE, Node, Record
from counterfoil.adapters._requests import Request

_records: WeakKeyDictionary[Session, Record] = WeakKeyDictionary()

_NOT_SHOWN = "[The framework handled this call, and did not show its result to the model.]"


class Turn:
    """For each request: `recorded_reply`; and if there is none, `request`, the model, and `replied`."""

    def __init__(self, session: Session, key: str | None = None) -> None:
        if session.format != "openai-chat":
            raise CounterfoilError(
                "format_mismatch",
                f"An adapter keeps its messages as openai-chat, whatever the model, and {session.name!r} "
                f"holds {session.format}. Open a session under another name, and leave out `format`.",
            )
        self.session, self._key = session, key
        self._record = _records.setdefault(session, Record())
        self._at: Node | None = None  # the last message of the framework's history
        self._tip_when_asked: Node | None = None
        self.reply: Node | None = None  # the last reply that this run was given
        self.guarded: Collection[str] = ()  # tools that have not run unless the session says so

    @contextmanager
    def record(self) -> Iterator[Record]:
        with self._record.lock:
            self._record.refresh(self.session)
            yield self._record

    def cut_off_at(self, history: Sequence[Entry], new: Sequence[Entry]) -> int | None:
        with self.record() as record:
            return matching.cut_off_at(record, history, new)

    def named(self, id: str | None) -> Node | None:
        with self.record() as record:
            return record.by_id.get(id or "")

    def denial(self, id: str) -> str | None:
        """What the model was told, if this call of the last reply was denied."""
        with self.record():
            for ask in self.reply.asks if self.reply else ():
                if ask.id == id and ask.status == "denied" and ask.wording:
                    return ask.wording.text
            return None

    def is_settled(self, id: str) -> bool:
        """Whether a call of the last reply can only replay, and so needs nobody's approval again."""
        with self.record() as record:
            is_closed = self.reply is not record.open_reply
            asks = [ask for ask in self.reply.asks if ask.id == id] if self.reply else []
            return any(is_closed or ask.status in ("completed", "denied") for ask in asks)

    def follow(self, entries: Sequence[Entry]) -> Node | None:
        """Record the messages that are new, and return the last."""
        with self.record() as record:
            self._at, new = self._find(record, entries)
            for entry in new:
                if entry.role in matching.SPOKEN:
                    self._close_round(entries)
                    self._at = self._add(entry, key=None if self._at else self._key)
            return self._at

    def recorded_reply(self, entries: Sequence[Entry]) -> Any:
        """The reply that this history has had before, in native form, or None if the model must be asked."""
        with self.record() as record:
            replies = [node for node in record.children_of(self.follow(entries)) if node.is_reply]
            if replies and replies[-1].native is not None and not replies[-1].is_dropped:
                self._at = self.reply = replies[-1]
                return self.reply.native
            self._close_round(entries)
            self._note_wording(entries)
            self._tip_when_asked = record.tip
            return None

    def request(self, entries: Sequence[Entry]) -> list[Entry]:
        """What to send in place of these."""
        view = self.session.view()
        with self.record() as record:
            nodes = matching.align(record, entries, self._at and self._at.root)
            return Request(record, view, self.session.policy.inline_chars).entries(entries, nodes, self._at)

    def replied(self, entry: Entry, native: Any, usage: dict[str, Any] | None) -> None:
        """Record the model's reply. Without `native` it is never given again."""
        with self.record() as record:
            if record.tip is not self._tip_when_asked:
                raise _overtaken(self.session)
            self._at = self.reply = self._add(entry, {"usage": usage} if usage else {}, native=native)

    def end(self, entries: Sequence[Entry] = ()) -> None:
        """The run has its answer, so the same words begin a new one. `entries` may hold its last results."""
        with self.record() as record:
            if (reply := self.reply) is None:
                return
            if not reply.is_final:
                if reply is record.open_reply:
                    self._give_results(record, entries)
                self.session.add(note={NOTE: {"ended": reply.position}})
            if reply.root:
                reply.root.is_delivered = True

    def fail(self) -> None:
        """The run has failed. Given the same reply again, it would only fail again."""
        with suppress(CounterfoilError), self.record():  # the run's own error matters more
            dropped: list[int] = []
            for node in self._at.lineage() if self._at else ():
                has_led_on = any(
                    not child.is_dropped and child.position not in dropped for child in node.children
                )
                if has_led_on or any(ask.key for ask in node.asks) or (dropped and node.is_reply):
                    break
                dropped.append(node.position)
            if dropped:
                self.session.add(note={NOTE: {"dropped": dropped}})

    def _find(self, record: Record, entries: Sequence[Entry]) -> tuple[Node | None, Sequence[Entry]]:
        """The last message that the record has, and the entries after it."""
        start = self.reply or matching.root_for(record, entries, self._key)
        if self.reply:  # a filter may have rewritten everything, and the run still stands where it stood
            entries = matching.since(entries, self.reply)
        nodes = matching.align(record, entries, start)
        last = max((at for at, node in enumerate(nodes) if node), default=-1)
        return nodes[last] if last >= 0 else self.reply, entries[last + 1 :]

    def _add(self, entry: Entry, fields: dict[str, Any] | None = None, **noted: Any) -> Node:
        siblings = self._record.children_of(self._at)
        parent = self._at.position if self._at else 0
        note = {name: value for name, value in {"id": entry.id, **noted}.items() if value is not None}
        message, key = entry.message | (fields or {}), f"{NOTE}:{parent}:{len(siblings)}"
        was_first = self.session.add(message, key=key, note={NOTE: {"parent": parent, **note}})
        self._record.refresh(self.session)
        if not was_first and not matching.is_for(entry, siblings[-1]):
            raise _overtaken(self.session)
        return siblings[-1]

    def _close_round(self, entries: Sequence[Entry]) -> None:
        """The conversation goes on, so the calls that did not pass through the adapter need answers."""
        with self.record() as record:
            self._give_results(record, entries)
            for call in self.session.pending():
                if call.status == "pending" and self.reply is record.open_reply:
                    self.session.add(result(call.id, _NOT_SHOWN))
                elif call.status != "interrupted":
                    self.session.deny(call.id, "The conversation went on before it was made.")

    def _note_wording(self, entries: Sequence[Entry]) -> None:
        """A replay must repeat the framework's words: other ones would spoil caches and signed thinking."""
        with self.record() as record:
            reply = record.open_reply
            asks = (
                {ask.id: ask for ask in reply.asks if ask.status == "denied" or ask.was_raised}
                if reply
                else {}
            )
            for entry in _results_for(reply, entries) if reply and asks else ():
                ask, text = asks.get(entry.message["tool_call_id"]), text_of(entry.message["content"])
                is_new = ask and ask.output and not ask.wording and text != ask.output["text"]
                if ask and is_new and len(text) <= self.session.policy.inline_chars:
                    self.session.add(
                        note={NOTE: {"worded": ask.key, "text": text, "is_error": entry.is_error}}
                    )

    def _give_results(self, record: Record, entries: Sequence[Entry]) -> None:
        reply = record.open_reply
        if reply is None or all(ask.output for ask in reply.asks):
            return
        waiting = {call.id: call.tool for call in self.session.pending() if call.status != "interrupted"}
        for entry in _results_for(reply, entries):
            id = entry.message["tool_call_id"]
            if (tool := waiting.pop(id, None)) is None:
                continue
            if entry.is_error or (tool in self.guarded and reply.native is not None):
                self.session.deny(id, text_of(entry.message["content"]))
            else:
                self.session.add(entry.message)


def _results_for(reply: Node, entries: Sequence[Entry]) -> Iterator[Entry]:
    for entry in matching.since(entries, reply)[1:]:
        if entry.role == "assistant":
            return
        if entry.role == "tool":
            yield entry


def _overtaken(session: Session) -> CounterfoilError:
    return CounterfoilError(
        "conflict",
        f"Another run has gone on in the session {session.name!r}, so this one stops, and its last message "
        "was not added. Run it again to catch up, or give each conversation a session of its own.",
    )
