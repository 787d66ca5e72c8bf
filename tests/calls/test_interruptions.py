"""Which endings leave an effect in doubt, with real clients against servers that have it and then fail."""

import asyncio
import concurrent.futures
import http.client
import os
import smtplib
import socket
import struct
import subprocess
import sys
import threading
import urllib.request
from contextlib import ExitStack, suppress
from functools import partial

import anthropic
import httpx
import openai
import pytest
import requests
import urllib3
from pytest import importorskip

from counterfoil import OutcomeUnknown

pytestmark = pytest.mark.sqlite  # the rule knows nothing of the store


@pytest.fixture(autouse=True)
def _nothing_but_loopback(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


def with_aiohttp(url, seconds, tries):
    aiohttp = importorskip("aiohttp")

    async def post():
        async with aiohttp.request("POST", url, timeout=aiohttp.ClientTimeout(sock_read=seconds)) as response:
            response.raise_for_status()
            await response.read()

    asyncio.run(post())


def with_botocore(url, seconds, tries):
    config = importorskip("botocore.config").Config(
        read_timeout=seconds, retries={"total_max_attempts": tries}
    )
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    create = importorskip("botocore.session").Session().create_client
    create("sqs", "us-east-1", endpoint_url=url, config=config, **keys).send_message(
        QueueUrl=url, MessageBody="x"
    )


def with_stripe(url, seconds, tries):
    stripe = importorskip("stripe")
    stripe.enable_telemetry = False
    how = {"max_network_retries": tries - 1, "http_client": stripe.RequestsClient(timeout=seconds)}
    stripe.StripeClient("sk_test_dummy", base_addresses={"api": url}, **how).v1.charges.create({"amount": 1})


def with_sdk(kind, url, seconds, tries):
    with kind(api_key="dummy", base_url=url, max_retries=tries - 1, timeout=seconds) as client:
        client.post("/refunds", cast_to=object)


def with_requests(url, seconds, tries):
    retries = urllib3.Retry(tries - 1, allowed_methods=None, status_forcelist=[504]) if tries > 1 else 0
    with requests.Session() as client:
        client.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        client.post(url, timeout=seconds).raise_for_status()


def with_httpx(url, seconds, tries):
    def post():
        httpx.post(url, timeout=seconds, verify=False).raise_for_status()

    if tries > 1:
        tenacity = importorskip("tenacity")
        post = tenacity.retry(stop=tenacity.stop_after_attempt(tries))(post)
    post()


CLIENTS = {
    "urllib": lambda url, seconds, tries: urllib.request.urlopen(url, b"", seconds).read(),
    "aiohttp": with_aiohttp,
    "httpx": with_httpx,
    "requests": with_requests,
    "botocore": with_botocore,
    "stripe": with_stripe,
    "openai": partial(with_sdk, openai.OpenAI),
    "anthropic": partial(with_sdk, anthropic.Anthropic),
}
RETRYING = list(CLIENTS)[2:]


@pytest.fixture
def serve():
    """Gives each connection to the next of the `talks`, and then refuses any more. Returns the port."""
    with ExitStack() as closing:

        def start(*talks):
            # The port stays taken, so that no other test's server can get it.
            reserved, listener = (closing.enter_context(socket.socket()) for _ in range(2))
            for each in reserved, listener:
                each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
                each.bind(("127.0.0.1", reserved.getsockname()[1]))
            if talks:
                listener.listen()

            def run():
                for left, talk in reversed(list(enumerate(reversed(talks)))):
                    with suppress(OSError), listener.accept()[0] as peer:
                        if not left:
                            listener.close()
                        talk(peer)

            threading.Thread(target=run, daemon=True).start()
            return reserved.getsockname()[1]

        yield start


def web(how, peer):
    with peer.makefile("rb") as request:
        request.readline()
        request.read(int(http.client.parse_headers(request).get("content-length", 0)))
    if how == "is silent":
        peer.recv(1)
    elif how == "resets":
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    elif how == "stops half-way":
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 100\r\n\r\n{")
    elif isinstance(how, int):
        peer.sendall(b"HTTP/1.1 %d X\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}" % how)


@pytest.fixture
def refund(session, serve):
    """The status of a refund whose server treats its tries in these ways."""

    def run(client, *ways, tries=None):
        url = f"http://127.0.0.1:{serve(*(partial(web, how) for how in ways))}"
        seconds = 0.3 if "is silent" in ways else 60
        post = partial(CLIENTS[client], url, seconds, tries or max(len(ways), 1))
        result = session.call("refund", lambda port: post(), {"port": url})
        assert result.error
        return result.status

    return run


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refund_that_left_and_got_no_verdict_is_unknown(refund, client):
    ways = ["is silent", "hangs up", "resets", "stops half-way", 408, 502, 504, 524]
    assert {how: refund(client, how) for how in ways} == dict.fromkeys(ways, "unknown")


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refund_that_got_a_verdict_or_never_left_has_failed(refund, client):
    statuses = [400, 402, 404, 429, 500, 503]
    assert {status: refund(client, status) for status in statuses} == dict.fromkeys(statuses, "failed")
    assert refund(client) == "failed"


@pytest.mark.parametrize("client", RETRYING)
def test_a_retry_that_is_refused_says_nothing_of_the_first_try(refund, client):
    assert refund(client, "hangs up", tries=2) == "unknown"
    assert refund(client, 504, tries=2) == "unknown"
    if client != "stripe":  # which keeps no count with a reply, and has its own idempotency key
        assert refund(client, 504, 400) == "unknown"


@pytest.mark.parametrize("client", ["openai", "botocore", "httpx"])
def test_a_client_that_is_told_to_slow_down_until_it_gives_up_has_failed(refund, client):
    assert refund(client, 429, 429) == "failed"


def test_retries_of_which_none_connected_have_failed_where_the_client_shows_that(refund):
    assert refund("requests", tries=3) == "failed"


def test_a_refund_that_is_sent_elsewhere_for_its_result_is_unknown(refund):
    assert refund("httpx", 303) == "unknown"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux leaves a connection over the backlog waiting")
@pytest.mark.parametrize("client", ["urllib", "httpx", "requests", "openai"])
def test_a_timeout_while_connecting_is_a_failure(session, client):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        url = f"http://127.0.0.1:{full.getsockname()[1]}"
        result = session.call("refund", partial(CLIENTS[client], url, 0.2, 1))
    assert (result.status, "timed out" in result.text) == ("failed", True)


def test_a_payment_is_not_sent_again_after_a_504(session, serve):
    sent, url = [], f"http://127.0.0.1:{serve(partial(web, 504))}"

    def pay():
        sent.append(1)
        requests.post(url).raise_for_status()

    assert [session.call("pay", pay, id=id).code for id in "ab"] == [None, "held_back"]
    assert sent == [1]


def test_grpc_is_in_doubt_past_its_deadline_or_its_servers_end(session, serve):
    grpc = importorskip("grpc")
    over = threading.Event()

    def handle(request, context):
        if request == b"refuse":
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "The card's timeout has passed.")
        if request == b"stop":
            server.stop(0)
        over.wait()

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(4))
    handlers = {"pay": grpc.unary_unary_rpc_method_handler(handle)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bank", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()

    def status(port, request, seconds=60):
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            pay = partial(channel.unary_unary("/bank/pay"), request.encode(), seconds)
            return session.call(request, pay).status

    try:
        assert [status(port, "refuse"), status(serve(), "nobody")] == ["failed", "failed"]
        assert [status(port, "wait", 0.3), status(port, "stop")] == ["unknown", "unknown"]
    finally:
        over.set()
        server.stop(0)


def test_postgresql_is_in_doubt_only_when_its_connection_goes_under_a_statement(session, postgres_url, serve):
    psycopg = importorskip("psycopg")

    def run(statement, url=postgres_url):
        def execute():
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute(statement)

        return session.call(statement, execute).status

    def hang_up_after_the_statement(peer):
        peer.recv(999)
        peer.sendall(b"R\0\0\0\x08\0\0\0\0S\0\0\0\x19client_encoding\0UTF8\0Z\0\0\0\x05I")
        peer.recv(999)

    stranger = "host=127.0.0.1 port={} user=x password=dummy sslmode=disable gssencmode=disable".format
    assert run("INSERT INTO t VALUES (1)", stranger(serve(hang_up_after_the_statement))) == "unknown"
    assert run("SELECT pg_terminate_backend(pg_backend_pid())") == "unknown"
    assert run("INSERT INTO t VALUES (2)", stranger(serve())) == "failed"
    assert run("SET statement_timeout = 1; SELECT pg_sleep(5)") == "failed"
    assert run("INSERT INTO nowhere VALUES (1)") == "failed"


def test_a_mail_whose_server_goes_after_its_text_is_unknown(session, serve):
    def talk(verdict, peer):
        with peer.makefile("rb") as lines:
            peer.sendall(b"220 x\r\n")
            while not next(lines).lower().startswith(b"data"):
                peer.sendall(b"250 ok\r\n")
            peer.sendall(b"354 go\r\n")
            while next(lines) != b".\r\n":
                pass
            peer.sendall(verdict)
            if verdict:
                next(lines)
                peer.sendall(b"250 ok\r\n")

    def send(port):
        smtplib.SMTP("127.0.0.1", port, local_hostname="x").sendmail("a@x", "b@x", "hi")

    for verdict, status in (b"", "unknown"), (b"554 spam\r\n", "failed"):
        assert session.call("send", send, {"port": serve(partial(talk, verdict))}).status == status


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("kill -9 $$", "unknown"),
        ("sh -c 'kill -15 $$'; exit $?", "unknown"),
        ("exec sleep 60", "unknown"),
        ("exit 1 # --timeout 5", "failed"),
        ("exit 129", "failed"),
    ],
)
def test_a_command_is_in_doubt_if_it_was_stopped_before_it_could_say(session, script, status):
    run = partial(subprocess.run, ["sh", "-c", script], check=True, timeout=0.1 if "sleep" in script else 60)
    assert session.call("run", run).status == status


