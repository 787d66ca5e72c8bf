"""One tool call of a framework, from its recorded intent to its recorded outcome."""

import asyncio
import inspect
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from counterfoil import Attempt, Result, Session, Suspend, aio, current_call
from counterfoil.adapters._messages import Answer, as_json, canonical, media_in, text_part
from counterfoil.adapters._record import NOTE, Ask
from counterfoil.adapters._threads import ToolThread, in_thread
from counterfoil.adapters._turn import Turn

EXTRAS = "adapter_extras"  # the field of a stored value that holds an answer's extras


@dataclass(frozen=True)
class Inside:
    """The call whose tool is running, for a sub-agent that the tool starts."""

    session: Session
    key: str
    reach: str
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

    def __init__(self, turn: Turn, id: str, tool: str, arguments: Any, declared: Mapping[str, Any]) -> None:
        self.turn, self.id, self.tool = turn, id, tool
        self._arguments, self._declared = as_json(arguments), declared
        self._has_arguments = arguments is not None
        self._ask: Ask | None = None
        self._writes = True
        self.thread = ToolThread()
        self.caller: object = turn  # what asks again when the framework retries a failure
        self.is_retry = False  # the framework says that it is retrying
        outer = inside.get()
        self._reach = outer.reach if outer else turn.session.name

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
        with self.turn.session.begin(name, arguments, **how) as attempt:
            if attempt.result:
                return self.make(self._recorded(attempt.result))
            try:
                with self._running(attempt):
                    value = tool()
            except Exception as error:
                return self._raised(attempt, error)
            return self._returned(attempt, value)

    async def arun(self, tool: Callable[[], Awaitable[Any]]) -> Any:
        if answer := await in_thread(self._final_answer):
            return self.make(answer)
        name, arguments, how = self._request()
        attempt = await aio.Session(self.turn.session).begin(name, arguments, **how)
        try:
            if attempt.result:
                return self.make(await _to_its_end(self._recorded, attempt.result))
            try:
                with self._running(attempt):
                    value = await tool()
            except asyncio.CancelledError:
                attempt.interrupt("it was cancelled")
                raise
            except Exception as error:
                return await _to_its_end(self._raised, attempt, error)
            return await _to_its_end(self._returned, attempt, value)
        finally:
            if self.thread.ended and attempt.result and attempt.result.status == "unknown":
                self.thread.ended.add_done_callback(partial(self._record_late, attempt))
            else:
                attempt.release()

    def run_own(self, tool: Callable[[str, str, str | None], Any]) -> Any:
        """For Counterfoil's own tools, which record themselves. `tool` takes a name, arguments and an id."""
        if answer := self._final_answer():
            return self.make(answer)
        name, arguments, how = self._request()
        return self.make(self._recorded(tool(name, arguments, how["id"])))

    def replay(self) -> Any:
        """For a call that is settled, and whose tool the framework does not run."""
        return self.make(self._final_answer() or self._recorded(None))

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
            reply = self.turn.reply = self.turn.reply or self._reply_that_asked()
            asks = [ask for ask in reply.asks if ask.id == self.id] if reply else []
            given = canonical(self._arguments)
            self._ask = min(asks, key=lambda ask: canonical(ask.arguments) != given, default=None)
            if self._ask and (self._ask.is_fixed or reply is not record.open_reply):
                return self._answer(self._ask)
            return None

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
        return ask.tool, ask.arguments, how | {"id": ask.id, "retry": retry}

    @contextmanager
    def _running(self, attempt: Attempt) -> Iterator[None]:
        outer = inside.set(Inside(self.turn.session, attempt.key, self._reach, {}))
        try:
            with attempt.current(), self.around():
                self._writes = current_call().effect == "write"
                yield
        finally:
            inside.reset(outer)

    def _raised(self, attempt: Attempt, error: Exception) -> Any:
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
        result = self._end(attempt, answer)
        attempt.deliver()  # counts only for a call that no message asked for
        if result.status == "unknown":
            return self.make(Answer(result.text, is_error=True))
        if result.text == answer.text:  # else it is behind a stub, or was not valid Unicode
            return value
        media = media_in(answer.content)
        return self.shorten(
            value, replace(answer, content=[text_part(result.text), *media] if media else result.text)
        )

    def _read_anything(self, value: Any) -> Answer:
        try:
            return self.read(value)
        except Suspend:
            raise
        except Exception:  # the effect is done, whatever the framework will make of its result
            return Answer(repr(value))

    def _record_late(self, attempt: Attempt, ended: Future[Any]) -> None:
        """The tool's thread has outlasted its caller. Until now, a retry has waited for it."""
        with attempt:
            error = ended.exception()
            if error is None and not inspect.isawaitable(ended.result()):
                self._end(attempt, self._read_anything(ended.result()))
            elif isinstance(error, Exception) and not isinstance(error, (Suspend, *self.pauses)):
                self._end(attempt, self.read_error(error))

    def _end(self, attempt: Attempt, answer: Answer) -> Result:
        is_plain = answer.extras is None and isinstance(answer.content, str)
        value = answer.content if is_plain else {EXTRAS: answer.extras}
        if self._ask:
            self._ask.failed_for = weakref.ref(self.caller) if answer.is_error else None
            self._ask.was_raised = False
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
        return Answer(output.get("blocks") or output["text"], extras, is_error=ask.status != "completed")


async def _to_its_end(write: Callable[..., Any], *arguments: Any) -> Any:
    """Run in a thread. A cancellation waits for it, or an outcome that is known would be left unknown."""
    writing = asyncio.ensure_future(in_thread(write, *arguments))
    try:
        return await asyncio.shield(writing)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.shield(writing), return_exceptions=True)
        raise
