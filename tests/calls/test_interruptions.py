"""Which endings leave an effect in doubt, with real clients against a server that misbehaves."""

import http.client
import socket
import struct
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress

import httpx
import pytest
import requests

from counterfoil import OutcomeUnknown

CLIENTS = {
    "httpx": lambda url, seconds: httpx.post(url, timeout=seconds, trust_env=False, verify=False),
    "requests": lambda url, seconds: requests.post(url, timeout=seconds, proxies={"http": None}),
    "urllib": lambda url, seconds: (
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"", seconds).read()
    ),
}


@pytest.fixture
def listener():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def misbehave(listener, how):
    with listener.accept()[0] as peer, suppress(OSError):
        peer.recv(65536)
        if how == "is silent":
            peer.recv(1)
        elif how == "resets":
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif how == "stops half-way":
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf")


@pytest.mark.parametrize("how", ["is silent", "hangs up", "resets", "stops half-way"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_refund_whose_reply_never_comes_is_unknown(session, listener, client, how):
    listener.listen()
    threading.Thread(target=misbehave, args=(listener, how), daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    result = session.call("refund", lambda: CLIENTS[client](url, 0.1 if how == "is silent" else 60))
    assert result.status == "unknown", result.text


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_connection_is_a_failure(session, listener, client):
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    assert session.call("refund", lambda: CLIENTS[client](url, 60)).status == "failed"


def raising(error, cause=None):
    def tool():
        raise error from cause

    return tool


@pytest.mark.parametrize(
    ("tool", "status"),
    [
        (raising(OutcomeUnknown()), "unknown"),
        (raising(TimeoutError()), "unknown"),
        (raising(ConnectionError()), "unknown"),
        (raising(http.client.RemoteDisconnected()), "unknown"),
        (raising(RuntimeError("refund failed"), httpx.ReadTimeout("slow")), "unknown"),
        (raising(ExceptionGroup("both", [ValueError(), TimeoutError()])), "unknown"),
        (lambda: subprocess.run([sys.executable, "-c", "while 1: pass"], timeout=0.01), "unknown"),
        (raising(ValueError("no such card")), "failed"),
        (raising(FileNotFoundError()), "failed"),
    ],
)
def test_only_a_timeout_or_a_lost_connection_is_an_interruption(session, tool, status):
    assert session.call("tool", tool).status == status


def test_a_timeout_that_the_caller_is_handling_is_not_the_tools(session):
    try:
        raise TimeoutError
    except TimeoutError:
        assert session.call("tool", lambda: int("x")).status == "failed"


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_stopping_the_program_is_recorded_and_not_swallowed(store, session, stop):
    with pytest.raises(stop):
        session.call("tool", raising(stop()))
    assert [call.status for call in store.calls()] == ["unknown"]