def raising(error, cause=None):
    def tool():
        raise error from cause

    return tool


@pytest.mark.parametrize(
    ("tool", "status"),
    [
        (raising(OutcomeUnknown()), "unknown"),
        (raising(OutcomeUnknown(), ConnectionRefusedError()), "unknown"),
        (raising(TimeoutError()), "unknown"),
        (raising(ConnectionError()), "unknown"),
        (raising(http.client.RemoteDisconnected()), "unknown"),
        (raising(RuntimeError("refund failed"), httpx.ReadTimeout("slow")), "unknown"),
        (raising(ExceptionGroup("both", [ValueError(), TimeoutError()])), "unknown"),
        (raising(ValueError("no such card")), "failed"),
        (raising(ValueError("Order was cancelled")), "failed"),
        (raising(ValueError("invalid value for timeout: -1")), "failed"),
        (raising(PermissionError("Operation aborted: not allowed")), "failed"),
        (raising(ValueError("The bank answered HTTP 504")), "unknown"),
        (raising(FileNotFoundError(2, "No such file", "timeout")), "failed"),
        (raising(KeyError("timeout")), "failed"),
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


def test_an_exception_that_shows_nothing_else_is_judged_by_its_words_as_in_wrap(session):
    timed_out = raising(RuntimeError("The bank answered HTTP 504"))
    assert session.call("refund", timed_out).status == "unknown"
    assert session.call("look", timed_out, effect="read").status == "failed"
    assert session.call("pay", raising(RuntimeError("The bank answered HTTP 402"))).status == "failed"
