"""A session's calls under its policy: beginning, listing, denying and settling them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from counterfoil.context.builtins import RECALL, RESOLVE_CALL
from counterfoil.context.pieces import Ask
from counterfoil.context.policy import Policy, ToolPolicy, checked_effect, for_tool, tool_policy
from counterfoil.context.rounds import Rounds
from counterfoil.context.timeline import Timeline
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import calls, index, settling, wording
from counterfoil.ledger.attempts import Attempt
from counterfoil.ledger.events import AskRef, Effect, Event, Outcome, Output, Settler, Status
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.requests import Asked, Request, Result, is_scrubbed, parsed_arguments, result_of
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import Call, is_ref, list_calls, standing
from counterfoil.ledger.table import Action, State, asked_again

Functions = Mapping[str, Callable[..., Any]]
Arguments = Mapping[str, Any] | str | None
# Begins a call. It returns None only if it was told not to wait, and would have had to.
Begin = Callable[..., Attempt | None]

_UNDECLARED = ToolPolicy()
_BUILT_IN = {RECALL: ToolPolicy(effect="read"), RESOLVE_CALL: ToolPolicy(effect="idempotent")}
_MAY_RUN = ("pending", "interrupted", "suspended")


class Files(Protocol):
    """What calls need of the session's files."""

    def admit(self) -> None:
        """Apply the drift policy."""

    def declared(
        self, arguments: Mapping[str, Any], reads: Sequence[str], writes: Sequence[str]
    ) -> list[Event]:
        """What to record of the files that a call names, if it completes."""


