"""A session's calls under its policy: beginning, listing, denying and settling them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from counterfoil.calls import approval, settle, wording
from counterfoil.calls.attempt import Attempt
from counterfoil.calls.begin import AwaitedAsk, FindAsked, begin, refuse
from counterfoil.calls.request import NEVER_STUBBED_CHARS, Asked, CallRequest, Result, is_scrubbed, result_of
from counterfoil.calls.state import (
    UNSTARTED,
    Call,
    CallState,
    copy_in,
    describe,
    is_ref,
    list_calls,
    state_of,
)
from counterfoil.calls.table import Action, State, asked_again
from counterfoil.context import postponed
from counterfoil.context.asked_calls import AskedCalls, function_for
from counterfoil.context.fold.rounds import Ask
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.policy import (
    Policy,
    ToolPolicy,
    advice_on_unknown,
    checked_effect,
    for_tool,
    tool_policy,
)
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index
from counterfoil.ledger.events import AskRef, Effect, Outcome, Output, Settler, Status, StoredEvent
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import parsed_arguments

Functions = Mapping[str, Callable[..., Any]]
Arguments = Mapping[str, Any] | str | None
# Begins a call. It returns None only if it was told not to wait, and would have had to.
Begin = Callable[..., Attempt | None]

_MAY_RUN = ("pending", "interrupted", "suspended", "approved", "not_run")


class Watcher(Protocol):
    """Takes the looks before and after a call."""

    def before(self, ref: str, directory: str) -> object: ...

    def after(self, ref: str) -> object: ...


class Files(Protocol):
    """What calls need of the session's files."""

    def admit(self) -> None:
        """Apply the drift policy."""

    def watcher_of(self, directory: str) -> Watcher: ...

    def declared(
        self, arguments: Mapping[str, Any], reads: Sequence[str], writes: Sequence[str]
    ) -> list[StoredEvent]:
        """What to record of the files that a call names, if it completes."""


class _Postponed(NamedTuple):
    call: Call
    request: CallRequest
    ask: Ask | None  # unless its id has been reused


