"""One tool call of a framework, from its recorded intent to its recorded outcome."""

import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from counterfoil import Attempt, CounterfoilError, Result, Session, Suspend, aio, current_call, observer
from counterfoil.adapters import _ledger as ledger
from counterfoil.adapters._errands import errand_for
from counterfoil.adapters._messages import (
    Answer,
    Content,
    as_json,
    canonical,
    content_of,
    media_in,
    text_part,
)
from counterfoil.adapters._record import NOTE, Ask, Node
from counterfoil.adapters._turn import Turn
from counterfoil.aio._driver import ToolThread, await_tool, deliver, in_thread
from counterfoil.doubt import doubt_in_report
from counterfoil.system.interrupts import Setting, contextmanager
from counterfoil.values import valid_unicode

EXTRAS = "adapter_extras"  # the field of a stored value that holds an answer's extras


@dataclass(frozen=True)
class Inside:
    """The call whose tool is running, for a sub-agent that the tool starts."""

    session: Session
    key: str
    reach: str  # holds cross between the sessions that share it
    root: str
    children: dict[str, Session]

    def child(self, label: str = "") -> Session:
        """The call has the same key when it runs again, so the sub-agent finds its session again."""
        name = f"{self.key}-{label}" if label else self.key
        return self.children.get(name) or self.children.setdefault(name, self.session.child(name))


inside: ContextVar[Inside | None] = ContextVar("counterfoil_inside", default=None)


