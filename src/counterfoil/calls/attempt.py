"""One attempt at a call, from its recorded intent to its recorded outcome."""

import logging
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, NamedTuple, Self

from counterfoil import observer
from counterfoil.artifacts.catalog import Data
from counterfoil.calls import wording
from counterfoil.calls.in_doubt import is_interruption
from counterfoil.calls.outputs import Outputs, Stub
from counterfoil.calls.request import CallRequest, Result, result_of
from counterfoil.calls.settle import if_changed, record_outcome
from counterfoil.calls.state import Call, CallRow
from counterfoil.db.waiting import Deadline
from counterfoil.errors import CounterfoilError, Suspend
from counterfoil.ledger.events import Delivered, Intent, Output, Settled, Status, Suspended
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.outcomes import told
from counterfoil.system.interrupts import Setting, always, contextmanager
from counterfoil.values import Content, moment

_log = logging.getLogger("counterfoil")
_running: ContextVar[tuple["Attempt", ...]] = ContextVar("counterfoil_calls", default=())

_KEPT_OF_UNSTORED_CHARS = 2_000
_LONGEST_CAUSE_CHARS = 500


def current_call() -> Call:
    """The call whose tool is running. Its `key` is the one to pass downstream."""
    if not _running.get():
        raise CounterfoilError("no_call", "current_call() works only inside a tool that Counterfoil runs.")
    return _running.get()[-1]._describe()


def enclosing_keys() -> list[str]:
    return [attempt.key for attempt in _running.get()]


class Start(NamedTuple):
    intent: Intent
    at_ms: int
    is_told_unknown: bool  # so the view is fixed, and the outcome must come as a notice