class Runner:
    def __init__(self, ledger: Ledger, journal: Journal, policy: Policy, files: Files | None = None) -> None:
        self._ledger, self._journal, self.policy, self._files = ledger, journal, policy, files
        self.rounds = Rounds(ledger, self.request)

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
    ) -> Request:
        """`effect` outranks the policy, which outranks what the tool has `declared` of itself."""
        for name, value in {"tool": tool, "id": id, **names}.items():
            if not isinstance(value, str) and (value is not None or name == "tool"):
                raise CounterfoilError("invalid_input", f"A call's {name} must be text, not {value!r}.")
        own = _BUILT_IN.get(tool, _UNDECLARED) if declared is None else tool_policy(declared)
        how = for_tool(self.policy, tool, own)
        return Request(
            tool=tool,
            arguments=arguments,
            id=id,
            key=names.get("key") or None,
            server=names.get("server"),
            reach=names.get("reach"),
            effect=(how.effect or "write") if effect is None else checked_effect(effect),
            inline_chars=self.policy.inline_chars if how.inline_chars is None else how.inline_chars,
            once=bool(how.once),
            identity=how.identity,
            reconcile=how.reconcile,
            reads=how.reads or (),
            writes=how.writes or (),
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
        place: calls.Place | None = None,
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
                return calls.refuse(writer, replace(request, key=None), None, invalid.code, invalid.message)
            return asked

        return self._begin(request, find, wait=wait, place=place)

    def _begin(
        self, request: Request, find: calls.FindAsked, *, wait: bool, place: calls.Place | None = None
    ) -> Attempt | None:
        if self._files:
            self._files.admit()
        if self._files and (request.reads or request.writes):
            request = replace(
                request, along=self._files.declared(request.given, request.reads, request.writes)
            )
        return calls.begin(self._ledger, self._journal, request, find, wait=wait, place=place)

    def _unanswered(self) -> list[tuple[Ask, str]]:
        with self._journal.folded(Timeline) as timeline, self._ledger.db.read() as tx:
            return [(ask, self.rounds.status(tx, ask)) for ask in timeline.round if ask.output is None]

    def pending(self) -> list[Call]:
        return [self._described(ask, status) for ask, status in self._unanswered() if status in _MAY_RUN]

    def _described(self, ask: Ask, status: str) -> Call:
        request = self.rounds.request(ask)
        return Call(
            id=ask.wish.id,
            key=ask.ref,
            session=self._journal.name,
            tool=request.tool,
            arguments=request.arguments,
            effect=request.effect,
            status=status,
        )

    def due(self, functions: Functions) -> list[tuple[Begin, Callable[[], Any], Effect]]:
        """What stands between the open round and a view: how to begin each call, and what it then runs."""
        work: list[tuple[Begin, Callable[[], Any], Effect]] = []
        for ask, status in self._unanswered():
            request = self.rounds.request(ask)
            if status != "unknown" or request.reconcile:
                function = functions.get(request.tool)
                if declared := getattr(function, "counterfoil_declared", None):  # one of the file tools
                    request = self.request(request.tool, request.arguments, request.id, declared=declared)
                find = partial(self._find_due, request, ask, None if function else sorted(functions))
                begin = partial(self._begin, request, find)
                arguments = parsed_arguments(request.arguments, self._ledger.limits.json_depth)
                work.append((begin, partial(function or _is_missing, **arguments), request.effect))
        return work

    def _find_due(
        self, request: Request, ask: Ask, instead: list[str] | None, writer: Writer, _: AskRef | None
    ) -> Asked | Result | None:
        timeline = writer.folded(Timeline)
        if ask.at[0] < timeline.open.start:
            return self._overtaken(timeline, ask.at)
        asked = self._find(writer, request, ask.at)
        if isinstance(asked, Asked) and asked.ref is None and not ask.held_for and instead is not None:
            reason = f"there is no tool named {request.tool!r}. The tools are: {', '.join(instead)}."
            return calls.refuse(writer, request, asked, "unknown_tool", reason)
        return asked

    def _find(self, writer: Writer, request: Request, at: AskRef | None) -> Asked | Result | None:
        """A scrub passes over a call that is running, unknown or held. It must not go on with the marks."""
        asked = self.rounds.find(writer, request, at)
        if not isinstance(asked, Asked) or asked.is_answered:
            return asked
        ask = next(ask for ask in writer.folded(Timeline).latest[request.id or ""] if ask.at == asked.ask)
        now = self.rounds.standing(writer.tx, ask)
        may_start = now and (ask.held_for or asked_again(now.state, writes=now.row.writes) is Action.RESUME)
        if may_start and is_scrubbed(request.arguments):
            return self.rounds.refuse(writer, ask, "scrubbed", wording.SCRUBBED)
        return asked

    def _overtaken(self, timeline: Timeline, at: AskRef) -> Asked | Result:
        """Another worker has taken the session past this call. Its answer stands, and nothing may start."""
        ask = next((ask for ask in timeline.round_at(at[0]).asks if ask.at == at), None)
        if ask is None or ask.output is None:
            raise CounterfoilError("stale_call", "The session no longer holds this call. Take a new view.")
        if ask.status == "completed":
            return self.rounds.asked(timeline, ask)  # which replays, with the whole value
        status: Status = "unknown" if ask.status == "unknown" else "failed"
        ref = ask.ref or ask.held_for or ask.wish.id
        return result_of(ask.wish.id, ref, status, ask.output, replayed=True)

    def deny(self, id: str, reason: str) -> None:
        reason = f"the call was denied. {reason}".strip()
        with self._journal.write() as writer:
            asks = [ask for ask in writer.folded(Timeline).round if id in (ask.wish.id, ask.ref)]
            for ask in asks:
                if ask.output is None and self.rounds.status(writer.tx, ask) in (*_MAY_RUN, "invalid"):
                    self.rounds.refuse(writer, ask, "denied", reason)
                    return
            for ref in () if asks else self._refs_named(writer.tx, id):
                now = standing(self._ledger, writer.tx, ref)
                if now and now.state is State.SUSPENDED:
                    output = Output(text=wording.not_run(reason), code="denied")
                    writer.append(Outcome(ref=ref, status="denied", output=output))
                    return
        raise CounterfoilError(
            "not_pending", f"No call with the id {id!r} is waiting to run, so there is none to deny."
        )

    def _refs_named(self, tx: Transaction, id: str) -> list[str]:
        sql = "SELECT ref FROM identities WHERE name = ? AND session = ?"
        names = (index.under_id(id), index.held_under(id))
        named = [ref for name in names for (ref,) in tx.all(sql, name, self._journal.id)]
        return named or ([id] if is_ref(id) else [])

    def resolve(self, id: str, happened: bool, result: Any, by: Settler) -> None:
        ref = self._ref_to_settle(id)
        if by == "model":
            with self._ledger.db.read() as tx:
                if not settling.was_reported(tx, self._journal, ref):
                    raise settling.no_such_call(id)
        settling.settle(
            self._ledger,
            ref,
            happened=happened,
            result=result,
            by=by,
            inline_chars=self.policy.inline_chars,
            quiet_in=self._journal if by == "model" else None,
        )

    def _ref_to_settle(self, id: str) -> str:
        if not isinstance(id, str):
            raise settling.no_such_call(id)
        unknown = list_calls(self._ledger, "unknown", self._journal.id)
        if ref := settling.the_one(id, [call for call in unknown if call.id == id]):
            return ref
        with self._journal.folded(Timeline) as timeline, self._ledger.db.read() as tx:
            asked = [ref for ask in timeline.latest.get(id, ()) if (ref := ask.ref or ask.held_for)]
            return (asked or self._refs_named(tx, id) or [id])[0]


def _is_missing(**_: Any) -> None:
    raise LookupError("this tool is no longer offered")