class SessionCalls:
    def __init__(self, ledger: Ledger, journal: Journal, policy: Policy, files: Files | None = None) -> None:
        self._ledger, self._journal, self.policy, self._files = ledger, journal, policy, files
        self._inline_chars = policy.inline_chars if policy.recall else NEVER_STUBBED_CHARS
        self.asked = AskedCalls(ledger, self.request, pauses_at_unknown=policy.on_unknown == "pause")

    def request(
        self,
        tool: str,
        arguments: dict[str, Any],
        id: str | None,
        *,
        effect: Effect | None = None,
        declared: ToolPolicy | Mapping[str, Any] | None = None,
        rewritten: Mapping[str, Any] | None = None,
        retry: bool = False,
        syncs_first: bool = False,
        **names: str | None,
    ) -> CallRequest:
        """`effect` outranks the policy, which outranks what the tool has `declared` of itself."""
        for name, value in {"tool": tool, "id": id, **names}.items():
            if not isinstance(value, str) and (value is not None or name == "tool"):
                raise CounterfoilError("invalid_input", f"A call's {name} must be text, not {value!r}.")
        how = for_tool(self.policy, tool, None if declared is None else tool_policy(declared))
        return CallRequest(
            tool=tool,
            arguments=arguments,
            id=id,
            key=names.get("key") or None,
            server=names.get("server"),
            reach=names.get("reach"),
            effect=(how.effect or "write") if effect is None else checked_effect(effect),
            inline_chars=self._inline_chars if how.inline_chars is None else how.inline_chars,
            once=bool(how.once),
            approval=bool(how.approval),
            advice=advice_on_unknown(self.policy, how, at_a_gateway=bool(names.get("server"))),
            identity=how.identity,
            reconcile=how.reconcile,
            reads=how.reads or (),
            writes=how.writes or (),
            watch=str(how.watch) if how.watch else None,
            rewritten=None
            if rewritten is None
            else parsed_arguments(rewritten, self._ledger.limits.json_depth),
            retry=retry,
            syncs_first=syncs_first,
        )

    def begin(
        self,
        tool: str,
        arguments: Arguments,
        id: str | None,
        *,
        wait: bool,
        place: AwaitedAsk | None = None,
        **how: Any,
    ) -> Attempt | None:
        try:
            parsed, invalid = parsed_arguments(arguments, self._ledger.limits.json_depth), None
        except CounterfoilError as error:
            if not isinstance(arguments, str):
                raise
            parsed, invalid = {"invalid_arguments": arguments}, error  # a model wrote them, and is answered
        request = self.request(tool, parsed, id, **how)

        def find(writer: Writer, awaited: AskRef | None) -> Asked | Result | None:
            if awaited:
                timeline = writer.folded(Timeline)
                if all(ask.at != awaited for ask in timeline.latest.get(id or "", ())):  # the id was reused
                    return self._overtaken(timeline, awaited)
            asked = self._find(writer, request, awaited)
            if asked is None and invalid:
                return refuse(writer, replace(request, key=None), None, invalid.code, invalid.message)
            return asked

        return self._begin(request, find, wait=wait, place=place)

    def _begin(
        self, request: CallRequest, find: FindAsked, *, wait: bool, place: AwaitedAsk | None = None
    ) -> Attempt | None:
        watcher = self._files.watcher_of(request.watch) if self._files and request.watch else None
        if self._files:
            self._files.admit()
        if self._files and (request.reads or request.writes):
            request = replace(
                request, along=self._files.declared(request.given, request.reads, request.writes)
            )
        if not watcher or not request.watch:
            return begin(self._ledger, self._journal, request, find, wait=wait, place=place)
        watched = replace(request, at_end=watcher.after)
        attempt = begin(self._ledger, self._journal, watched, find, wait=wait, place=place)
        try:
            if attempt and not attempt.result:
                watcher.before(attempt.key, request.watch)
        except BaseException:
            if attempt:
                with attempt:
                    attempt.withdraw()
            raise
        return attempt

    def _open_calls(self) -> tuple[list[tuple[Ask, str]], list[_Postponed]]:
        """The asks that have no answer, each with its status, and the postponed calls that may go on."""
        with self._journal.folded(Timeline) as timeline, self._ledger.db.read() as tx:
            asks = [(ask, self.asked.status(tx, ask)) for ask in timeline.round if ask.output is None]
            later = [
                self._postponed(tx, timeline, now) for now in postponed.to_run(self._ledger, tx, timeline)
            ]
        if later:  # one that the model has just repeated runs as that ask, or it would need a second approval
            again = {self.asked.request(ask).digest for ask, status in asks if status == "pending"}
            later = [
                each for each in later if each.call.status != "approved" or each.request.digest not in again
            ]
        return asks, later

    def _postponed(self, tx: Transaction, timeline: Timeline, now: CallState) -> _Postponed:
        call = describe(tx, now)
        ask = next((ask for ask in timeline.latest.get(call.id, ()) if ask.ref == call.key), None)
        call = replace(call, id=now.row.ref, session=self._journal.name)
        return _Postponed(call, self.asked.request_by_key(tx, now), ask)

    def pending(self) -> list[Call]:
        asks, later = self._open_calls()
        calls = [each.call for each in later if each.call.status in _MAY_RUN]
        return calls + [self._described(ask, status) for ask, status in asks if status in _MAY_RUN]

    def pause_if_waiting(self, *, is_idle: bool = False) -> None:
        """As a view would. If the model `is_idle`, with nothing to answer, a postponed call counts too."""
        with self._journal.folded(Timeline) as timeline, self._ledger.db.read() as tx:
            self.asked.pause_if_waiting(tx, timeline)
            if is_idle:
                self.asked.pause_if_idle(tx, timeline)

    def _described(self, ask: Ask, status: str) -> Call:
        request = self.asked.request(ask)
        return Call(
            id=ask.use.id,
            key=ask.ref,
            session=self._journal.name,
            tool=request.tool,
            arguments=request.arguments,
            effect=request.effect,
            status=status,
        )

    def due(self, functions: Functions) -> list[tuple[Begin, Callable[[], Any], Effect]]:
        """What stands between the open round and a view: how to begin each call, and what it then runs."""
        asks, later = self._open_calls()
        work = [
            self._work(request, function_for(ask, functions) if ask else functions.get(call.tool), None)
            for call, request, ask in later
            if call.status != "unknown" or request.reconcile
        ]
        for ask, status in asks:
            request = self.asked.request(ask)
            if (status != "unknown" or request.reconcile) and not self._waits_inside(ask, status):
                function = function_for(ask, functions)
                work.append(self._work(request, function, ask, None if function else sorted(functions)))
        return work

    def _waits_inside(self, ask: Ask, status: str) -> bool:
        """Its sub-agent waits for a person, and would only pause again."""
        if status != "awaiting_approval":
            return False
        with self._ledger.db.read() as tx:
            now = self.asked.state_of(tx, ask)
        return bool(now and now.state is State.SUSPENDED)

    def _work(
        self,
        request: CallRequest,
        function: Callable[..., Any] | None,
        ask: Ask | None,
        instead: list[str] | None = None,
    ) -> tuple[Begin, Callable[[], Any], Effect]:
        if declared := getattr(function, "counterfoil_declared", None):  # one of the file tools
            request = self.request(request.tool, request.arguments, request.id, declared=declared)
        find: FindAsked = partial(self._find_due, request, ask, instead) if ask else lambda *_: None
        arguments = parsed_arguments(request.arguments, self._ledger.limits.json_depth)
        return (
            partial(self._begin, request, find),
            partial(function or _is_missing, **arguments),
            request.effect,
        )

    def _find_due(
        self, request: CallRequest, ask: Ask, instead: list[str] | None, writer: Writer, _: AskRef | None
    ) -> Asked | Result | None:
        timeline = writer.folded(Timeline)
        if ask.at[0] < timeline.open.start:
            return self._overtaken(timeline, ask.at)
        asked = self._find(writer, request, ask.at)
        if isinstance(asked, Asked) and asked.ref is None and not ask.held_for and instead is not None:
            reason = f"there is no tool named {request.tool!r}. The tools are: {', '.join(instead)}."
            return refuse(writer, request, asked, "unknown_tool", reason)
        return asked

    def _find(self, writer: Writer, request: CallRequest, at: AskRef | None) -> Asked | Result | None:
        """A scrub passes over a call that is running, unknown or held. It must not go on with the marks."""
        asked = self.asked.find(writer, request, at)
        if not isinstance(asked, Asked) or asked.is_answered:
            return asked
        ask = next(ask for ask in writer.folded(Timeline).latest[request.id or ""] if ask.at == asked.ask)
        now = self.asked.state_of(writer.tx, ask)
        may_start = now and (ask.held_for or asked_again(now.state, writes=now.row.writes) is Action.RESUME)
        if may_start and is_scrubbed(request.arguments):
            return self.asked.refuse(writer, ask, "scrubbed", wording.SCRUBBED)
        return asked

    def _overtaken(self, timeline: Timeline, at: AskRef) -> Asked | Result:
        """Another worker has taken the session past this call. Its answer stands, and nothing may start."""
        ask = next((ask for ask in timeline.round_at(at[0]).asks if ask.at == at), None)
        if ask is None or ask.output is None:
            raise CounterfoilError("stale_call", "The session no longer holds this call. Take a new view.")
        if ask.status == "completed":
            return self.asked.asked(timeline, ask)  # which replays, with the whole value
        status: Status = "unknown" if ask.status == "unknown" else "failed"
        ref = ask.ref or ask.held_for or ask.use.id
        return result_of(ask.use.id, ref, status, ask.output, replayed=True)

    def deny(self, id: str, reason: str) -> None:
        reason = f"the call was denied. {reason}".strip()
        output = Output(text=wording.not_run(reason), code="denied")
        with self._journal.write() as writer:
            ask, now = self._to_deny(writer, id)
            waiting = approval.behind(self._ledger, writer.tx, now) if now else []
            if ask:
                self.asked.refuse(writer, ask, "denied", reason)
            elif now:
                writer.append(Outcome(ref=now.row.ref, status="denied", output=output))
        for call in waiting:
            if call != now:  # its sub-agent's, which nothing would ever run
                approval.withdraw(self._ledger, call, output)

    def _to_deny(self, writer: Writer, id: str) -> tuple[Ask | None, CallState | None]:
        """An ask of the open round, with its own call if it has one; or else a call alone."""
        tx, timeline = writer.tx, writer.folded(Timeline)
        asks = [
            ask for ask in timeline.round if id in (ask.use.id, ask.ref) and ask.ref not in timeline.postponed
        ]
        later = [ask.ref for ask in timeline.latest.get(id, ()) if ask.ref and ask.ref in timeline.postponed]
        refs = [] if asks else later or self._refs_named(tx, id)
        for ref in [ask.ref for ask in asks if ask.ref] + refs:  # a fork may be starting it
            tx.lock(ref.encode())
        for ask in asks:
            if ask.output is None and self.asked.status(tx, ask) in (*_MAY_RUN, *UNSTARTED, "invalid"):
                return ask, self.asked.state_of(tx, ask) if ask.ref else None
        for ref in refs:
            now = copy_in(self._ledger, tx, ref, self._journal.id) and state_of(self._ledger, tx, ref)
            if now and now.row.state in ("suspended", *UNSTARTED):
                return None, now
        raise CounterfoilError(
            "not_pending", f"No call with the id {id!r} is waiting to run, so there is none to deny."
        )

    def _refs_named(self, tx: Transaction, id: str) -> list[str]:
        names = (index.under_id(id), index.held_under(id))
        named = [ref for name in names if (ref := index.call_under(tx, self._journal.id, name))]
        return named or ([id] if is_ref(id) else [])

    def resolve(self, id: str, happened: bool, result: Any, by: Settler) -> None:
        ref = self._ref_to_settle(id)
        if by == "model":
            with self._ledger.db.read() as tx:
                if not settle.was_reported(tx, self._journal, ref):
                    raise settle.no_such_call(id)
        settle.settle(
            self._ledger,
            ref,
            happened=happened,
            result=result,
            by=by,
            inline_chars=self._inline_chars,
            quiet_in=self._journal if by == "model" else None,
        )

    def _ref_to_settle(self, id: str) -> str:
        if not isinstance(id, str):
            raise settle.no_such_call(id)
        unknown = list_calls(self._ledger, "unknown", self._journal.id)
        if ref := settle.the_one(id, [call for call in unknown if call.id == id]):
            return ref
        with self._journal.folded(Timeline) as timeline, self._ledger.db.read() as tx:
            asked = [ref for ask in timeline.latest.get(id, ()) if (ref := ask.ref or ask.held_for)]
            return (asked or self._refs_named(tx, id) or [id])[0]


def _is_missing(**_: Any) -> None:
    raise LookupError("this tool is no longer offered")
