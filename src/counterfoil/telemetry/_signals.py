"""A span and a count for each request of a call, named as the GenAI conventions name a tool's execution."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial, wraps
from importlib.metadata import version
from typing import Any, ParamSpec

from opentelemetry import context, metrics, trace
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation
from opentelemetry.trace import StatusCode, TracerProvider

from counterfoil import observer
from counterfoil.errors import CounterfoilError
from counterfoil.observer import Request
from counterfoil.store import Store
from counterfoil.system.interrupts import contextmanager
from counterfoil.values import strict_json, valid_unicode

P = ParamSpec("P")

_log = logging.getLogger("counterfoil")

_BUCKETS_SECONDS = [0.01 * 2**power for power in range(14)]  # as the conventions advise
_ERROR_TYPES = {"failed": "tool_error", "unknown": "outcome_unknown", "interrupted": "interrupted"}
# By the status of the calls that each counts.
_GAUGES = {
    "unknown": ("counterfoil.calls.unknown", "Unknown calls that wait to be settled."),
    "awaiting_approval": ("counterfoil.approvals.waiting", "Calls that wait for an approval."),
}


def _harmless(report: Callable[P, None]) -> Callable[P, None]:
    """A provider runs the owner's samplers and processors, and their faults must not change a call."""

    @wraps(report)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            report(*args, **kwargs)
        except Exception:
            _log.exception("Telemetry failed. The call is not affected.")

    return guarded


class Signals:
    """The `Observer`."""

    def __init__(
        self, tracers: TracerProvider | None, meters: MeterProvider | None, *, capture_content: bool
    ) -> None:
        self.capture_content = capture_content
        self.tracer = trace.get_tracer("counterfoil", version("counterfoil"), tracers)
        self.meters, meter = meters, metrics.get_meter("counterfoil", version("counterfoil"), meters)
        self.calls = meter.create_counter("counterfoil.calls", "{call}", "Requests for a tool call.")
        self.durations = meter.create_histogram(
            "gen_ai.execute_tool.duration",
            "s",
            "How long a tool ran.",
            explicit_bucket_boundaries_advisory=_BUCKETS_SECONDS,
        )
        self._settled = meter.create_counter("counterfoil.calls.settled", "{call}", "Unknown calls settled.")
        self._decided = meter.create_counter("counterfoil.approvals.decided", "{call}", "Grants and denials.")
        self._pruned = meter.create_counter(
            "counterfoil.tokens.pruned", "{token}", "An estimate of the tokens taken out of views."
        )
        for status, (name, about) in _GAUGES.items():
            meter.create_observable_gauge(name, [partial(_waiting, status, meters)], "{call}", about)

    def began(self, request: Request) -> "CallSpan":
        return CallSpan(self, request)

    def answered(self, request: Request, status: str, text: str, code: str | None, *, replayed: bool) -> None:
        CallSpan(self, request, replayed=replayed).end(status, text, code)

    @_harmless
    def settled(self, request: Request, *, happened: bool, by: str) -> None:
        how: dict[str, Any] = {
            "gen_ai.tool.name": valid_unicode(request.tool),
            "counterfoil.call.status": "completed" if happened else "not_run",
            "counterfoil.call.settled_by": by,
        }
        self._settled.add(1, how)
        self.tracer.start_span(f"resolve {how['gen_ai.tool.name']}", attributes=_names(request) | how).end()

    @_harmless
    def decided(self, request: Request, *, granted: bool) -> None:
        """Who decided, and why, are in the store alone."""
        how: dict[str, Any] = {
            "gen_ai.tool.name": valid_unicode(request.tool),
            "counterfoil.call.status": "approved" if granted else "denied",
        }
        self._decided.add(1, how)
        self.tracer.start_span(f"approve {how['gen_ai.tool.name']}", attributes=_names(request) | how).end()

    @_harmless
    def pruned(self, tokens: int, method: str) -> None:
        if tokens > 0:  # a result that is put back for a program makes the view longer
            self._pruned.add(tokens, {"counterfoil.pruning.method": method})


