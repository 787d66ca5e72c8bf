"""Calls that have waited for a person, and are now to be run.

A call that waits gives the framework a placeholder, since an exception would cancel its neighbours. The run
pauses at its next request. A framework runs a tool only for a reply, so once the call may run it is handed a
made-up one, an errand, and its own hooks and guardrails apply. The model sees neither errands nor
placeholders: the session tells it of the call.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from counterfoil import Call, Session
from counterfoil.adapters import _ledger as ledger
from counterfoil.adapters._messages import Entry, canonical, reply, result, text_of
from counterfoil.adapters._record import Ask, Node, Record

_ID = re.compile(r"(call-[a-z0-9]{20})-\d+")


class Errand(NamedTuple):
    reply: Node  # which asked for the call
    ask: Ask

    @property
    def id(self) -> str:
        """It changes whenever the call moves on, so a result under it shows that the framework refused."""
        return f"{self.ask.key}-{self.ask.moved_at}"

    @property
    def entry(self) -> Entry:
        return Entry(reply("", [(self.id, self.ask.tool, self.ask.arguments)]))


def is_errand_id(id: str) -> bool:
    return _ID.fullmatch(id) is not None


def errand_for(record: Record, id: str) -> Errand | None:
    found = _ID.fullmatch(id)
    return _errand(record, found[1]) if found else None


def _errand(record: Record, key: str | None) -> Errand | None:
    asked = record.asked.get(key or "")
    return Errand(*asked) if asked else None


class Errands:
    """One session's. Hold the record's lock."""

    def __init__(self, session: Session, record: Record) -> None:
        self._session, self._record = session, record
        self._pauses_at_unknown = session.policy.on_unknown == "pause"

    @property
    def are_possible(self) -> bool:
        return bool(self._record.waited) or self._pauses_at_unknown

    @property
    def _may_wait(self) -> bool:
        reply = self._record.open_reply
        is_open = bool(reply and any(ask.output is None for ask in reply.asks))
        return self.are_possible and (is_open or bool(self._record.postponed))

    def is_due(self, call: Call) -> bool:
        """Of a pending call: whether it is to be run, though the framework has a result for it."""
        if call.status == "interrupted":  # the model is told, unless it has no ask to be told under
            return call.key in self._record.postponed
        is_settled = self._pauses_at_unknown and call.status == "pending" and call.key is not None
        return is_settled or call.key in self._record.waited

    def due(self) -> list[Errand]:
        calls = filter(self.is_due, self._session.pending()) if self._may_wait else ()
        return [errand for call in calls if (errand := _errand(self._record, call.key))]

    def next(self, entries: Sequence[Entry], tools: Collection[str]) -> Errand | None:
        """The one that an agent with these tools is to run now."""
        if not self.are_possible:
            return None
        given = {entry.message["tool_call_id"]: entry for entry in entries if entry.role == "tool"}
        for errand in self.due():
            key, ask = str(errand.ask.key), errand.ask
            if refusal := given.get(errand.id):
                self._session.deny(key, text_of(refusal.message["content"]))
            elif ask.tool in tools or ask.tool.rpartition(".")[2] in tools:
                return errand
            elif (
                not ask.output and self._record.tip is not errand.reply
            ):  # it is left to an agent that has it
                self._session.add(result(ask.id, ledger.awaiting(key, ask.tool)))
        return next(self._unseen(entries, given, tools), None)

    def _unseen(
        self, entries: Sequence[Entry], given: dict[str, Entry], tools: Collection[str]
    ) -> Iterator[Errand]:
        """A result that came while another run had the call is replayed, for this one's state and checks."""
        reply, done = self._record.open_reply, {errand.ask for errand, _ in self.results(entries)}
        for ask in reply.asks if reply else ():
            is_new = ask.status == "completed" and not (ask in done or ask.told) and ask.tool in tools
            if reply and is_new and ask.id in given and self._is_placeholder(given[ask.id]):
                yield Errand(reply, ask)

    def results(self, entries: Sequence[Entry]) -> Iterator[tuple[Errand, Entry]]:
        for entry in entries if self.are_possible else ():
            if entry.role == "tool" and (errand := errand_for(self._record, entry.message["tool_call_id"])):
                yield errand, entry

    def latest_results(self, entries: Sequence[Entry]) -> list[tuple[Errand, Entry]]:
        """What the framework has made of each call that it has run to its end."""
        last = {errand.ask: (errand, entry) for errand, entry in self.results(entries)}
        return [(errand, entry) for errand, entry in last.values() if not self._is_placeholder(entry)]

    def hidden(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """The entries without errands, and without the results that those or the session supersede."""
        if not self.are_possible:
            return entries
        redone = {(ask.id, ask.tool, canonical(ask.arguments)) for (_, ask), _ in self.results(entries)}
        kept, stale = [], set[object]()
        for entry in entries:
            if entry.role == "assistant":
                ids = [call["id"] for call in entry.message.get("tool_calls") or ()]
                if len(ids) == 1 and errand_for(self._record, ids[0]):
                    stale = {ids[0]}
                    continue
                stale = {mark[0] for mark in redone if mark in entry.marks}
            elif entry.role == "tool" and (
                entry.message["tool_call_id"] in stale or self._is_placeholder(entry)
            ):
                continue
            kept.append(entry)
        return kept

    def _is_placeholder(self, entry: Entry) -> bool:
        text = entry.message["content"]
        if not isinstance(text, str):
            text = text_of(text)
        return ledger.says_awaiting(text) or (self._pauses_at_unknown and ledger.says_unknown(text))

    def pause(self, *, is_idle: bool = False) -> None:
        """Raise `Suspend` if the run must wait for a person."""
        if self._may_wait:
            ledger.pause_if_waiting(self._session, is_idle=is_idle)
