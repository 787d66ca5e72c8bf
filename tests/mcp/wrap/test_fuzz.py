"""Seeded nonsense from both sides of a gateway. A failure's name holds its seed; FUZZ_SEEDS asks for more."""

import json
import os
import random
import threading
from collections import Counter

import pytest

from counterfoil import CounterfoilError, Limits
from counterfoil.mcp.http.sse import Events
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.lines import Lines
from counterfoil.mcp.protocol.relay import Relay
from counterfoil.mcp.wrap.gateway import Gateway
from counterfoil.mcp.wrap.settings import Settings
from tests.support.mcp import eventually, strictly

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "10")))
LIMITS = Limits(message_bytes=60_000)
TOOLS = [{"name": "send"}, {"name": "look", "annotations": {"readOnlyHint": True}}]
ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    float("nan"),
    "",
    "\ud83d",
    "\x00",
    "t",
    "x" * 30_000,
    [],
    [[]],
    {},
    {"": {}},
]
ODD += ["x" * 70_000, json.loads("[" * 250 + "]" * 250)]
TEXT = {"type": "text", "text": "line\n" * 6_000}
RESOURCE = {"type": "resource", "resource": {"uri": "a:b", "text": "line\n" * 6_000}}
ANSWERS = [
    {"result": {"content": [{"type": "text", "text": "done"}], "isError": False, "_meta": {}}},
    {"result": {"content": [TEXT, {"type": "image", "data": ""}], "structuredContent": {"a": TEXT["text"]}}},
    {"result": {"content": [RESOURCE, {"type": "resource_link", "uri": "a:b"}], "isError": True}},
    {"result": {"content": [TEXT], "_meta": {"counterfoil/outcome": {"status": "failed", "data": {}}}}},
    {"result": {"task": {"taskId": "t"}}},
    {"result": {"taskId": "t", "status": "completed", "result": {"content": [TEXT]}}},
    {"result": {"taskId": "t", "status": "cancelled"}},
    {"error": {"code": -32603, "message": "Timed out."}},
    {"error": {"code": 1, "message": "No."}},
]