class CallSpan:
    def __init__(self, signals: Signals, request: Request, *, replayed: bool = False) -> None:
        self._signals, self._request, self._replayed = signals, request, replayed
        self._span: trace.Span = trace.INVALID_SPAN
        self._began, self._has_ended = time.monotonic(), False
        self._raised: str | None = None
        self._start(None)

    @_harmless
    def _start(self, parent: context.Context | None) -> None:
        attributes = {"gen_ai.operation.name": "execute_tool", **_names(self._request)}
        name = f"execute_tool {attributes['gen_ai.tool.name']}"
        self._span = self._signals.tracer.start_span(name, parent, attributes=attributes)
        if self._signals.capture_content and self._span.is_recording():
            given = self._request.arguments
            text = valid_unicode(given) if isinstance(given, str) else strict_json(given)
            self._span.set_attribute("gen_ai.tool.call.arguments", text)

    @contextmanager
    def current(self) -> Iterator[None]:
        token = context.attach(trace.set_span_in_context(self._span))
        try:
            yield
        except BaseException as error:
            self._raised = type(error).__qualname__  # its message may quote an argument
            raise
        finally:
            context.detach(token)

    @_harmless
    def end(self, status: str, text: str | None = None, code: str | None = None) -> None:
        request, signals, is_late = self._request, self._signals, self._has_ended
        self._has_ended = True
        if is_late:  # the span that said "unknown" has gone out
            self._start(trace.set_span_in_context(self._span))
        if code == "denied":
            status = "denied"
        elif status == "unknown" and request.effect in ("read", "idempotent"):
            status = "interrupted"
        how: dict[str, Any] = {
            "counterfoil.call.status": status,
            "counterfoil.call.ran": request.attempt > 0 and status != "not_run",
            "counterfoil.call.replayed": self._replayed,
            "counterfoil.call.held": code == "held_back",
        }
        # A model can make up any number of names, and each would be a series of its own.
        tool = {"gen_ai.tool.name": "_OTHER" if code == "unknown_tool" else valid_unicode(request.tool)}
        error = {}
        if status in _ERROR_TYPES:
            error["error.type"] = code or self._raised or _ERROR_TYPES[status]
            self._span.set_status(StatusCode.ERROR)
        effect = {"counterfoil.tool.effect": request.effect} if request.effect else {}
        signals.calls.add(1, tool | effect | how)
        if how["counterfoil.call.ran"] and not is_late:
            within = trace.set_span_in_context(self._span)  # for an exemplar
            signals.durations.record(time.monotonic() - self._began, tool | error, within)
        self._span.set_attributes(how | error | ({"counterfoil.call.late": True} if is_late else {}))
        if signals.capture_content and text is not None:
            self._span.set_attribute("gen_ai.tool.call.result", valid_unicode(text))
        self._span.end()


def _names(request: Request) -> dict[str, Any]:
    texts = {
        "gen_ai.conversation.id": request.session,
        "gen_ai.tool.name": request.tool,
        "gen_ai.tool.call.id": request.id,
        "counterfoil.call.key": request.key,
        "counterfoil.tool.effect": request.effect,
        "counterfoil.tool.server": request.server,
    }
    names: dict[str, Any] = {name: valid_unicode(text) for name, text in texts.items() if text is not None}
    return names | ({"counterfoil.call.attempt": request.attempt} if request.attempt else {})


def _waiting(status: str, meters: MeterProvider | None, _: CallbackOptions) -> Iterator[Observation]:
    """Read from the stores, since a worker that is killed in a call can report nothing.

    A provider keeps a gauge for good, so this asks whether that provider is still the one to report to.
    """
    active, default = observer.active, metrics.get_meter_provider()
    if not isinstance(active, Signals) or (active.meters or default) is not (meters or default):
        return
    counts: dict[str, dict[str, int]] = {}
    for ledger in filter(None, (held() for held in observer.ledgers.valuerefs())):
        store = Store(ledger)
        try:
            waiting = len(store.calls(status=status, waits=True))
        except CounterfoilError as error:
            if error.code != "closed":
                _log.warning("The calls that wait could not be counted: %s", error)
            continue
        counts.setdefault(store.tenant, {})[store.location] = waiting  # a store may be open twice
    for tenant, by_store in counts.items():
        yield Observation(sum(by_store.values()), {"counterfoil.tenant": tenant})
