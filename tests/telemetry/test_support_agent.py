"""The example service on real workers, with real clients and a real exporter. Only the model is scripted."""

import json
import os
import signal
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastapi  # noqa: F401 (once, and not in each worker)
import httpx2
import psycopg
import pydantic_ai.models.openai  # noqa: F401
import pytest
import uvicorn

import counterfoil
import tests.support.frameworks  # noqa: F401 (turns the frameworks' own telemetry off)
from counterfoil import observer
from tests.support import chat
from tests.support.crashes import exit_status, forked
from tests.support.mcp import PATIENCE_SECONDS, eventually
from tests.support.privacy import holds, traces
from tests.support.providers import Provider, Stream

pytestmark = [pytest.mark.sqlite, pytest.mark.postgresql]

ANN, BOB, REASON = "ann-4f1c", "bob-77d2", "the kettle leaks"
ASKING = f"Please refund order 7: {REASON}."
NOT_YET, CHECKING = "Our staff have still to approve it.", "Our staff will check your refund."


class Model:
    """It is slow to answer "Hello?" until the test lets it."""

    def __init__(self):
        self.is_thinking, self.may_answer = threading.Event(), threading.Event()

    def __call__(self, _, messages):
        last = str(messages[-1]["content"])
        if last == "Hello?":
            self.is_thinking.set()
            assert self.may_answer.wait(PATIENCE_SECONDS)
        if last.startswith("Please refund"):
            [call] = chat.asks((uuid.uuid4().hex, "refund", {"order": 7, "reason": REASON}))["tool_calls"]
            return self._streamed("tool_calls", {"tool_calls": [{"index": 0, **call}]})
        text = CHECKING if "is unknown" in last else NOT_YET if last in ("Any news?", "Hello?") else last
        return self._streamed("stop", {"content": text[:9]}, {"content": text[9:]})

    @staticmethod
    def _streamed(stop, *deltas):
        head = {"id": uuid.uuid4().hex, "object": "chat.completion.chunk", "created": 1, "model": "gpt-5"}
        choices = [*({"delta": {"role": "assistant", **delta}} for delta in deltas), {"delta": {}}]
        choices[-1]["finish_reason"] = stop
        return Stream([head | {"choices": [{"index": 0, **choice}]} for choice in choices])


@contextmanager
def payment_service():
    """Yields its URL and its refunds. It makes Ann's, and never says so."""
    refunds, closing = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            refund = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            refunds.append((refund["customer"], self.headers["Idempotency-Key"]))
            if refund["customer"] == ANN:
                closing.wait()
            else:
                self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", refunds
        finally:
            closing.set()
            server.shutdown()


class Worker:
    """A process with a port of its own, so that the test can choose who gets each request."""

    def __init__(self, **variables):
        def serve():
            os.environ.update(variables)
            observer.ledgers.clear()  # those of other tests
            config = uvicorn.Config("examples.support_agent.app:app", log_level="warning", ws="none")
            uvicorn.Server(config).run([listener])

        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._pid, url = forked(serve), f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.http = httpx2.Client(base_url=url, timeout=PATIENCE_SECONDS, headers={"Connection": "close"})

    def kill(self):
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            exit_status(self._pid)
            self._pid = None
            self.http.close()

    def sending(self, customer, text, key):
        headers = {"X-Customer": customer, "Idempotency-Key": key}
        return self.http.stream("POST", "/chats/1/messages", json={"text": text}, headers=headers)

    def send(self, customer, text, key):
        with self.sending(customer, text, key) as response:
            lines = list(response.raise_for_status().iter_lines())
        names, data = (
            [each[len(at) :] for each in lines if each.startswith(at)] for at in ("event: ", "data: ")
        )
        return list(zip(names, map(json.loads, data), strict=True))

    def transcript(self, customer):
        response = self.http.get("/chats/1/messages", headers={"X-Customer": customer})
        return None if response.status_code == 404 else [each["text"] for each in response.json()]

    def approvals(self):
        return self.http.get("/approvals", auth=("bo", "staff")).json()

    def approve(self, key, by):
        return self.http.post(f"/approvals/{key}", json={"granted": True}, auth=(by, "staff"))


def traces_in(database, location, *texts):
    """The tables or files that hold any of the texts."""
    if database == "sqlite":
        return traces(location, *texts)
    url, _, schema = location.partition("?schema=")
    with psycopg.connect(url) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema])
        rows = {
            name: connection.execute(f"TABLE {schema}.{name}").fetchall() for (name,) in tables.fetchall()
        }
    return [
        table
        for table, found in rows.items()
        if any(holds(v if isinstance(v, bytes) else str(v).encode(), *texts) for row in found for v in row)
    ]


