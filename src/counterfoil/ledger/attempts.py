"""One attempt at a call, from its recorded intent to its recorded outcome."""

import logging
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, NamedTuple, Self

from counterfoil.artifacts.catalog import Data, moment
from counterfoil.errors import CounterfoilError, Suspend
from counterfoil.ledger import wording
from counterfoil.ledger.events import Intent, Output, Settled, Status, Suspended
from counterfoil.ledger.interruptions import is_interruption
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.outputs import Content, Outputs, Stub
from counterfoil.ledger.requests import Request, Result, result_of
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.settling import record_outcome
from counterfoil.ledger.standing import Call, CallRow
from counterfoil.outcomes import told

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
        request: Request,
        owner: int,
        state: Start | Result,
        to_deliver: CallRow | None = None,
    ) -> None:
        self._ledger, self._journal, self._request, self._owner = ledger, journal, request, owner
        self._let_go = weakref.finalize(self, ledger.db.owners.release, owner)
        self._start = state if isinstance(state, Start) else None
        self._is_open = self._start is not None  # nothing has been recorded since the intent
        self._deliver_in = to_deliver and ledger.journal(to_deliver.session, to_deliver.session_name)
        self._outputs = self._new_outputs()
        self.result = state if isinstance(state, Result) else None
        self.key = state.intent.ref if isinstance(state, Start) else state.key
        self.id = self.key if request.id is None else request.id

    def __enter__(self) -> Self:
        return self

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
            self._raised(error, ambient)
            if isinstance(error, Suspend) or not isinstance(error, Exception):
                raise

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the call that `current_call` gives."""
        outer = _running.set((*_running.get(), self))
        try:
            yield
        finally:
            _running.reset(outer)

    def _raised(self, error: BaseException, ambient: BaseException | None = None) -> None:
        """Record what an exception from the tool means: suspended, interrupted or failed."""
        if isinstance(error, Suspend):
            self.suspend()
            return
        if is_interruption(error, ambient):
            result = self.interrupt(wording.error(error))
        else:
            result = self.fail(f"Error: {wording.error(error)}")
        self.result = replace(result, error=error)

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
        if error and is_interruption(error):
            return self.interrupt(wording.error(error))
        return self._end("failed", value, content)

    def interrupt(self, cause: str) -> Result:
        """Record that the outcome is unknown. Until `release`, the tool counts as still running."""
        brief, tool = wording.clipped(cause, _LONGEST_CAUSE_CHARS).rstrip("."), self._request.tool
        writes = self._request.effect == "write"
        text = wording.unknown(self.key, tool, brief) if writes else wording.interrupted(tool, brief)
        output = Output(text=text)
        if self._is_open:
            with suppress(CounterfoilError):  # an intent with no outcome reads as unknown too
                output = self._record_unknown(output, cause)
        self._is_open = False
        self.result = self.result or result_of(self.id, self.key, "unknown", output)
        return self.result

    def suspend(self) -> None:
        """Record that the tool is waiting, with no effect yet. Asking again under `id` continues it."""
        if self._is_open:
            self._is_open = False
            with self._journal.write() as writer:
                writer.append(Suspended(ref=self.key))

    def withdraw(self) -> None:
        """Record that the tool was never started after all, so that asking again runs it."""
        if self._is_open:
            self._is_open = False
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
        journal, self._deliver_in = self._deliver_in, None
        if journal:
            self._let_go.detach()  # the mark holds the call from here on
            self._ledger.deliveries.mark(
                journal, self.key, partial(self._ledger.db.owners.release, self._owner)
            )

    def release(self) -> None:
        """Let go of the call. If it has not ended, its outcome is unknown."""
        try:
            if self._is_open:
                self.interrupt("its caller stopped before it ended")
            self._outputs.close()
        finally:
            self._let_go()

    def _end(self, status: Status, value: Any, content: Content | None) -> Result:
        if self._start is None or (self.result and self.result.status != "unknown"):
            raise CounterfoilError("already_answered", f"The call {self.id} already has its result.")
        self._is_open = False
        with self._outputs:
            try:
                output = self._outputs.of(value, content)
                self._record(status, output, self._outputs, tries=2)
            except Exception as error:  # whatever goes wrong here, the effect has happened
                output = self._record_without_result(status, value if content is None else content, error)
        if status == "completed" and self._request.effect == "write" and not self._start.intent.ask:
            self._deliver_in = self._journal
        self.result = result_of(self.id, self.key, status, output, _value=value)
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

        def record(writer: Writer) -> None:
            record_outcome(
                self._ledger,
                writer,
                intent.ref,
                intent.attempt,
                status,
                output,
                publish,
                is_told,
                intent.owner,
            )
            for event in self._request.along if status == "completed" else ():
                writer.append(event)

        try:
            self._journal.change(record)
        except CounterfoilError:
            if tries == 1:
                raise
            self._record(status, output, outputs, tries - 1)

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
