"""`wrap --otel`: an SDK that the standard variables set up, and the trace context of a request's `_meta`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil import Attempt, CounterfoilError
from counterfoil.errors import needing
from counterfoil.mcp.protocol.jsonrpc import Message
from counterfoil.mcp.protocol.results import meta_of

with needing("otel", "--otel"):
    from opentelemetry import context, metrics, propagate, trace
    from opentelemetry.sdk._configuration import _OTelSDKConfigurator
    from opentelemetry.sdk.resources import OTELResourceDetector

    from counterfoil.telemetry import instrument

# The specification's defaults, which Python's SDK leaves to whoever sets it up.
_DEFAULTS = {
    "OTEL_TRACES_EXPORTER": "otlp",
    "OTEL_METRICS_EXPORTER": "otlp",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
}


@contextmanager
def exporting() -> Iterator[None]:
    """What is left is sent as the block ends, so the store must still be open then."""
    defaults = dict(_DEFAULTS)
    if "service.name" not in OTELResourceDetector().detect().attributes:
        defaults["OTEL_SERVICE_NAME"] = "counterfoil"
    unset = {name: value for name, value in defaults.items() if not os.environ.get(name)}
    os.environ.update(unset)
    try:
        _OTelSDKConfigurator().configure()  # type: ignore[no-untyped-call]
    except Exception as error:  # it has no error of its own
        message = f"The OTEL_ variables cannot be followed: {error}. Mend them, or leave out --otel."
        raise CounterfoilError("bad_telemetry", message) from error
    finally:
        for name in unset:  # a server that is started later must not inherit them
            del os.environ[name]
    instrument()
    try:
        yield
    finally:
        for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()):
            getattr(provider, "shutdown", lambda: None)()


@contextmanager
def continuing(request: Message) -> Iterator[None]:
    """Make the client's span the current one."""
    carrier = {name: value for name, value in meta_of(request.params).items() if isinstance(value, str)}
    token = context.attach(propagate.extract(carrier))
    try:
        yield
    finally:
        context.detach(token)


def passed_on(request: Message, attempt: Attempt) -> Message:
    """The request for the server, whose span is to nest in the call's."""
    carrier: dict[str, str] = {}
    with attempt.current():
        propagate.inject(carrier)
    if not carrier:
        return request
    params = {**request.params, "_meta": meta_of(request.params) | carrier}
    return Message.of({**request.body, "params": params}, request.is_strict)
