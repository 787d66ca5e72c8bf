"""One run of a framework, at its requests to the model."""

from collections.abc import Callable, Collection, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from counterfoil import Call, CounterfoilError, Session, Suspend
from counterfoil.adapters import _ledger as ledger
from counterfoil.adapters import _matching as matching
from counterfoil.adapters import _resuming as resuming
from counterfoil.adapters._errands import Errands, errand_for
from counterfoil.adapters._messages import Agent, Content, Entry, Message, media_in, response, result, text_of
from counterfoil.adapters._record import NOTE, Ask, Author, Node, Record
from counterfoil.adapters._requests import NOT_SHOWN, LastRequest, Request
from counterfoil.adapters._sight import Sight, kept_out
from counterfoil.aio._driver import in_turn
from counterfoil.system.interrupts import Setting, contextmanager
from counterfoil.values import valid_unicode

_records: WeakKeyDictionary[Session, Record] = WeakKeyDictionary()

T = TypeVar("T")

STOPPED = "[The call ended. Its result is withheld, since the run stopped before it had been checked.]"


class Turn:
    """For each request: `recorded_reply`; and if there is none, `request`, the model, and `replied`."""

    def __init__(self, session: Session, key: str | None = None) -> None:
        check_format(session)
        self.session, self._key = session, key
        self._record = _records.get(session) or _records.setdefault(
            session, Record(ledger.journal_of(session))
        )
        self.errands = Errands(session, self._record)
        self._at: Node | None = None  # the last message of the framework's history
        self._tip_when_asked: Node | None = None
        self._resumed_at: Node | None = None  # an earlier run's reply, which stands though this run fails
        self.reply: Node | None = None  # the last reply that this run was given
        self.guarded: Collection[str] = ()  # tools that have not run unless the session says so
        self.screened: Collection[str] = ()  # tools whose results the framework is known to check
        self.root = session.name  # of the session that the adapter was given, if this is a child of it
        self.is_twin = False  # another run in this process has the same agent and the same words
        self._sight, self._is_paused = Sight(None), False

    @contextmanager
    def record(self, *, is_recent: bool = False) -> Iterator[Record]:
        """If it `is_recent`, the store is asked only for what this process knows to be new."""
        with in_turn(self._record.lock):
            was_held = self._record.is_held
            self._record.refresh(is_recent=is_recent or was_held)
            try:
                self._record.is_held = True
                yield self._record
            finally:
                self._record.is_held = was_held

    def kept(self, name: object, make: Callable[[], T]) -> T:
        """Something that lasts from step to step, until a scrub."""
        caches = self._record.caches
        found: T = caches.get(name) or caches.setdefault(name, make())
        return found

    def cut_off_at(self, history: Sequence[Entry], new: Sequence[Entry]) -> int | None:
        with self.record() as record:
            shown = self.errands.hidden(history)
            start = matching.cut_off_at(record, shown, new)
            return None if start is None else history.index(shown[start])

    def missing(self, history: Sequence[Entry], agent: str | None) -> list[Entry]:
        """What to add to the history of a run that has no new message, so that it resumes the last one."""
        if resuming.is_mid_turn(history) and not self.errands.are_possible:
            return []
        with self.record() as record:
            return resuming.missing(record, self.errands.hidden(history), agent)

    def results_at_pause(self, history: Sequence[Entry]) -> list[Entry]:
        """For a history that was saved between a reply and a pause, and is now given a new message."""
        with self.record() as record:
            return resuming.results_at_pause(record, history) if self.errands.are_possible else []

    def is_owed(self) -> bool:
        """Whether the model has yet to reply to the end of a call that it was told waits."""
        with self.record() as record:
            return bool(record.owed)

    def screen(self, tool: str) -> None:
        """Say that the framework checks this tool's results, which it cannot do for a late one."""
        with self.record() as record:
            if tool not in record.screened:
                self.session.add(note={NOTE: {"screened": tool}})

    def named(self, id: str | None) -> Node | None:
        with self.record(is_recent=True) as record:
            if node := record.by_id.get(id or ""):
                return node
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
            has_waited = errand_for(record, id) is not None or any(ask.key in record.waited for ask in asks)
            return has_waited or any(is_closed or ask.status in ("completed", "denied") for ask in asks)

    def follow(self, entries: Sequence[Entry]) -> Node | None:
        """Record the messages that are new, and return the last."""
        with self.record() as record:
            entries = self.errands.hidden(entries)
            self._at, new = self._find(record, entries)
            spoken = [entry for entry in new if entry.role in matching.SPOKEN]
            prompt = list(takewhile(lambda entry: entry.role == "user", reversed(spoken)))
            for entry in spoken:
                self._close_round(entries, is_new_turn=True)
                by = self._sight.by if entry in prompt else None
                self._at = self._add(entry, key=None if self._at else self._key, by=by)
            return self._at

    def recorded_reply(self, entries: Sequence[Entry], agent: Agent, lent: Collection[str] = ()) -> Any:
        """The reply that this agent has had to this history, in native form, or None if it must be asked.

        It may be an `Errand` instead, for one of the agent's tools or of those that it is `lent`.
        """
        by = Author(agent.name, agent.likeness)
        self._sight = Sight(by, agent.tool_names)
        with self.record() as record:
            self._note_errands(entries)
            given, entries = entries, self.errands.hidden(entries)
            at = self.follow(entries)
            replies = [node for node in record.children_of(at) if node.is_reply and not node.is_stale]
            own = [node for node in replies if self._owns(node)]
            if own and own[-1].native is not None and not own[-1].is_dropped:
                self._at = self.reply = own[-1]
                return self.reply.native
            if at and at.turn and replies:
                record.contest(at.turn, by)
            names = [agent.name, *([at.by.name] if at and at.by and at.is_reply else [])]
            company = frozenset(names).union(*(record.company.get(name, ()) for name in names))
            self._sight = Sight(by, agent.tool_names, company)
            is_owed = at is not None and any(ask.key in record.owed for ask in at.asks)
            if at and self.is_overtaken(at) and not is_owed:
                self._catch_up(at, entries)
            self._close_round(entries)
            # A deploy may have changed its instructions or tools while a call waited, so its name decides.
            is_idle = is_owed or bool(at and at.is_final and not (at.by and at.by.is_named_apart_from(by)))
            self._resumed_at = at if is_idle and record.owed else None
            if errand := self.errands.next(given, {*agent.tool_names, *lent}):
                self.reply = at if at and at.is_reply else self.reply
                return errand
            self._pause(entries, is_idle=is_idle)
            self._note_wording(entries)
            self._tip_when_asked = record.tip
            return None

    def _owns(self, node: Node) -> bool:
        return self._sight.owns(self._record, node, is_keyed=self._key is not None)

    def is_overtaken(self, node: Node) -> bool:
        """Whether the user has written again since a message."""
        sight = self._sight if self._sight.by else Sight(node.by)
        later = self._record.nodes[node.index + 1 :]
        return any(
            each.turn is each and each.marks != (node.turn or node).marks and sight.sees(each)
            for each in later
        )

    def _catch_up(self, at: Node, entries: Sequence[Entry]) -> None:
        """A message that a later one has overtaken is put after that one's turn, to get its own answer."""
        if at.is_reply:
            raise CounterfoilError(
                "superseded",
                f"The user has written again in the session {self.session.name!r} since this run stopped, "
                "and the model was told there of all that it had done. Nothing was run. Drop this request.",
            )
        self._close_round(entries, is_new_turn=True)
        self._at = at.parent
        self._at = self._add(Entry(at.message), key=at.key, by=self._sight.by)
        self.session.add(note={NOTE: {"dropped": [at.position]}})

    def request(self, entries: Sequence[Entry], agent: Agent) -> list[Entry]:
        """What to send in place of these."""
        with self.record(is_recent=True) as record:
            entries = self.errands.hidden(entries)
            align = self.kept("request", lambda: matching.Alignment(record))
            nodes = align(entries, self._at and self._at.root)
            self._note_results(entries, is_request=True)
            self._note_rewrites(entries, nodes)
            if record.agent != agent.version:
                ledger.describe(self.session, agent)
        with Setting(ledger.withheld_finder, self._kept_out):
            view = ledger.view(self.session)
        with self.record(is_recent=True) as record:
            # Another run may have used it meanwhile.
            nodes = align(entries, self._at and self._at.root)
            request = Request(record, view, self._sight, self.screened, entries, nodes)
            try:
                return request.entries(self.kept(LastRequest, LastRequest), self._at, self.session.policy)
            except BaseException:
                record.caches.pop(LastRequest, None)  # it is half made
                raise

    @property
    def _asker(self) -> Node | None:
        """The reply before the last."""
        earlier = self.reply.parent.lineage() if self.reply and self.reply.parent else ()
        return next((node for node in earlier if node.is_reply), None)

    @property
    def has_stubs(self) -> bool:
        asker = self._asker
        return bool(asker and any("handle" in (ask.output or ()) for ask in asker.asks))

    def stubbed(self, entries: Sequence[Entry]) -> list[Entry]:
        """After a reply: the large results that led to it, as stubs for the framework's own history.

        The framework was given them whole, so that its guardrails could read them.
        """
        if (asker := self._asker) is None:
            return []
        stubs = {
            ask.id: (ask, ask.output)
            for ask in asker.asks
            if ask.output and "handle" in ask.output and not (ask.told or ask.is_redone)
        }
        found = []
        for entry in _results_for(asker, entries) if stubs else ():
            if (id := entry.message["tool_call_id"]) in stubs:
                (ask, output), given = stubs[id], entry.message["content"]
                if output["text"] not in text_of(given) and self._stands_for(ask, given):
                    stub = result(id, output.get("blocks") or output["text"])
                    found.append(entry.showing(stub, is_error=entry.is_error))
        return found

    def _kept_out(self, session: str) -> Set[int | str] | None:
        with self.record() as record:
            return kept_out(record, self.screened) if session == self.session.name else None

    def withheld(self, session: str) -> Set[int | str] | None:
        """What `recall` must pass over, for the model that made the last reply."""
        if session != self.session.name or (reply := self.reply) is None:
            return None
        with self.record() as record:
            last = self.kept(LastRequest, LastRequest)
            if last.sight and last.sight.by == reply.by:
                return last.sight.withheld(record, {reply, *last.sources}, self.screened)
            return Sight(reply.by).withheld(record, {reply}, self.screened)

    def replied(
        self, entry: Entry, native: Any, usage: dict[str, Any] | None, stop: str | None, model: object
    ) -> None:
        """Record the model's reply, and why it stopped. Without `native` it is never given again."""
        with self.record() as record:
            if record.tip is not self._tip_when_asked:
                raise _overtaken(self.session)
            self._at = self.reply = self._add(
                entry, response(entry.message, usage, stop, model), native=native, by=self._sight.by
            )
            for tool in {ask.tool for ask in self.reply.asks if ask.tool in self.screened}:
                self.screen(tool)  # for a summary that is made outside any run
            # Refused at once, so that nobody is asked to approve one, or to run it elsewhere.
            for ask in [ask for ask in self.reply.asks if ask.is_cut_off]:
                with self.session.begin(ask.tool, ask.arguments, id=ask.id):
                    pass

    def end(self, entries: Sequence[Entry] = ()) -> None:
        """The run has its answer, so the same words begin a new one. `entries` may hold its last results."""
        with self.record() as record:
            if (reply := self.reply) is None:
                return
            self._note_errands(entries)
            entries = self.errands.hidden(entries)
            self._pause(entries)
            if not reply.is_final:
                if reply is record.open_reply:
                    self._give_results(record, entries)
                    self._note_results(entries)
                for ask in reply.asks:
                    ask.is_unchecked = False
                self.session.add(note={NOTE: {"ended": reply.position}})
            if reply.root:
                reply.root.is_delivered = True

    def fail(self, *, is_refusal: bool = False) -> None:
        """The run has failed. Given the same reply again, it would only fail again.

        A refusal may be a guardrail's, of results that the model has not been sent.
        """
        with suppress(CounterfoilError), self.record() as record:  # the run's own error matters more
            if self._is_paused:
                return
            self.errands.pause()  # the view may have been the first to say so
            if is_refusal and (reply := self.reply) and reply is record.open_reply:
                for ask in [] if any(ask.was_raised for ask in reply.asks) else reply.asks:
                    if ask.is_unsent:
                        self._retell(reply, ask, STOPPED)
            dropped: list[int] = []
            for node in self._at.lineage() if self._at else ():
                has_led_on = any(
                    not child.is_dropped and child.position not in dropped for child in node.children
                )
                has_begun = any(ask.key and not ask.is_cut_off for ask in node.asks)
                if has_led_on or has_begun or node is self._resumed_at or (dropped and node.is_reply):
                    break
                dropped.append(node.position)
            if dropped:
                self.session.add(note={NOTE: {"dropped": dropped}})

    def _find(self, record: Record, entries: Sequence[Entry]) -> tuple[Node | None, Sequence[Entry]]:
        """The last message that the record has, and the entries after it."""
        start = self.reply or matching.root_for(record, entries, self._key, self._owns)
        if self.reply:  # a filter may have rewritten everything, and the run still stands where it stood
            entries = matching.since(entries, self.reply)
        nodes = self.kept("history", lambda: matching.Alignment(record))(entries, start)
        last = next((at for at in reversed(range(len(nodes))) if nodes[at]), -1)
        return nodes[last] if last >= 0 else self.reply, entries[last + 1 :]

    def _add(self, entry: Entry, response: Message | None = None, **noted: Any) -> Node:
        siblings = self._record.children_of(self._at)
        parent = self._at.position if self._at else 0
        note = {name: value for name, value in {"id": entry.id, **noted}.items() if value is not None}
        message, key = response or entry.message, f"{NOTE}:{parent}:{len(siblings)}"
        was_first = self.session.add(message, key=key, note={NOTE: {"parent": parent, **note}})
        self._record.refresh(is_recent=was_first)
        if not was_first and not matching.is_for(entry, siblings[-1]):
            raise _overtaken(self.session)
        return siblings[-1]

    def _close_round(self, entries: Sequence[Entry], *, is_new_turn: bool = False) -> None:
        """The conversation goes on, so the calls that did not pass through the adapter need answers."""
        with self.record() as record:
            if (reply := record.open_reply) is None:
                return
            self._give_results(record, entries)
            if is_new_turn and not reply.has_ended:
                saved = {entry.message["tool_call_id"] for entry in _results_for(reply, entries)}
                for ask in reply.asks:
                    is_screened = ask.tool in self.screened or ask.tool in record.replaced
                    is_unchecked = ask.is_unchecked or (is_screened and not ask.is_passed)
                    if is_unchecked and ask.id not in saved and not ask.told:
                        self._retell(reply, ask, STOPPED)
            for call in () if all(ask.output for ask in reply.asks) else self._pending():
                if call.status == "pending" and self.reply is record.open_reply:
                    self.session.add(result(call.id, NOT_SHOWN))
                elif call.status != "interrupted":
                    self.session.deny(call.id, "The conversation went on before it was made.")

    def _pause(self, entries: Sequence[Entry], *, is_idle: bool = False) -> None:
        try:
            self.errands.pause(is_idle=is_idle)
        except Suspend:
            self._is_paused = True
            self._note_results(entries)  # those of the call's neighbours, which no request will hold
            raise

    def _pending(self) -> list[Call]:
        return [call for call in self.session.pending() if not self.errands.is_due(call)]

    def _note_errands(self, entries: Sequence[Entry]) -> None:
        """As `_note_results`, for the calls that have run as errands."""
        record = self._record
        for (reply, ask), entry in self.errands.latest_results(entries):
            given, key = entry.message["content"], str(ask.key)
            if reply is record.open_reply and not ask.is_fixed:
                ask.is_unchecked, ask.is_unsent, ask.is_passed = False, False, True
                if not self._stands_for(ask, given):
                    self._retell(reply, ask, given)
            elif key in record.postponed and ask.late and ask.late[0] in ("completed", "failed"):
                status, output = ask.late
                is_passed = self._stands_for(replace(ask, output=output), given)
                if not is_passed:
                    self.session.add(note={NOTE: {"screened": ask.tool}})
                if not is_passed or ask.tool in self.screened or ask.tool in record.screened:
                    is_short = len(text_of(given)) <= self.session.policy.inline_chars
                    told = output["text"] if is_passed else text_of(given) if is_short else NOT_SHOWN
                    ledger.follow_up(self.session, key, ask.tool, status, told)

    def _note_results(self, entries: Sequence[Entry], *, is_request: bool = False) -> None:
        """Where the framework has kept a result from the model, record what it has put in its place."""
        with self.record() as record:
            if (reply := record.open_reply) is None or not reply.asks:
                return
            given = {entry.message["tool_call_id"]: entry for entry in _results_for(reply, entries)}
            is_filtered = is_request and self._at is reply and not matching.since(entries, reply)
            for ask in reply.asks:
                if entry := given.get(ask.id):
                    ask.is_unchecked, ask.is_unsent, ask.is_passed = False, False, True
                    if not self._stands_for(ask, entry.message["content"]):
                        self._retell(reply, ask, entry.message["content"])
                elif is_filtered and not ask.told:
                    self._retell(reply, ask, NOT_SHOWN)

    def _stands_for(self, ask: Ask, given: Content) -> bool:
        """Whether the view's result may stand for the framework's, which then leaves out nothing of it."""
        output = ask.told or ask.output or {}
        shown, text = output.get("text", ""), text_of(given)
        if len(media_in(given)) < len(media_in(output.get("blocks") or "")):
            return False
        if shown in text or shown == valid_unicode(text):
            return not ask.told or shown == text
        with suppress(CounterfoilError):  # the owner has deleted it
            return "handle" in output and ledger.stored_text(self.session, output["handle"]) == text
        return True

    def _retell(self, reply: Node, ask: Ask, told: Content) -> None:
        if ask.key and ask.status in ("completed", "failed") and not (ask.is_fixed or ask.was_in_doubt):
            status: Any = ask.status
            ledger.retell(
                self.session, (reply.position, reply.asks.index(ask)), ask.key, ask.tool, status, told
            )

    def _note_rewrites(self, entries: Sequence[Entry], nodes: Sequence[Node | None]) -> None:
        """The same, for the last reply and what the user has said since."""
        recent = list(takewhile(lambda node: not node.is_reply, self._at.lineage())) if self._at else []
        reply = recent[-1].parent if recent else self._at
        for at in reversed(range(len(entries))):
            entry, node = entries[at], nodes[at]
            if entry.role == "user" and recent:
                node, recent = node or recent[0], recent[1:]
            elif entry.role != "assistant":
                continue
            elif node is not reply:
                return
            said = node and text_of((node.told or node.message)["content"] or "")
            if node and said and said not in text_of(entry.message["content"] or ""):
                self.session.add(note={NOTE: {"reworded": node.position, "message": entry.message}})
            if entry.role == "assistant":
                return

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
        waiting = {call.id: call.tool for call in self._pending() if call.status != "interrupted"}
        for entry in _results_for(reply, entries):
            id = entry.message["tool_call_id"]
            if (tool := waiting.pop(id, None)) is None:
                continue
            if entry.is_error or (tool in self.guarded and reply.native is not None):
                self.session.deny(id, text_of(entry.message["content"]))
            else:
                self.session.add(entry.message)


def _kept_out_of(journal: ledger.Journal) -> Set[int | str]:
    if not ledger.has_agents(journal):
        return set()
    record = Record(journal)
    record.refresh(is_recent=False)
    return kept_out(record, ())


ledger.withheld_readers.append(_kept_out_of)


def check_format(session: Session) -> None:
    if session.format != "openai-chat":
        raise CounterfoilError(
            "format_mismatch",
            f"An adapter keeps its messages as openai-chat, whatever the model, and {session.name!r} "
            f"holds {session.format}. Open a session under another name, and leave out `format`.",
        )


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
