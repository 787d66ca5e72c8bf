"""A gateway stopped at each durable step, and then another in its place."""

from collections import Counter

import pytest

import counterfoil
from counterfoil.mcp.protocol.jsonrpc import Message
from counterfoil.mcp.protocol.relay import Relay
from counterfoil.mcp.wrap.gateway import Gateway
from counterfoil.mcp.wrap.settings import Settings
from tests.support.crashes import FAULTS, crashes
from tests.support.mcp import outcome, strictly, text_of

LOG = "".join(f"line {n}\n" for n in range(5_000))


def send_twice(root, note):
    """Returns the last result."""
    results = []

    def server(request):
        result = {"tools": [{"name": "send"}]}
        if request.method == "tools/call":
            note(["effect", None])
            result = {"content": [{"type": "text", "text": LOG}]}
        relay.from_server(Message.of({"id": request.id, "result": result}))

    def client(data):
        results.append(strictly(data)["result"])
        note(["reply", results[-1]])
        return True

    with counterfoil.open(root / "store") as store:
        relay = Relay(client, server)
        Gateway(store, Settings(server="mail"), relay)
        relay.from_client(Message.of({"id": 0, "method": "tools/list"}), lambda _: True)
        for number in 1, 2:
            params = {"name": "send", "_meta": {"counterfoil/key": "k"}}
            relay.from_client(Message.of({"id": number, "method": "tools/call", "params": params}))
    return results[-1]


@pytest.mark.parametrize("fault", FAULTS)
def test_no_effect_is_repeated_and_every_stub_that_was_shown_can_be_read(tmp_path, fault):
    endings = Counter()
    for crash in crashes(
        tmp_path, send_twice, prepare=lambda root: counterfoil.open(root / "store").close(), fault=fault
    ):
        notes = list(crash.notes)
        status = outcome(send_twice(crash.root, notes.append))["status"]
        effects = notes.count(["effect", None])
        assert effects <= 1 if status == "unknown" else effects == 1
        endings[status] += 1
        with counterfoil.open(crash.root / "store") as store:
            for result in (result for kind, result in notes if kind == "reply"):
                if handle := outcome(result)["data"].get("handle"):
                    assert store.artifacts.read(handle) == LOG.encode()
                    assert status == "completed"
                else:
                    assert "cf_" not in text_of(result)
    assert endings["completed"]
    assert endings["unknown"] or fault == "io"  # one I/O error is retried