def mutated(rng, value):
    """A copy in which one member, at any depth, is gone or odd."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.2:
        return rng.choice(ODD)
    copy, place = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del copy[place]
    else:
        copy[place] = mutated(rng, value[place])
    return copy


def garbled(rng, data):
    at = rng.randrange(len(data))
    return (
        data[:at]
        + rng.choice([b"", b"\xff", b'"', b"\\", b"\r", b"}", b"\n"])
        + rng.choice([b"", data[at + 1 :]])
    )


def in_pieces(rng, data):
    cuts = sorted(rng.randrange(len(data)) for _ in range(rng.randrange(4)))
    return [piece for start, end in zip([0, *cuts], [*cuts, None], strict=True) if (piece := data[start:end])]


class Storm:
    def __init__(self, store, seed):
        self.rng = random.Random(seed)
        self.to_client, self.to_server, self.unanswered = [], [], []
        self.owed, self.excused = set(), set()
        self.relay = Relay(lambda data: self.to_client.append(data) or True, self.server_hears)
        self.lines = {self.relay.from_client: Lines(LIMITS), self.relay.from_server: Lines(LIMITS)}
        Gateway(store, Settings(server="fuzz"), self.relay)

    def server_hears(self, message):
        self.to_server.append(message)
        if message.is_request and message.method == "tools/list" and isinstance(message.id, str):
            self.relay.from_server(jsonrpc.Message.of({"id": message.id, "result": {"tools": TOOLS}}))
        elif message.is_request:
            self.unanswered.append(message)

    def send(self, take, body):
        """Returns whether its envelope was left whole."""
        rng, fate = self.rng, self.rng.random()
        if fate < 0.5:
            part = next(name for name in ("params", "result", "error") if name in body)
            body = body | {part: mutated(rng, body[part])}
        body = {"jsonrpc": "2.0", **(body if fate < 0.9 else {"id": 0, **body})}
        data = json.dumps(
            mutated(rng, body) if fate > 0.95 else [body] if 0.8 < fate < 0.85 else body
        ).encode()
        for piece in in_pieces(rng, (garbled(rng, data) if 0.9 < fate <= 0.95 else data) + b"\n"):
            for line in self.lines[take].feed(piece):
                take(jsonrpc.parse(line, LIMITS))
        return fate <= 0.9

    def ask(self, number):
        rng, key = self.rng, self.rng.randrange(15)
        meta = rng.choice([{}, {"counterfoil/key": f"k{key}"}, {"callId": f"c{key}", "threadId": "other"}])
        call = {"name": rng.choice(["send", "send", "look"]), "arguments": {"n": key}, "_meta": meta}
        method, params = rng.choice(
            [
                *[("tools/call", call)] * 6,
                ("tools/call", call | {"task": {}}),
                ("tools/call", {"name": "recall", "arguments": {"search": "line", "offset": 0}}),
                ("tools/call", {"name": "resolve_call", "arguments": {"call": "c1", "happened": True}}),
                *[
                    (method, {"taskId": "t"})
                    for method in ("tasks/get", "tasks/result", "tools/list", "ping")
                ],
            ]
        )
        if self.send(self.relay.from_client, {"id": number, "method": method, "params": params}):
            self.owed.add(number)

    def step(self, number):
        rng, move = self.rng, self.rng.random()
        if move < 0.5 or not self.unanswered:
            self.ask(number)
            return
        request = rng.choice(self.unanswered)
        if move < 0.58:
            self.excused.add(request.id)
            cancel = {"method": "notifications/cancelled", "params": {"requestId": request.id}}
            self.send(self.relay.from_client, cancel)
        elif move < 0.62:
            self.send(self.relay.from_server, {"method": "notifications/tools/list_changed", "params": {}})
        else:
            self.unanswered.remove(request)
            answer = {"result": {"tools": TOOLS}} if request.method == "tools/list" else rng.choice(ANSWERS)
            self.send(self.relay.from_server, {"id": request.id, **answer})

    def answers(self):
        bodies = [strictly(data) for data in list(self.to_client)]
        members = [member for body in bodies for member in (body if isinstance(body, list) else [body])]
        return Counter(
            each.get("id") for each in members if "method" not in each and type(each.get("id")) is int
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_arrives_each_request_is_answered_once_and_no_keyed_write_is_sent_twice(store, seed, capfd):
    storm = Storm(store, seed)
    for number in range(100, 300):
        storm.step(number)
        for thread in threading.enumerate():  # so that a seed gives the same order of events each time
            if thread.name.endswith(("(_serve_line)", "(step)")):
                thread.join()
    storm.relay.end(CounterfoilError("server_exited", "The server exited."))
    eventually(lambda: storm.owed - storm.excused <= storm.answers().keys())

    assert max(storm.answers()[number] for number in storm.owed) == 1
    assert not any(
        b"\n" in data or b"\r" in data for data in storm.to_client + [m.data for m in storm.to_server]
    )
    assert "Traceback" not in capfd.readouterr().err
    writes = [message.params for message in storm.to_server if message.params.get("name") == "send"]
    metas = [params["_meta"] for params in writes if isinstance(params.get("_meta"), dict)]
    assert (
        max(Counter(meta["counterfoil/key"] for meta in metas if meta.get("counterfoil/key")).values()) == 1
    )
    assert not store.check().problems


@pytest.mark.parametrize("seed", SEEDS)
def test_events_read_the_same_however_they_are_cut_and_nonsense_raises_nothing(seed):
    rng = random.Random(seed)

    def read(pieces):
        events = Events(LIMITS)
        found = [
            data if isinstance(data, bytes) else data.read()
            for piece in pieces
            for data in events.feed(piece)
        ]
        return found, events.last_id

    for _ in range(20):
        bodies = [json.dumps(rng.choice(ODD)).encode() for _ in range(4)]
        end = rng.choice([b"\n", b"\r\n"])
        stream = b"".join(
            b": hello%bid:%d%bdata: %b%b" % (end, n, end, body, end * 2) for n, body in enumerate(bodies)
        )
        found, last_id = read(in_pieces(rng, stream))
        assert ([data.rstrip() for data in found], last_id) == (bodies, b"3")
        damaged = garbled(rng, stream) or b"\n"
        assert read(in_pieces(rng, damaged)) == read([damaged])
