import json
from contextlib import closing

import counterfoil
from counterfoil.values import SCRUB_MARK as MARK
from tests.support.echo import ECHO_SERVER
from tests.support.mcp import LineClient, outcome, text_of, wrapped
from tests.support.privacy import traces

SECRET = "made-up-9Zq7Kx2Lm4"


def test_a_running_gateway_replays_and_recalls_without_the_secret(tmp_path):
    home, calls = tmp_path / "store", {"small": {"token": SECRET}, "large": {"token": SECRET * 3_000}}
    with closing(LineClient(wrapped(home, ECHO_SERVER), tmp_path / "log")) as client:

        def send(key):
            return client.call("send", calls[key], {"counterfoil/key": key})

        assert SECRET in text_of(send("small"))
        handle = outcome(send("large"))["data"]["handle"]
        client.call("recall", {"handle": handle, "offset": 101, "limit": 100})
        with counterfoil.open(home) as store:
            assert store.scrub(SECRET).problems == []
        assert traces(home, SECRET[:8], SECRET[-8:]) == []

        replays = [send(key) for key in calls]
        assert [outcome(replay)["data"]["replayed"] for replay in replays] == [True, True]
        for answer in (*replays, client.call("recall", {"handle": handle})):
            assert MARK in text_of(answer)
            assert SECRET[-8:] not in json.dumps(answer)
