"""The default limits on a message, just under and far over, in a gateway whose memory is capped."""

import json
import re
import resource
from pathlib import Path

from counterfoil import Limits
from tests.support.mcp import outcome, text_of

MIB = 1024 * 1024
MOST_BYTES, MOST_LEVELS = Limits().message_bytes, Limits().json_depth


def capped(wrap, room_bytes):
    """Allows the gateway so much more memory than it has now."""
    wrap.run("look", result="line\n" * 10_000)
    process = wrap.client.process.pid
    used_kib = re.search(r"VmData:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]
    resource.prlimit(process, resource.RLIMIT_DATA, (int(used_kib) * 1024 + room_bytes,) * 2)
    return wrap


def send_padded(peer, head, tail, size_bytes):
    peer.write(head)
    whole, rest = divmod(size_bytes - len(head) - len(tail), MIB)
    for _ in range(whole):
        peer.write(b"x" * MIB)
    peer.write(b"x" * rest + tail + b"\n")


def reply_of(wrap, size_bytes):
    request = wrap.start("send", {"size": size_bytes})
    head = b'{"jsonrpc":"2.0","id":%d,"result":{"content":[{"type":"text","text":"' % request["id"]
    send_padded(wrap.server, head, b'the end"}]}}', size_bytes)
    return outcome(wrap.client.result(request["id"]))


def nested(levels):
    return json.loads('{"a":' * (levels - 1) + "{}" + "}" * (levels - 1))


def test_a_reply_of_exactly_the_limit_is_shortened_in_a_few_times_its_size(gateway, store):
    told = reply_of(capped(gateway(), 4 * MOST_BYTES), MOST_BYTES)
    size = store.artifacts.info(told["data"]["handle"]).size
    assert (told["status"], store.artifacts.read(told["data"]["handle"], size - 7)) == (
        "completed",
        b"the end",
    )


def test_messages_far_over_the_limit_take_no_more_memory_than_one_at_it(gateway, store):
    wrap = capped(gateway(), MOST_BYTES + 64 * MIB)
    told = reply_of(wrap, 3 * MOST_BYTES)
    assert (told["status"], told["code"]) == ("completed_with_issues", "too_large")
    assert store.artifacts.info(told["data"]["handle"]).size == 3 * MOST_BYTES
    for size_bytes in MOST_BYTES + 1, 10 * MOST_BYTES:
        send_padded(wrap.client, b'{"method":"tools/call","params":{"x":"', b'"},"id":99}', size_bytes)
        answer = wrap.client.receive()
        assert (answer["id"], answer["error"]["data"]["code"]) == (99, "too_large")
    wrap.run("send")


def test_nesting_passes_at_the_limit_and_is_refused_just_over_and_far_over(gateway):
    wrap, key = capped(gateway(), 128 * MIB), {"counterfoil/key": "k"}
    result = {"content": [], "structuredContent": nested(MOST_LEVELS - 2)}
    assert wrap.run("send", nested(MOST_LEVELS), key, result=result) == result
    again = wrap.answered_here("send", nested(MOST_LEVELS), key)
    assert again["structuredContent"] == result["structuredContent"]
    for levels in MOST_LEVELS + 1, 5_000_000:
        arguments = b'{"a":' * levels + b"1" + b"}" * levels
        wrap.client.send(
            b'{"id":99,"method":"tools/call","params":{"name":"send","arguments":%b}}' % arguments
        )
        answer = wrap.client.receive()
        assert (answer["id"], answer["error"]["data"]["code"]) == (99, "too_deep")
    deeper = wrap.run("send", result={"content": [], "structuredContent": nested(MOST_LEVELS - 1)})
    assert "200 levels" in text_of(deeper)


def test_a_message_that_memory_cannot_hold_once_parsed_is_answered_and_kept(gateway, store):
    wrap = capped(gateway(), 128 * MIB)
    request = wrap.start("send")
    line = b'{"jsonrpc":"2.0","id":%d,"result":{"rows":[%b{}]}}' % (request["id"], b"{}," * 5_000_000)
    wrap.server.send(line)
    told = outcome(wrap.client.result(request["id"]))
    assert (told["code"], store.artifacts.read(told["data"]["handle"])) == ("too_large", line)
    wrap.run("send", {"to": "ann"})
