"""What the gateway has no business with crosses it unchanged."""

import json

from tests.support.mcp import outcome, text_of


def test_unknown_methods_and_fields_cross_byte_for_byte_in_both_directions(gateway):
    wrap = gateway()
    request = (
        b'{"id": "a",  "method":"x/new","params":{"n":1.10,"big":123456789012345678901234},"jsonrpc":"2.0"}'
    )
    reply = b'{"result":{"s":"\\u00e9"}, "extra":[], "jsonrpc":"2.0","id":"a"}'
    notification = b'{"jsonrpc":"2.0","method":"x/told","other":null}'
    for sender, receiver in (wrap.client, wrap.server), (wrap.server, wrap.client):
        sender.send(request)
        assert receiver.line() == request
        receiver.send(reply)
        assert sender.line() == reply
        sender.send(notification)
        assert receiver.line() == notification


def test_a_small_call_and_its_result_cross_byte_for_byte(gateway):
    wrap = gateway()
    request = b'{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"send","new":1},"x":2}'
    reply = b'{"jsonrpc":"2.0","id":0,"result":{"content": [],"structuredContent":{"a":1.0},'
    reply += b'"_meta":{"m":1},"z":2}}'
    wrap.client.send(request)
    assert wrap.server.line() == request
    wrap.server.send(reply)
    assert wrap.client.line() == reply


def test_progress_with_token_zero_and_cancellation_both_cross(gateway):
    wrap = gateway()
    request = wrap.start("send", meta={"progressToken": 0})
    assert request["params"]["_meta"] == {"progressToken": 0}
    wrap.server.notify("notifications/progress", progressToken=0, progress=1)
    assert wrap.client.receive("notifications/progress")["params"] == {"progressToken": 0, "progress": 1}
    wrap.cancel(request)


def test_calls_run_concurrently_and_are_answered_as_they_end(gateway):
    wrap = gateway()
    requests = [wrap.start("send", {"n": n}) for n in range(30)]
    for request in reversed(requests):
        assert text_of(wrap.finish(request, f"for {request['id']}")) == f"for {request['id']}"


def test_a_request_from_the_server_may_share_the_id_of_an_open_call(gateway):
    wrap = gateway()
    request = wrap.start("send")
    wrap.server.send({"jsonrpc": "2.0", "id": request["id"], "method": "roots/list"})
    wrap.client.reply(wrap.client.receive("roots/list"), {"roots": []})
    assert wrap.server.receive()["result"] == {"roots": []}
    assert text_of(wrap.finish(request)) == "done"


def test_a_reply_that_gives_the_id_as_a_string_is_still_recorded(gateway, store):
    wrap = gateway()
    request = wrap.start("send")
    wrap.server.reply({"id": str(request["id"])}, {"content": []})
    wrap.client.receive()
    assert [call.status for call in store.calls()] == ["completed"]


def test_a_batch_gets_one_array_whoever_answers_its_members(gateway):
    wrap = gateway()
    key = {"counterfoil/key": "k"}
    wrap.run("send", meta=key, result="first")

    def call(number, **params):
        return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}

    told = {"jsonrpc": "2.0", "method": "x/told"}
    ping = {"jsonrpc": "2.0", "id": 13, "method": "ping"}
    wrap.client.send([call(11, name="send", _meta=key), call(12, name="look"), told, ping, 7])
    assert [wrap.server.receive()["method"] for _ in range(3)] == ["tools/call", "x/told", "ping"]
    large = {"content": [{"type": "text", "text": "line\n" * 10_000}]}
    wrap.server.send(
        [{"jsonrpc": "2.0", "id": 13, "result": {}}, {"jsonrpc": "2.0", "id": 12, "result": large}]
    )

    answers = {answer["id"]: answer for answer in wrap.client.receive()}
    assert answers.keys() == {11, 12, 13, None}
    assert outcome(answers[11]["result"])["data"]["replayed"]
    assert len(json.dumps(answers[12])) < 6_000
    assert answers[None]["error"]["code"] == -32600


def test_a_cancelled_member_does_not_hold_up_its_batch(gateway):
    wrap = gateway()
    slow = {"jsonrpc": "2.0", "id": 11, "method": "tools/call", "params": {"name": "send"}}
    wrap.client.send([slow, {"jsonrpc": "2.0", "id": 12, "method": "ping"}])
    wrap.server.receive("tools/call")
    wrap.server.reply(wrap.server.receive("ping"), {})
    wrap.cancel(slow)
    assert wrap.client.receive() == [{"jsonrpc": "2.0", "id": 12, "result": {}}]


def test_a_server_that_has_stopped_reading_does_not_stall_the_gateway(gateway):
    wrap = gateway()
    asked = [wrap.client.request("x/large", text="x" * 1_000_000) for _ in range(3)]
    assert outcome(wrap.client.call("recall", {"handle": "cf_0000000000000"}))["status"] == "not_found"
    assert [wrap.server.receive()["id"] for _ in asked] == asked


def test_a_bom_crlf_blank_lines_and_split_writes_change_nothing(gateway):
    wrap = gateway()
    for piece in b'\xef\xbb\xbf{"jsonrpc":"2.0","id":9,', b'"method":"ping"}\r', b"\n\r\n \n":
        wrap.client.write(piece)
    assert wrap.server.line() == b'{"jsonrpc":"2.0","id":9,"method":"ping"}'
    wrap.server.write(b'\r\n{"jsonrpc":"2.0","id":9,"result":{}}')
    wrap.server.hang_up()
    assert wrap.client.result(9) == {}
