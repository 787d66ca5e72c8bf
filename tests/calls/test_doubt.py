"""The rule for a failure that is only reported."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from counterfoil.doubt import doubt_in_report

SHARED = Path(__file__).parents[2].parent / "shared/data"

LOSSES = [
    "MCP error -32001: Zeit abgelaufen",
    "MCP error -32000: Connection closed",
    "Upstream request timed out, please retry",
    "Error executing tool refund: ",
    "Error: timeout of 5000ms exceeded",
    "page.click: Timeout 30000ms exceeded.",
    "TimeoutError",
    "connect ETIMEDOUT 10.0.0.7:443",
    "socket hang up",
    'Post "https://bank/refunds": EOF',
    "read tcp 10.0.0.7:443: i/o timeout",
    "Request failed with status code 504",
    "Server error '502 Bad Gateway' for url 'https://bank'",
    "Lost connection to MySQL server during query",
    "server closed the connection unexpectedly",
    "Connection error.",
    '{"error": {"type": "gateway_timeout"}}',
    "HTTP 524",
    "error code: 524",
    '{"statusCode": 502}',
    "Anfrage fehlgeschlagen (504)",
    "AbortError: This operation was aborted",
    "Command aborted",
    "context canceled",
    "The request was cancelled.",
    "Command exited with code 137",
    "Command '['./deploy']' died with <Signals.SIGKILL: 9>.",
    "upstream connect error or disconnect/reset before headers. reset reason: connection termination",
    "Traceback\n" + "  File x\n" * 200 + "httpx.ReadTimeout",
    "Error: read ECONNRESET\n" + "    at x\n" * 200,
    "uploading\n" * 200 + "curl: (28) Operation timed out\n\nCommand exited with code 28",
]
VERDICTS = [
    "Insufficient funds.",
    "Error executing tool refund: no such order",
    "Bad timeout: -1",
    "`timeout` must be positive",
    "timeout_seconds is too large",
    "ENOENT: no such file, open 'src/timeout.py'",
    "Could not find 'the request timed out' in the file",
    "Connection error: [Errno 111] Connection refused",
    "SyntaxError: unexpected EOF while parsing",
    "Request failed with status code 404",
    "Order 504 does not exist",
    "The order has already been cancelled.",
    "A basic economy flight cannot be cancelled.",
    "canceling statement due to statement timeout",
    "current transaction is aborted",
    "E   TimeoutError\n1 failed, 7 passed in 3.1s",
    "test run\n" + "E   TimeoutError\n" * 200 + "3 failed",
    json.dumps({"output": "start\nread timed out, retrying\n" + "step\n" * 300, "exit_code": 1}),
]
ARGUMENTS = {"timeout": 5, "on": "timeout", "edits": [{"old": "the request timed out"}]}


def test_words_that_tell_of_a_loss_are_doubted():
    assert [text for text in LOSSES if not doubt_in_report([text], ARGUMENTS, 0)] == []


def test_other_failures_are_believed():
    assert [text for text in VERDICTS if doubt_in_report([text], ARGUMENTS, 0)] == []


@pytest.mark.parametrize(
    "text",
    [
        "Zeitüberschreitung der Anfrage",
        "请求超时",
        "Délai dépassé.\n",
        "Something went wrong",
        "",
        "Error calling tool 'x'",
    ],
)
def test_one_short_line_in_any_language_is_doubted_only_if_it_comes_late(text):
    assert doubt_in_report([text], {}, 3)
    assert not doubt_in_report([text], {}, 0.05)


@pytest.mark.parametrize(
    "text",
    [
        "Die Prüfung ist fehlgeschlagen:\n" + "Zeile 7: falscher Typ\n" * 5,
        "The declaration was rejected. " * 20,
        "Command exited with code 1",
        "3 failed, 12 passed",
        "Zahlung abgelehnt (402)",
        "connect ECONNREFUSED 127.0.0.1:9",
    ],
)
def test_a_report_or_a_code_is_a_verdict_however_late(text):
    assert not doubt_in_report([text], {}, 600)


# How each harness in the transcripts marks a failure.
FAILED = re.compile(
    r"\A(Error|ERROR:|<tool_use_error>|Exit code [1-9]|Traceback|Could not find|<returncode>-?[1-9])"
    r'|\A\{"(success": false|status": "error")|"exit_code": -?[1-9]\d*, "error"'
    r"|Command (exited with code \d+|aborted|timed out.*)\Z"
)


def real_failures():
    for file in sorted((SHARED / "transcripts").glob("*.json")):
        asked = {}
        for message in json.loads(file.read_text()):
            asked |= {call["id"]: call["function"]["arguments"] for call in message.get("tool_calls") or ()}
            if message["role"] == "tool" and FAILED.search(message["content"]):
                yield message["content"], json.loads(asked[message["tool_call_id"]])


@pytest.mark.skipif(not SHARED.exists(), reason="the real transcripts are not beside this checkout")
def test_of_real_agents_failures_only_the_commands_that_were_aborted_are_doubted():
    counts = Counter()
    for text, arguments in real_failures():
        was_aborted = text.endswith("Command aborted")
        assert bool(doubt_in_report([text], arguments, 0)) == was_aborted, text
        is_doubted_if_late = bool(doubt_in_report([text], arguments, 600))
        assert was_aborted or not (is_doubted_if_late and "\n" in text.strip()), text
        counts["aborted" if was_aborted else "doubted if late" if is_doubted_if_late else "verdicts"] += 1
    print(dict(counts))
    assert counts["aborted"] and counts["verdicts"] > 100