class Attempt:
    """A call in the caller's hands, for code that runs tools itself. `Session.begin` gives one.

    If `result` is set the call is answered, and the tool must not run. Otherwise run it and say how it
    ended. Until `release`, which leaving a `with` block does, everyone takes the call to be alive.
    One thread at a time may use it, and that may be any thread.
    """

    def __init__(
        self,
        ledger: Ledger,
        journal: Journal,
        request: CallRequest,
        owner: int,
        state: Start | Result,
        to_deliver: CallRow | None = None,
    ) -> None:
        self._ledger, self._journal, self._request, self._owner = ledger, journal, request, owner
        self._if_dropped = weakref.finalize(self, ledger.db.owners.release, owner)
        # `with` does not look here. A debugger does, and must not end the call by dropping what it finds.
        vars(self)["__exit__"] = partial(Attempt.__exit__, weakref.proxy(self))
        self._deadline: Deadline | None = None  # all tries at recording one ending share it
        self._start = state if isinstance(state, Start) else None
        self._is_open = self._start is not None  # nothing has been recorded since the intent
        self._deliver_in = to_deliver and ledger.journal(to_deliver.session, to_deliver.session_name)
        self._outputs = self._new_outputs()
        self.result = state if isinstance(state, Result) else None
        self.key = state.intent.ref if isinstance(state, Start) else state.key
        self.id = self.key if request.id is None else request.id
        self._span = observer.active and self._show_to(observer.active)

    def __enter__(self) -> Self:
        return self

    @always
    def __exit__(self, *_: object) -> None:
        self.release()

    def run(self, tool: Callable[[], Any]) -> Result:
        """Run a tool unless the call is answered, and record how it ended."""
        if self.result:
            return self.result
        with self.running():
            value = tool()
            if isinstance(value, CoroutineType):
                value.close()
            if isinstance(value, (CoroutineType, AsyncGeneratorType)):
                raise TypeError(f"{self._request.tool} is async and was not run. Use counterfoil.aio.")
            self.complete(list(value) if isinstance(value, GeneratorType) else value)
        assert self.result
        return self.result

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the tool in this block: `current_call` works there, and an exception is recorded.

        A failure or an interruption ends up in `result`. `Suspend` and cancellations go on up.
        """
        ambient = sys.exception()
        try:
            with self.current():
                yield
        except BaseException as error:
            record_raised(self, error, ambient)
            if isinstance(error, Suspend) or not isinstance(error, Exception):
                raise

    def current(self) -> AbstractContextManager[None]:
        """Make this the call that `current_call` gives."""
        setting = Setting(_running, (*_running.get(), self))
        return _within(self._span, setting) if self._span else setting

    def complete(self, value: Any, *, content: Content | None = None) -> Result:
        """Record success. The model sees `content` if given: text, or the provider's content blocks.

        This never raises for a result that cannot be stored: the `Result` then has the code `not_stored`.
        After `interrupt` or `release`, it records a late result.
        """
        return self._end("completed", value, content)

    def fail(
        self, value: Any, *, content: Content | None = None, error: BaseException | None = None
    ) -> Result:
        """Record that the tool reported a failure. Otherwise as `complete`.

        If the report was made of an `error` that leaves the effect in doubt, the outcome is unknown instead.
        """
        if error and is_interruption(error, written=self._written):
            return self.interrupt(wording.error(error))
        return self._end("failed", value, content)

    def interrupt(self, cause: str) -> Result:
        """Record that the outcome is unknown. Until `release`, the tool counts as still running."""
        brief, tool = wording.clipped(cause, _LONGEST_CAUSE_CHARS).rstrip("."), self._request.tool
        writes = self._request.effect == "write"
        unknown = wording.unknown(self.key, tool, brief, self._request.advice)
        output = Output(text=unknown if writes else wording.interrupted(tool, brief))
        if self._is_open:
            self._deadline = None
            with suppress(CounterfoilError):  # an intent with no outcome reads as unknown too
                output = self._record_unknown(output, cause)
            self._end_span("unknown")
        self._is_open = False
        self.result = self.result or result_of(self.id, self.key, "unknown", output)
        return self.result

    def suspend(self) -> None:
        """Record that the tool is waiting, with no effect yet. Asking again under `id` continues it."""
        self._suspend([])

    def _suspend(self, waits_for: list[str]) -> None:
        if self._is_open:
            self._before_ending()
            self._is_open = False
            self._end_span("suspended")
            with self._journal.write() as writer:
                writer.append(Suspended(ref=self.key, refs=waits_for))

    def withdraw(self) -> None:
        """Record that the tool was never started after all, so that asking again runs it."""
        if self._is_open:
            self._before_ending()
            self._is_open = False
            self._end_span("not_run")
            output = Output(
                text=wording.not_run("it was withdrawn before it started. Call it again if needed.")
            )
            with suppress(CounterfoilError), self._journal.write() as writer:
                writer.append(Settled(ref=self.key, happened=False, by="owner", output=output))

    def is_large(self, text: str) -> bool:
        """Whether the policy puts this text behind a stub, as a result of this tool."""
        return self._outputs.is_large(text)

    def attach(
        self,
        data: Data,
        *,
        label: str | None = None,
        content_type: str | None = None,
        max_chars: int | None = None,
    ) -> Stub:
        """Store a part of the result along with the outcome, and return its `handle` and its stub's `text`.

        Show the stub only once `complete` or `fail` has returned without the code `not_stored`.
        """
        return self._outputs.attach(data, max_chars, label=label, content_type=content_type)

    def deliver(self) -> None:
        """Say that `result` has reached its reader. Until then, an identical write may be given it."""
        self._deliver(lambda: True)

    def _deliver(self, is_still_wanted: Callable[[], bool]) -> None:
        journal, self._deliver_in = self._deliver_in, None
        if journal is None:
            return
        # A lost mark costs one needless replay, and never a repeated effect.
        try:
            with suppress(CounterfoilError), journal.write(synced=False) as writer:
                if is_still_wanted():
                    writer.tx.allow_loss()
                    writer.append(Delivered(refs=[self.key]))
        finally:
            self._release_owner()

    def release(self) -> None:
        """Let go of the call. If it has not ended, its outcome is unknown."""
        try:
            if self._is_open:
                self.interrupt("its caller stopped before it ended")
            self._outputs.close()
        finally:
            self._release_owner()

    def _release_owner(self) -> None:
        self._ledger.db.owners.release(self._owner)
        self._if_dropped.detach()

    @property
    def _written(self) -> dict[str, Any] | None:
        return self._request.given if self._request.effect == "write" else None

    def _before_ending(self) -> None:
        if self._request.at_end:
            self._request.at_end(self.key)

    def _end(self, status: Status, value: Any, content: Content | None) -> Result:
        if self._start is None or (self.result and self.result.status != "unknown"):
            raise CounterfoilError("already_answered", f"The call {self.id} already has its result.")
        self._before_ending()
        self._is_open, self._deadline = False, None
        with self._outputs:
            try:
                output = self._outputs.of(value, content)
                self._record(status, output, self._outputs, tries=2)
            except Exception as error:  # whatever goes wrong here, the effect has happened
                output = self._record_without_result(status, value if content is None else content, error)
        self.result = result_of(self.id, self.key, status, output, _value=value)
        self._end_span(status, output.text, output.code)
        return self.result

    def _record_without_result(self, status: Status, content: Any, error: Exception) -> Output:
        _log.warning("The result of %s could not be stored: %s", self.key, error)
        self._outputs.close()
        start = self._outputs.start_of(content, _KEPT_OF_UNSTORED_CHARS)
        cause = told(error) if isinstance(error, CounterfoilError) else f"{wording.error(error)}."
        output = Output(
            text=wording.not_stored(start, wording.clipped(cause, _LONGEST_CAUSE_CHARS)), code="not_stored"
        )
        with suppress(CounterfoilError):  # then the ledger has only the intent, and says unknown
            self._record(status, output)
        return output

    def _record_unknown(self, output: Output, cause: str) -> Output:
        """A long cause, such as a command's output, is kept whole. What `attach` holds waits for a result."""
        if len(cause) > _LONGEST_CAUSE_CHARS:
            with suppress(CounterfoilError), self._new_outputs() as outputs:
                room = self._ledger.limits.stub_chars - len(output.text) - wording.NOTICE_CHARS
                stub = outputs.attach(cause, room)
                whole = Output(text=f"{output.text}\n{stub.text}", parts=[stub.handle])
                self._record("unknown", whole, outputs)
                return whole
        self._record("unknown", output)
        return output

    def _record(self, status: Status, output: Output, outputs: Outputs | None = None, tries: int = 1) -> None:
        assert self._start
        intent, _, is_told = self._start
        publish = outputs.publish if outputs else None
        ref, attempt, journal = intent.ref, intent.attempt, self._journal
        self._deadline = self._deadline or self._ledger.db.deadline()
        try:
            changed = if_changed(ref, journal.id, attempt)
            with journal.write(prefetch=[changed], deadline=self._deadline) as writer:
                record_outcome(
                    self._ledger, writer, ref, attempt, status, output, publish, is_told, intent.owner
                )
                for event in self._request.along if status == "completed" else ():
                    writer.append(event)
        except CounterfoilError:
            if tries == 1:
                raise
            self._record(status, output, outputs, tries - 1)
        if status == "completed" and self._request.effect == "write" and not intent.ask:
            self._deliver_in = journal

    def _new_outputs(self) -> Outputs:
        request = self._request
        return Outputs(
            self._ledger.catalog,
            request.inline_chars,
            tool=request.tool,
            server=request.server,
            session=self._journal.name,
            is_irreplaceable=True,
        )

    def _show_to(self, active: observer.Observer) -> observer.Span | None:
        request, attempt = self._request, self._start.intent.attempt if self._start else 0
        names = (self._journal.name, request.tool, self.id, self.key)
        seen = observer.Request(*names, request.given, request.effect, request.server, attempt)
        if (result := self.result) is None:
            return active.began(seen)
        active.answered(seen, result.status, result.text, result.code, replayed=result.replayed)
        return None

    def _end_span(self, status: str, text: str | None = None, code: str | None = None) -> None:
        if self._span:
            self._span.end(status, text, code)

    def _describe(self) -> Call:
        request = self._request
        return Call(
            id=self.id,
            key=self.key,
            session=self._journal.name,
            tool=request.tool,
            arguments=request.given,
            effect=request.effect,
            status="running",
            server=request.server,
            attempt=self._start.intent.attempt if self._start else 0,
            started=moment(self._start.at_ms) if self._start else None,
        )


@contextmanager
def _within(span: observer.Span, setting: Setting[Any]) -> Iterator[None]:
    with setting, span.current():
        yield


def run_to_its_end(begin: Callable[..., Attempt | None], tool: Callable[[], Any]) -> Result:
    """Begin a call, run it and deliver its result. No interrupt can fall between `begin` and the release."""
    attempt = begin(wait=True)
    assert attempt
    try:
        result = attempt.run(tool)
        attempt.deliver()
        attempt.release()
    except BaseException:
        attempt.release()
        raise
    return result


def delivery_of(attempt: Attempt) -> Callable[[Callable[[], bool]], None] | None:
    """`deliver`, if it has anything to write. Once it has the store, it asks whether it is still wanted."""
    return attempt._deliver if attempt._deliver_in else None


def record_raised(attempt: Attempt, error: BaseException, ambient: BaseException | None = None) -> None:
    """Record what an exception from the tool means: suspended, interrupted or failed."""
    if isinstance(error, Suspend):
        attempt._suspend([call.key for call in error.calls])
        return
    if is_interruption(error, ambient, attempt._written):
        result = attempt.interrupt(wording.error(error))
    else:
        result = attempt.fail(f"Error: {wording.error(error)}")
    attempt.result = replace(result, error=error)
