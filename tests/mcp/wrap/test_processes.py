"""The server gets the gateway's surroundings, and never outlives it."""

import json
import os
import signal
import sys

import pytest

from counterfoil.system import reaper
from tests.support.mcp import PATIENCE_SECONDS, eventually, outcome, wrapped

# It starts a child in its own group and one in a session of its own. Both ignore SIGTERM.
FAMILY = """
import json, os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
children = [subprocess.Popen(["sleep", "120"], start_new_session=apart).pid for apart in (False, True)]
family = [os.getpid(), os.getpgrp(), *children]
print(json.dumps({"jsonrpc": "2.0", "method": "family", "params": {"ids": family}}), flush=True)
time.sleep(120) if sys.argv[1] == "ignores EOF" else sys.stdin.read()
"""


def python(script, *arguments):
    return [sys.executable, "-c", script, *arguments]


def living():
    return {process for process, _, _ in reaper.living_processes()}


@pytest.mark.parametrize(
    ("server", "ending"),
    [
        ("ignores EOF", "close"),
        ("ignores EOF", signal.SIGTERM),
        ("ignores EOF", signal.SIGKILL),
        ("exits at EOF", "close"),
        ("exits at EOF", signal.SIGKILL),
    ],
)
def test_no_process_is_left(connect, location, server, ending):
    client = connect(wrapped(location, python(FAMILY, server)))
    family = set(client.receive("family")["params"]["ids"])
    assert family <= living()
    if ending == "close":
        client.hang_up()
    else:
        client.process.send_signal(ending)
    client.process.wait(PATIENCE_SECONDS)
    if ending == signal.SIGKILL:
        eventually(lambda: not family & living())
    assert not family & living()


def test_ps_gives_what_proc_gives():
    assert (os.getpid(), os.getppid(), os.getpgrp()) in set(reaper.living_processes_by_ps())


def test_when_the_server_dies_every_open_request_gets_an_answer(gateway, store):
    wrap = gateway()
    write, read = wrap.start("send")["id"], wrap.start("look")["id"]
    other = wrap.client.request("resources/list")
    wrap.server.receive()
    unlisted = wrap.client.ask("new")
    wrap.server.receive("tools/list")
    wrap.server.hang_up()

    answers = {answer["id"]: answer for answer in map(json.loads, iter(wrap.client.line, None))}
    assert answers.keys() == {write, read, other, unlisted}
    assert outcome(answers[write]["result"])["status"] == "unknown"
    assert outcome(answers[read]["result"])["retryable"]
    assert answers[other]["error"]["data"]["code"] == "server_exited"
    assert answers[unlisted]["error"]["data"]["code"] == "server_exited"
    assert [call.status for call in store.calls()] == ["unknown", "interrupted"]


def test_a_server_that_dies_while_its_child_holds_its_output_is_noticed(connect, location):
    client = connect(wrapped(location, ["/bin/sh", "-c", "sleep 120 & read line; exit 7"]))
    client.request("ping")
    assert "status 7" in client.receive()["error"]["message"]
    assert client.process.wait(PATIENCE_SECONDS) == 7


def test_a_call_that_is_open_when_the_clients_input_ends_is_finished(gateway, store):
    wrap = gateway()
    request = wrap.start("send")
    wrap.client.hang_up()
    wrap.finish(request)
    assert wrap.server.line() is None
    wrap.server.hang_up()
    assert wrap.client.process.wait(PATIENCE_SECONDS) == 0
    assert [call.status for call in store.calls()] == ["completed"]


def test_the_server_has_the_environment_the_directory_and_stderr(connect, location, tmp_path):
    script = """
import json, os, sys
asked = json.loads(input())
sys.stderr.write("x" * 256 * 1024)
result = {"env": dict(os.environ), "cwd": os.getcwd()}
print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}))
"""
    seen = []
    for command in python(script), wrapped(location, python(script)):
        client = connect(
            command, env={"TOKEN": "a b", "COUNTERFOIL_STORE": "postgresql://a:b@c"}, cwd=tmp_path
        )
        seen.append(client.result(client.request("ping")))
        assert client.line() is None
    del seen[0]["env"]["COUNTERFOIL_STORE"]  # which may hold a password
    assert seen[0] == seen[1]
    assert client.log.read_text().count("x" * 256 * 1024) == 2


def test_the_gateway_does_not_import_the_sdk(gateway):
    wrap = gateway(env={"PYTHONPROFILEIMPORTTIME": "1"})
    wrap.run("look", result="text\n" * 10_000)
    imported = {line.rpartition("|")[2].strip() for line in wrap.client.log.read_text().splitlines()}
    assert "msgspec" in imported
    assert not imported & {"mcp", "mcp_types", "pydantic", "rich"}
