"""What every request must get past."""

import socket

import pytest

import counterfoil
from counterfoil.web.addresses import Site
from tests.support.cli import cli
from tests.support.http import HELLO, http_client, http_server, initialize, message
from tests.support.mcp import wrapped

INITIALIZE = message("initialize", **HELLO)


@pytest.fixture(scope="module")
def guarded(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    flags = ["--http", "0", "--allow-host", "tools.example", "--allow-origin", "https://app.example"]
    flags += ["--set-limit", "message_bytes=100000", "--set-limit", "failed_logins=1000"]
    flags += ["--allow-tenant", "default", "--set-limit", "lease_seconds=0.1"]
    command = wrapped(folder / "store", reference.command, *flags)
    with counterfoil.open(folder / "store") as store, http_server(command, folder / "log") as served:
        served.store, served.token = store, store.tokens.create("agent").secret
        yield served
    assert "Traceback" not in served.log.read_text()


def refusal_of(response):
    return response.status_code, response.json()["error"]["code"]


def last_refused(store):
    return store.audit.entries(refused=True, limit=1)[0].outcome


def test_it_listens_on_loopback_and_only_health_needs_no_token(guarded):
    assert guarded.url.startswith("http://127.0.0.1:")
    with http_client() as client:
        assert client.get(f"{guarded.base}/health").json() == {"status": "ok"}
        for path in "/mcp", "/api/conversations", "/nowhere", "/health/../mcp":
            response = client.post(guarded.base + path, json=INITIALIZE)
            assert refusal_of(response) == (401, "unauthenticated")
            assert response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("shown", ["Bearer", "Bearer wrong", "Basic {}", "{}", "Bearer {}x", "Bearer é"])
def test_a_token_that_is_wrong_or_wrongly_shown_is_refused(guarded, shown):
    with http_client() as client:
        headers = {"Authorization": shown.format(guarded.token).encode()}
        assert client.post(guarded.url, json=INITIALIZE, headers=headers).status_code == 401


def test_a_token_of_a_tenant_that_is_not_allowed_looks_like_a_wrong_one(guarded):
    with counterfoil.open(guarded.store.location, tenant="other") as other, http_client() as client:
        answers = [
            client.post(guarded.url, json=INITIALIZE, headers={"Authorization": f"Bearer {token}"})
            for token in (other.tokens.create("owner").secret, "wrong")
        ]
        assert last_refused(other) == "denied"
    assert (answers[0].status_code, answers[0].text) == (401, answers[1].text)


def test_a_revoked_token_stops_working_in_the_middle_of_a_session(guarded):
    token = guarded.store.tokens.create("agent")
    with http_client(token.secret) as client:
        initialize(client, guarded.url)
        with client.stream("GET", guarded.url) as listening:
            guarded.store.tokens.revoke(token.id)
            listening.read()
        assert client.post(guarded.url, json=message("ping")).status_code == 401
    assert last_refused(guarded.store) == "revoked"


@pytest.mark.parametrize(
    ("headers", "refused"),
    [
        ({"Host": "evil.example"}, (421, "bad_host")),
        ({"Host": "localhost.evil.example"}, (421, "bad_host")),
        ({"Host": "evil.example@localhost"}, (421, "bad_host")),
        ({"Host": "localhost:x"}, (421, "bad_host")),
        ({"Host": "192.0.2.1"}, (421, "bad_host")),
        ({"Origin": "https://evil.example"}, (403, "bad_origin")),
        ({"Origin": "http://127.0.0.1:1"}, (403, "bad_origin")),
        ({"Origin": "null"}, (403, "bad_origin")),
    ],
)
def test_a_strange_host_or_origin_is_refused_and_audited_whatever_the_token(guarded, headers, refused):
    with http_client(guarded.token) as client:
        assert refusal_of(client.post(guarded.url, json=INITIALIZE, headers=headers)) == refused
    assert last_refused(guarded.store) == refused[1]


def test_its_own_and_the_listed_names_and_origins_pass(guarded):
    own = guarded.base.replace("127.0.0.1", "localhost")
    with http_client() as client:
        for headers in {"Origin": own}, {"Host": "Tools.Example:443"}, {"Origin": "https://app.example"}:
            assert client.get(f"{guarded.base}/health", headers=headers).status_code == 200
        asking = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
        allowed = client.options(guarded.url, headers=asking).headers["Access-Control-Allow-Origin"]
        assert allowed == "https://app.example"


def test_beyond_loopback_an_address_passes_as_a_host_and_an_unlisted_name_does_not():
    class Everywhere:
        def getsockname(self):
            return "0.0.0.0", 80

    assert Site(Everywhere()).allows_host("192.0.2.1:80")
    assert not Site(Everywhere()).allows_host("evil.example:80")


def test_a_body_over_the_limit_is_refused_whether_or_not_its_size_is_declared(guarded):
    with http_client(guarded.token) as client:
        for body in b"x" * 3_000_000, iter([b"x" * 60_000] * 2):
            assert refusal_of(client.post(guarded.url, content=body)) == (413, "too_large")
    assert last_refused(guarded.store) == "too_large"


def test_every_bad_request_gets_a_reply_that_says_why(guarded):
    url, as_json = guarded.url, {"Content-Type": "application/json"}
    with http_client(guarded.token) as client:
        for status, response in [
            (404, client.get(f"{guarded.base}/nowhere")),
            (405, client.put(url)),
            (405, client.get(url)),
            (415, client.post(url, content=b"{}")),
            (406, client.post(url, json=INITIALIZE, headers={"Accept": "text/html"})),
            (400, client.post(url, json=message("ping"))),
            (404, client.post(url, json=message("ping"), headers={"Mcp-Session-Id": "none"})),
            (400, client.post(url, json=message("ping"), headers={"Mcp-Protocol-Version": "1999"})),
            *(
                (400, client.post(url, content=body, headers=as_json))
                for body in (b"", b"{", b"\xff\x00", b"[]", b"7", b"[" * 40_000 + b"]" * 40_000)
            ),
        ]:
            assert response.status_code == status, response.request.content[:80]
            assert response.json()["error"]["message"]


def test_what_is_not_http_or_is_cut_off_does_not_disturb_it(guarded):
    head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {guarded.token}\r\n"
    for data in b"\x16\x03\x01 hello\r\n\r\n", head.encode() + b"Content-Length: 10\r\n\r\n{":
        with socket.create_connection(("127.0.0.1", int(guarded.base.rpartition(":")[2]))) as connection:
            connection.sendall(data)
    with http_client(guarded.token) as client:
        initialize(client, guarded.url)


def test_guessing_is_cut_off_without_shutting_out_a_caller_who_is_known(reference, location, store, tmp_path):
    known, unseen = (store.tokens.create("agent").secret for _ in range(2))
    command = wrapped(location, reference.command, "--http", "0", "--set-limit", "failed_logins=3")
    with http_server(command, tmp_path / "log") as served, http_client() as client:

        def status(token):
            return client.get(
                f"{served.base}/nowhere", headers={"Authorization": f"Bearer {token}"}
            ).status_code

        assert status(known) == 404
        assert [status(f"guess{n}") for n in range(30)] == [401] * 3 + [429] * 27
        assert (status(known), status(unseen)) == (404, 429)
    assert len(store.audit.entries(refused=True)) == 6


def test_without_tokens_a_caller_is_an_agent_and_never_an_owner(reference, location, store, tmp_path):
    command = wrapped(location, reference.command, "--http", "0", "--no-auth")
    with http_server(command, tmp_path / "log") as served, http_client() as client:
        initialize(client, served.url)
        records = f"{served.base}/api/conversations"
        assert refusal_of(client.get(records)) == (403, "denied")
        owner = {"Authorization": f"Bearer {store.tokens.create('owner').secret}"}
        assert client.get(records, headers=owner).status_code == 200


def test_tokens_cannot_be_turned_off_beyond_loopback(location):
    assert (
        "loopback"
        in cli("wrap", "--http", "0.0.0.0:0", "--no-auth", "--", "cat", store=location, status=1).err
    )


def test_a_port_in_use_is_named(guarded, location):
    port = guarded.base.rpartition(":")[2]
    assert f"127.0.0.1:{port}" in cli("wrap", "--http", port, "--", "cat", store=location, status=1).err
