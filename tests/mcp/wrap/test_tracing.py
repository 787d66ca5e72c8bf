"""The trace context of a request, and `--otel`."""

import json
import os

import pytest

from tests.support.mcp import PATIENCE_SECONDS, wrapped
from tests.support.otlp import Receiver

TRACE, CLIENTS_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CONTEXT = {"traceparent": f"00-{TRACE}-{CLIENTS_SPAN}-01", "tracestate": "shop=1", "baggage": "region=eu"}


@pytest.fixture
def receiver(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", str(PATIENCE_SECONDS))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield receiver


def leave(running):
    running.client.hang_up()
    assert running.server.line() is None
    running.server.hang_up()
    assert running.client.process.wait(PATIENCE_SECONDS) == 0


def test_without_the_flag_the_context_passes_unchanged_and_nothing_is_exported(gateway, receiver):
    running = gateway()
    request = running.start("send", {}, CONTEXT)
    running.finish(request)
    leave(running)

    assert request["params"]["_meta"] == CONTEXT
    assert receiver.posts == []


def test_with_the_flag_a_calls_span_stands_between_the_clients_and_the_servers(gateway, receiver):
    running = gateway("--otel", "--server", "mail", env={"OTEL_RESOURCE_ATTRIBUTES": "service.name=desk"})
    keyed = {**CONTEXT, "counterfoil/key": "k"}
    request = running.start("send", {"to": "SECRET"}, keyed)
    running.finish(request, "SECRET")
    running.answered_here("send", {"to": "SECRET"}, keyed)
    for odd in ("nonsense", 7, None, ["a"]):
        running.run("look", {}, {"traceparent": odd, "baggage": odd})
    running.cancel(running.start("send", {"to": "another"}))
    running.assert_nothing_is_on_its_way()
    leave(running)

    sent, replayed, *looks, cancelled = receiver.spans()
    assert (sent.service, sent.name, sent.trace, sent.parent) == (
        "desk",
        "execute_tool send",
        TRACE,
        CLIENTS_SPAN,
    )
    assert sent.attributes["counterfoil.tool.server"] == "mail"
    assert request["params"] == {
        "name": "send",
        "arguments": {"to": "SECRET"},
        "_meta": {**keyed, "traceparent": f"00-{TRACE}-{sent.id}-01"},
    }
    assert (replayed["replayed"], replayed["key"], replayed.parent) == (True, sent["key"], CLIENTS_SPAN)
    assert [(look["status"], look.parent) for look in looks] == [("completed", "")] * 4
    assert cancelled["status"] == "unknown"
    assert (receiver.metric("counterfoil.calls"), receiver.metric("counterfoil.calls.unknown")) == (7, 1)
    assert b"SECRET" not in receiver.everything()


def test_an_exporter_to_the_console_stays_out_of_the_protocol(gateway, receiver):
    running = gateway("--otel", env={"OTEL_TRACES_EXPORTER": "console", "OTEL_METRICS_EXPORTER": "none"})
    running.run("send")
    leave(running)

    assert running.client.line() is None
    span = json.loads(running.client.log.read_text())
    assert (span["name"], span["resource"]["attributes"]["service.name"]) == (
        "execute_tool send",
        "counterfoil",
    )
    assert receiver.posts == []


def test_variables_that_cannot_be_followed_are_named(connect, location, receiver):
    client = connect(wrapped(location, ["cat"], "--otel"), env={"OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon"})

    assert client.process.wait(PATIENCE_SECONDS) == 1
    assert "Unsupported OTLP protocol 'pigeon'" in client.log.read_text()
    assert "Traceback" not in client.log.read_text()
