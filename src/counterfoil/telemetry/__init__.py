"""Spans and metrics through OpenTelemetry's API. There are none until `instrument` is called."""

import os

from counterfoil import observer
from counterfoil.errors import needing

with needing("otel", "Telemetry"):
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from counterfoil.telemetry._signals import Signals

__all__ = ["instrument", "uninstrument"]

_CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def instrument(
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    *,
    capture_content: bool | None = None,
) -> None:
    """Report on every store of this process, to these providers or the global ones. The last call counts.

    Arguments and results are left out unless `capture_content` is true. By default that follows
    `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT`.
    """
    if capture_content is None:
        mode = os.environ.get(_CAPTURE_CONTENT, "").strip().lower()
        capture_content = mode in ("span_only", "span_and_event", "true")
    observer.active = Signals(tracer_provider, meter_provider, capture_content=capture_content is True)


def uninstrument() -> None:
    """Stop reporting. A call that is running still ends its span."""
    observer.active = None