class GuardedCall(ABC):
    """A subclass says how its framework's results are read and made."""

    pauses: ClassVar[tuple[type[BaseException], ...]] = ()  # what a tool raises to wait for an answer
    replays_wording = True  # whether what the framework makes of an exception can be given back as a result
    is_read_first = True  # a guardrail may read the result, so the framework gets it whole, and not its stub
    hears_of_failure = True  # whether the turn is told when the framework's run fails

    def __init__(self, turn: Turn, id: str, tool: str, arguments: Any, declared: Mapping[str, Any]) -> None:
        self.turn, self.id, self.tool = turn, id, tool
        self._arguments, self._declared = as_json(arguments), declared
        self._has_arguments = arguments is not None
        self._ask: Ask | None = None
        self._writes, self._began = True, time.monotonic()
        self.thread = ToolThread()
        self.caller: object = turn  # what asks again when the framework retries a failure
        self.is_retry = False  # the framework says that it is retrying
        self._redo: str | None = None
        outer = inside.get()
        self._reach, self._root = (outer.reach, outer.root) if outer else (turn.session.name, turn.root)

    @abstractmethod
    def read(self, value: Any) -> Answer:
        """What the tool's return value says. Raise `Suspend` if it says that the call is waiting."""

    @abstractmethod
    def make(self, answer: Answer) -> Any:
        """What to hand the framework for a recorded answer."""

    def shorten(self, value: Any, stub: Answer) -> Any:
        """What to hand the framework for a value that has just been stored behind a stub."""
        return self.make(stub)

    def read_error(self, error: Exception) -> Answer:
        return Answer(f"Error: {type(error).__name__}: {error}", is_error=True, cause=error)

    def around(self) -> AbstractContextManager[None]:
        """What the tool is to run in."""
        return nullcontext()

    def run(self, tool: Callable[[], Any]) -> Any:
        if answer := self._final_answer():
            return self.make(answer)
        name, arguments, how = self._request()
        attempt = self.turn.session.begin(name, arguments, **how)
        try:
            with attempt:
                return self._run_begun(attempt, tool)
        except BaseException:
            attempt.release()  # an interrupt may fall before the block has begun
            raise

    def _run_begun(self, attempt: Attempt, tool: Callable[[], Any]) -> Any:
        if attempt.result:
            return self.make(self._recorded(attempt.result))
        try:
            with self._running(attempt):
                value = tool()
        except Exception as error:
            return self._raised(attempt, error)
        value = self._returned(attempt, value)
        attempt.deliver()  # counts only for a call that no message asked for
        return value

    async def arun(self, tool: Callable[[], Awaitable[Any]]) -> Any:
        if answer := await in_thread(self._final_answer):
            return self.make(answer)
        name, arguments, how = self._request()
        attempt = await aio.Session(self.turn.session).begin(name, arguments, **how)

        async def running() -> Any:
            with self._running(attempt):
                return await tool()

        with self.thread.holding(
            attempt, partial(self._returned_late, attempt), partial(self._raised_late, attempt)
        ):
            if attempt.result:
                return self.make(await in_thread(self._recorded, attempt.result))
            value = await await_tool(
                attempt, running, partial(self._returned, attempt), partial(self._raised, attempt)
            )
            await deliver(attempt)
            return value

    def run_own(self, tool: Callable[[str, str, str | None], Any]) -> Any:
        """For Counterfoil's own tools, which record themselves. `tool` takes a name, arguments and an id."""
        if answer := self._final_answer():
            return self.make(answer)
        name, arguments, how = self._request()
        with Setting(ledger.withheld_finder, self.turn.withheld):
            result = tool(name, arguments, how["id"])
        return self.make(self._recorded(result))

    def replay(self) -> Any:
        """For a call that is settled, and whose tool the framework does not run."""
        return self.make(self._final_answer() or self._recorded(None))

    @property
    def is_waiting(self) -> bool:
        """Once it has returned: whether the record still has no answer to it."""
        return bool(self._ask and self._ask.output is None)

    @property
    def deferral(self) -> dict[str, Any] | None:
        """What `defer` has recorded of this call."""
        return self._ask.deferral if self._ask else None

    def defer(self, details: dict[str, Any]) -> None:
        """Record that the tool has done its part, and that the result will come from elsewhere."""
        self.turn.session.add(note={NOTE: {"deferred": current_call().key, "details": details}})

    def _final_answer(self) -> Answer | None:
        """Find the call in the record. An answer that the model may have seen only ever replays."""
        with self.turn.record() as record:
            if errand := errand_for(record, self.id):
                self._ask = errand.ask
                if errand.ask.is_fixed or errand.reply is not record.open_reply:  # what was told stands
                    self._ask, self._redo = replace(errand.ask, output=None), errand.ask.key
                self._admit()
                return None
            reply = self.turn.reply = self.turn.reply or self._reply_that_asked()
            asks = [ask for ask in reply.asks if ask.id == self.id] if reply else []
            given = canonical(self._arguments)
            self._ask = min(asks, key=lambda ask: canonical(ask.arguments) != given, default=None)
            if not (ask := self._ask) or not (ask.is_fixed or reply is not record.open_reply):
                self._admit()
                return None
            if reply and ask.undone and self._is_owed(reply, ask, record.replies[reply.number + 1 :]):
                self._redo = ask.undone
                at = [reply.position, reply.asks.index(ask)]
                self.turn.session.add(note={NOTE: {"redo": at, "key": ask.undone}})
                return None
            answer = self._answer(ask)
        if answer and (active := observer.active):  # no attempt is made, so none reports it
            request = observer.Request(
                self.turn.session.name, ask.tool, ask.id, ask.key or ask.id, ask.arguments
            )
            code = (ask.output or {}).get("code")
            active.answered(request, ask.status or "failed", answer.text, code, replayed=True)
        return answer

    def _admit(self) -> None:
        if self.turn.is_twin and ledger.writes(self.turn.session, self.tool, self._declared):
            raise CounterfoilError(
                "conflict",
                f"Another run has the same agent and the same message, so this one may be its double, and "
                f"did not call {self.tool}. If that tool only reads, declare it so. If both runs are to act, "
                "give each a session of its own, such as `session.child(name)`.",
            )
        if self._ask:
            self._ask.is_unsent, self._ask.is_unchecked = True, not self.hears_of_failure
            self._ask.is_passed = False

    def _is_owed(self, reply: Node, ask: Ask, later: list[Node]) -> bool:
        """Whether a call that turned out not to have happened must run now.

        Not if the model is still to answer, since it hears of that and decides. Nor if it has made up for it.
        """
        again = (each for node in later for each in node.asks if each.tool == ask.tool)
        is_made_up = any(each.status == "completed" for each in again)
        return bool(later) and not is_made_up and not self.turn.is_overtaken(reply)

    def _reply_that_asked(self) -> Any:
        """A run that goes on from the framework's saved state runs tools before it asks the model."""
        with self.turn.record() as record:
            asked = record.by_mark.get((self.id, self.tool, canonical(self._arguments)))
            by_id = (node for node in reversed(record.replies) if any(ask.id == self.id for ask in node.asks))
            return asked[-1] if asked else next(by_id, None)

    def _request(self) -> tuple[str, str, dict[str, Any]]:
        how: dict[str, Any] = {"id": None, "declared": self._declared, "reach": self._reach}
        if (ask := self._ask) is None:
            return self.tool, self._arguments, how
        # The call is known by what the model wrote, whatever has been made of that since.
        if self._has_arguments and canonical(ask.arguments) != canonical(self._arguments):
            how["rewritten"] = self._arguments
        # A failed write runs again only for the framework's own retry. For a run that is resumed, it replays.
        retry = ask.failed_for is not None and (self.is_retry or ask.failed_for() is self.caller)
        return ask.tool, ask.arguments, how | {"id": self._redo or ask.id, "retry": retry}

    @contextmanager
    def _running(self, attempt: Attempt) -> Iterator[None]:
        this = Inside(self.turn.session, attempt.key, self._reach, self._root, {})
        withheld = Setting(ledger.withheld_finder, self.turn.withheld)
        with Setting(inside, this), withheld, attempt.current(), self.around():
            self._writes, self._began = current_call().effect == "write", time.monotonic()
            yield

    def _raised(self, attempt: Attempt, error: Exception) -> Any:
        if isinstance(error, Suspend) and error.calls:
            return self._wait_with(attempt, error)
        if isinstance(error, (Suspend, *self.pauses)):
            attempt.suspend()
        elif (result := self._end(attempt, self.read_error(error))).status == "unknown" and self._writes:
            return self.make(Answer(result.text, is_error=True))  # raised, it would pass for a failure
        elif self._ask:
            self._ask.was_raised = self.replays_wording
        raise error

    def _returned(self, attempt: Attempt, value: Any) -> Any:
        try:
            answer = self._read_anything(value)
        except Suspend:
            attempt.suspend()
            return value
        if isinstance(answer.cause, Suspend) and answer.cause.calls:
            return self._wait_with(attempt, answer.cause)
        result = self._end(attempt, answer)
        if result.status == "unknown":
            return self.make(Answer(result.text, is_error=True))
        is_whole = (
            self.is_read_first and self._ask and not self._redo and valid_unicode(answer.text) == answer.text
        )
        if is_whole or result.text == answer.text:  # else it is behind a stub, or was not valid Unicode
            return value
        media = media_in(answer.content)
        return self.shorten(
            value, replace(answer, content=[text_part(result.text), *media] if media else result.text)
        )

    def _wait_with(self, attempt: Attempt, pause: Suspend) -> Any:
        """Its sub-agent waits for a person, so it does too."""
        ledger.record_raised(attempt, pause)
        return self.make(Answer(ledger.awaiting(attempt.key, self.tool), is_error=True))

    def _read_anything(self, value: Any) -> Answer:
        try:
            return self.read(value)
        except Suspend:
            raise
        except Exception:  # the effect is done, whatever the framework will make of its result
            return Answer(repr(value))

    def _returned_late(self, attempt: Attempt, value: Any) -> None:
        self._end(attempt, self._read_anything(value))

    def _raised_late(self, attempt: Attempt, error: Exception) -> None:
        if not isinstance(error, (Suspend, *self.pauses)):
            self._end(attempt, self.read_error(error))

    def _end(self, attempt: Attempt, answer: Answer) -> Result:
        is_plain = answer.extras is None and isinstance(answer.content, str)
        value = answer.content if is_plain else {EXTRAS: answer.extras}
        if self._ask:
            self._ask.failed_for = weakref.ref(self.caller) if answer.is_error else None
            self._ask.was_raised = False
        if answer.is_error and self._writes and not answer.cause:  # as from an MCP server, words are all
            seconds = time.monotonic() - self._began
            if doubt := doubt_in_report([answer.text], self._arguments, seconds):
                return attempt.interrupt(doubt)
        if answer.is_error:
            return attempt.fail(value, content=answer.content, error=answer.cause)
        return attempt.complete(value, content=answer.content)

    def _recorded(self, result: Any) -> Answer:
        with self.turn.record():
            answer = self._answer(self._ask) if self._ask else None
        return answer or Answer(result.text, is_error=result.status != "completed")

    def _answer(self, ask: Ask) -> Answer | None:
        if (output := ask.output) is None:
            return None
        if ask.wording:
            return ask.wording
        value = output.get("value")
        if "value_handle" in output and ask.status == "completed":  # too large to be in its event
            with self.turn.session.begin(ask.tool, ask.arguments, id=ask.key) as again:
                value = again.result and again.result.value
        extras = value.get(EXTRAS) if isinstance(value, dict) else None
        return Answer(self._content(ask, output), extras, is_error=ask.status != "completed")

    def _content(self, ask: Ask, output: dict[str, Any]) -> Content:
        content: Content = output.get("blocks") or output["text"]
        if (self.is_read_first or ask.told) and "handle" in output and not ask.is_redone:
            with suppress(CounterfoilError):  # the owner has deleted it
                whole = valid_unicode(ledger.stored_text(self.turn.session, output["handle"]))
                return content_of([text_part(whole), *media_in(content)])
        return content
