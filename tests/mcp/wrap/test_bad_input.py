"""Bad input gets a clear error, nothing is lost, and the connection goes on."""

import resource

import pytest

from tests.support.cli import cli
from tests.support.mcp import eventually, outcome, text_of

SMALL = "--set-limit", "message_bytes=100000"


def test_a_bad_line_from_the_client_gets_an_error_with_its_id_where_it_has_one(gateway):
    wrap = gateway()
    deep = b"[" * 100_000 + b"]" * 100_000
    for line, request_id, number in [
        (b"hello", None, -32700),
        (b"\xff\xfe\x00", None, -32700),
        (b'{"jsonrpc":"2.0","id":70,"method":"tools/call","params":{"arguments":{"path": "a', 70, -32700),
        (b'{"method":"x","params":{"a":"b","id":3}', None, -32700),
        (b"[]", None, -32600),
        (b"42", None, -32600),
        (b'{"jsonrpc":"2.0","id":71,"method":5}', 71, -32600),
        (b'{"jsonrpc":"2.0","id":74,"params":{}}', 74, -32600),
        (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', None, -32600),
        (b'{"method":"x","params":' + deep + b',"jsonrpc":"2.0","id":"deep"}', "deep", -32600),
        (b'{"jsonrpc":"2.0","id":72,"method":"tools/call","params":[]}', 72, -32602),
        (b'{"jsonrpc":"2.0","id":73,"method":"tools/call","params":{"name":1}}', 73, -32602),
    ]:
        wrap.client.send(line)
        answer = wrap.client.receive()
        assert (answer["id"], answer["error"]["code"]) == (request_id, number), line[:80]
    wrap.assert_nothing_is_on_its_way()


def test_a_call_that_cannot_be_recorded_as_asked_does_not_run(gateway, store):
    wrap = gateway()
    for arguments, meta in [
        ('{"path": "a', None),
        ([1], None),
        ({}, {"counterfoil/key": 7}),
        ({}, {"counterfoil/session": "two\nlines"}),
    ]:
        assert outcome(wrap.answered_here("send", arguments, meta))["status"] == "invalid_input"
    wrap.client.notify("tools/call", name="send")
    wrap.assert_nothing_is_on_its_way()
    assert store.calls() == []


def test_an_id_that_is_still_open_is_refused_and_the_first_call_goes_on(gateway):
    wrap = gateway()
    request = wrap.start("send")
    wrap.client.send(request)
    assert wrap.client.receive()["error"]["data"]["code"] == "duplicate_id"
    assert text_of(wrap.finish(request)) == "done"


@pytest.mark.parametrize("size", [100_000, 3_000_000])
def test_an_oversized_request_is_refused_by_its_id(gateway, size):
    wrap = gateway(*SMALL)
    wrap.client.send(
        {"method": "tools/call", "params": {"id": 1, "x": "x" * size}, "jsonrpc": "2.0", "id": 50}
    )
    answer = wrap.client.receive()
    assert (answer["id"], answer["error"]["data"]["code"]) == (50, "too_large")
    wrap.assert_nothing_is_on_its_way()


def test_an_oversized_answer_to_the_server_becomes_an_error_for_the_server(gateway):
    wrap = gateway(*SMALL)
    asked = wrap.server.request("sampling/createMessage")
    wrap.client.reply(wrap.client.receive(), {"x": "x" * 200_000})
    answer = wrap.server.receive()
    assert (answer["id"], answer["error"]["data"]["code"]) == (asked, "too_large")


def test_an_answer_to_the_server_that_lacks_its_result_becomes_an_error_for_the_server(gateway):
    wrap = gateway()
    asked = wrap.server.request("roots/list")
    wrap.client.send({"jsonrpc": "2.0", "id": wrap.client.receive()["id"]})
    answer = wrap.server.receive()
    assert (answer["id"], answer["error"]["data"]["code"]) == (asked, "bad_message")


@pytest.mark.parametrize(
    ("payload", "code"),
    [
        pytest.param(b'"' + b"x" * 3_000_000 + b'"', "too_large", id="oversized"),
        pytest.param(b"[" * 300 + b"]" * 300, "too_deep", id="deep"),
        pytest.param(b"[" * 40_000 + b"]" * 40_000, "too_deep", id="too deep to parse"),
    ],
)
def test_a_result_that_cannot_be_relayed_is_stored_whole_and_its_call_is_completed(
    gateway, store, payload, code
):
    wrap = gateway(*SMALL)
    key = {"counterfoil/key": "k"}
    request = wrap.start("send", meta=key)
    line = b'{"result":{"content":[],"structuredContent":%s},"jsonrpc":"2.0","id":%d}' % (
        payload,
        request["id"],
    )
    wrap.server.send(line)
    told = outcome(wrap.client.result(request["id"]))
    assert (told["status"], told["code"]) == ("completed_with_issues", code)
    assert store.artifacts.read(told["data"]["handle"]) == line
    assert outcome(wrap.answered_here("send", meta=key))["status"] == "completed_with_issues"


def test_a_reply_that_is_cut_short_leaves_a_write_unknown_and_other_requests_with_an_error(gateway):
    wrap = gateway()
    request = wrap.start("send")
    wrap.server.send(b'{"jsonrpc":"2.0","id":%d,"result":{"content":[' % request["id"])
    assert outcome(wrap.client.result(request["id"]))["status"] == "unknown"
    asked = wrap.client.request("prompts/list")
    wrap.server.send({"jsonrpc": "2.0", "id": wrap.server.receive()["id"]})
    answer = wrap.client.receive()
    assert (answer["id"], answer["error"]["code"]) == (asked, -32603)


@pytest.mark.parametrize("result", [None, [], {}, {"content": "text"}, {"content": [1, {"type": "text"}]}])
def test_a_result_of_an_odd_shape_passes_unchanged_and_a_retry_sends_nothing(gateway, result):
    wrap = gateway("--inline-chars", "1")
    key = {"counterfoil/key": "k"}
    assert wrap.run("send", meta=key, result=result) == result
    assert outcome(wrap.answered_here("send", meta=key))["data"]["replayed"]


def test_what_a_server_prints_by_mistake_goes_to_the_log_and_not_to_the_client(gateway):
    wrap = gateway()
    request = wrap.start("send")
    wrap.server.send(b"Listening on \x1b[1mstdio")
    wrap.server.send({"level": "info", "id": request["id"]})
    assert text_of(wrap.finish(request)) == "done"
    assert "Listening on \\x1b[1mstdio" in wrap.client.log.read_text()


def test_with_no_room_on_disk_no_effect_starts_and_a_finished_one_is_not_called_a_failure(gateway, store):
    wrap = gateway()
    request = wrap.start("send", {"to": "ann"})
    process = wrap.client.process.pid
    unlimited = resource.prlimit(process, resource.RLIMIT_FSIZE)
    resource.prlimit(process, resource.RLIMIT_FSIZE, (1, unlimited[1]))

    finished = wrap.finish(request, "Sent.\n" * 10_000)
    assert (outcome(finished)["status"], finished.get("isError", False)) == ("completed_with_issues", False)
    assert "Sent.\n" * 10_000 in text_of(finished)
    assert wrap.answered_here("send", {"to": "bob"})["isError"]

    resource.prlimit(process, resource.RLIMIT_FSIZE, unlimited)
    wrap.run("send", {"to": "bob"})
    wrap.answered_here("send", {"to": "ann"})
    assert eventually(lambda: len(store.calls()) == 2)


def test_a_command_that_does_not_exist_is_named(location):
    assert "no-such-server" in cli("wrap", "--", "no-such-server", store=location, status=1).err


def test_a_session_name_that_cannot_be_used_is_refused_at_the_start(location):
    assert "name" in cli("wrap", "--session", "two\nlines", "--", "cat", store=location, status=1).err


def test_a_result_over_the_artifact_limit_is_passed_on_whole_and_its_replay_names_no_handle(gateway):
    wrap, key = gateway("--set-limit", "artifact_bytes=30000"), {"counterfoil/key": "k"}
    assert "line\n" * 10_000 in text_of(wrap.run("send", meta=key, result="line\n" * 10_000))
    again = wrap.answered_here("send", meta=key)
    assert (outcome(again)["status"], "cf_" in text_of(again)) == ("completed_with_issues", False)


def test_a_store_that_cannot_be_opened_ends_the_gateway_and_says_why(tmp_path):
    (tmp_path / "file").touch()
    ran = cli("wrap", "--", "cat", store=tmp_path / "file", status=1)
    assert (ran.out, str(tmp_path / "file") in ran.err) == ("", True)


@pytest.mark.parametrize(
    "flags",
    [
        ["--effect", "send"],
        ["--effect", "send=maybe"],
        ["--identity", "send="],
        ["--inline-chars", "many"],
        ["--set-limit", "nothing=1"],
        ["--set-limit", "stub_chars=1"],
    ],
)
def test_a_bad_flag_is_wrong_usage(location, flags):
    assert flags[0] in cli("wrap", *flags, "--", "cat", store=location, status=2).err