@pytest.fixture
def service(location, receiver, monkeypatch):
    with ExitStack() as closing:
        model = Model()
        provider = closing.enter_context(Provider(model))
        payments, refunds = closing.enter_context(payment_service())
        settings = {
            "COUNTERFOIL_STORE": location,
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "OPENAI_API_KEY": "dummy",
            "SUPPORT_PAYMENTS_URL": payments,
            "SUPPORT_STAFF_PASSWORD": "staff",
            "SUPPORT_STALLED_SECONDS": "3600",
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
            "OTEL_METRIC_EXPORT_INTERVAL": "300",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
        }

        def start(**more):
            closing.callback((worker := Worker(**settings | more)).kill)
            return worker

        closing.callback(model.may_answer.set)
        yield start, model, refunds


def test_one_refund_is_made_whatever_people_clients_and_workers_do(service, receiver, database, location):
    start, model, refunds = service
    workers = one, other = start(), start()

    # Bob's refund goes well. It is asked for on one worker, and approved on the other.
    assert [name for name, _ in one.send(BOB, "Please refund order 7.", "b1")] == ["waiting"]
    [bobs] = other.approvals()
    assert other.http.post(f"/approvals/{bobs['key']}", json={"granted": True}).status_code == 401
    assert other.approve(bobs["key"], "bo").status_code == 200
    eventually(lambda: one.transcript(BOB) == ["Please refund order 7.", "Order 7 is refunded."])

    # Ann's waits. She sends her message again, and then writes while it waits.
    assert [name for name, _ in one.send(ANN, ASKING, "a1")] == ["waiting"]
    assert [name for name, _ in other.send(ANN, ASKING, "a1")] == ["waiting"]
    streamed = [("text", NOT_YET[:9]), ("text", NOT_YET[9:]), ("answer", NOT_YET)]
    assert other.send(ANN, "Any news?", "a2") == streamed
    [anns] = one.approvals()
    assert anns["arguments"] == {"order": 7, "reason": REASON}
    eventually(lambda: receiver.metric("counterfoil.approvals.waiting") == 1)

    # Her client hangs up while the model thinks, and tries the other worker.
    with one.sending(ANN, "Hello?", "a3"):
        assert model.is_thinking.wait(PATIENCE_SECONDS)
    model.is_thinking.clear()
    with ThreadPoolExecutor() as people:
        retry = people.submit(other.send, ANN, "Hello?", "a3")
        assert model.is_thinking.wait(PATIENCE_SECONDS)
        model.may_answer.set()
        assert retry.result()[-1] == ("answer", NOT_YET)
        said = [ASKING, "Any news?", NOT_YET, "Hello?", NOT_YET]
        assert one.transcript(ANN) == said

        # Two people approve at once.
        decisions = list(people.map(Worker.approve, workers, [anns["key"]] * 2, ["bo", "cy"]))
    assert sorted(response.status_code for response in decisions) == [200, 409]

    # The workers die once the money has moved, and a new one takes the chat up unasked.
    eventually(lambda: len(refunds) == 2)
    one.kill()
    other.kill()
    new = start(SUPPORT_STALLED_SECONDS="0")
    eventually(lambda: new.transcript(ANN) == [*said, CHECKING])
    eventually(lambda: receiver.metric("counterfoil.calls.unknown") == 1)
    eventually(lambda: receiver.metric("counterfoil.approvals.waiting") == 0)
    assert new.send(ANN, ASKING, "a4")[-1] == ("answer", CHECKING)  # the model asks again, and is held back
    assert refunds == [(BOB, bobs["key"]), (ANN, anns["key"])]
    assert anns["key"] in new.http.get("/inspector/unknown", auth=("bo", "staff"), follow_redirects=True).text
    assert new.http.get("/inspector/").status_code == 401

    # Ann is forgotten, and Bob is not.
    hers = (ANN, "Any news?", ASKING)
    assert traces_in(database, location, *hers)
    assert new.http.delete("/chats", headers={"X-Customer": ANN}).status_code == 204
    assert (new.transcript(ANN), len(new.transcript(BOB))) == (None, 2)
    assert traces_in(database, location, *hers) == []
    assert not holds(receiver.everything(), *hers, REASON)
    with counterfoil.open(location) as store:
        assert store.check().problems == []
