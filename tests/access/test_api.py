import jsonschema
import pytest
from starlette.testclient import TestClient

from counterfoil.web.api import OPERATIONS, app

RECORD = "/api/conversations/doc:a/one"


@pytest.fixture
def api(store):
    """A client that holds every answer to the API's own description of it."""

    async def as_owner(scope, receive, send):
        await app({**scope, "counterfoil.store": store}, receive, send)

    client = TestClient(as_owner)
    description = client.get("/api/openapi.json").json()

    def ask(method, path, status=200, code=None, **how):
        answer = client.request(method, path, **how)
        assert answer.status_code == status, answer.text
        assert answer.headers["Cache-Control"] == "no-store"
        assert code is None or answer.json()["error"]["code"] == code
        for route in app.routes:
            if route.path_regex.match(path) and method in route.methods:
                described = description["paths"][route.path][method.lower()]["responses"][str(status)]
                schema = described["content"]["application/json"]["schema"]
                jsonschema.Draft202012Validator(schema | description).validate(answer.json())
        return answer

    return ask


def test_a_record_is_written_listed_read_and_deleted(api):
    text = '{ "é" : 1.0 }\r\n'.encode()
    written = api("PUT", RECORD, content=text)
    read = api("GET", RECORD)
    assert (read.content, read.headers["ETag"]) == (text, written.headers["ETag"])
    assert api("GET", "/api/conversations").json() == {"keys": ["doc:a"]}
    (entry,) = api("GET", "/api/conversations/doc%3Aa").json()["records"]
    assert (entry["id"], entry["size"]) == ("one", len(text))
    assert [api("DELETE", RECORD).json()["deleted"] for _ in range(2)] == [True, False]
    api("GET", RECORD, 404, "missing")


def test_a_write_honours_its_conditions(api):
    etag = api("PUT", RECORD, content="1", headers={"If-None-Match": "*"}).headers["ETag"]
    api("PUT", RECORD, content="2", headers={"If-Match": etag})
    for stale in ({"If-Match": etag}, {"If-None-Match": "*"}, {"If-Match": ""}):
        api("PUT", RECORD, 412, "conflict", content="3", headers=stale)
    api("DELETE", RECORD, 400, "invalid_input", headers={"If-Match": etag})
    assert api("GET", RECORD).text == "2"


def test_each_refusal_has_its_code_and_is_logged(api, store):
    api("PUT", "/api/conversations/Doc/one", 400, "bad_key", content="1")
    api("PUT", "/api/conversations/doc:a/o%00ne", 400, "bad_id", content="1")
    api("PUT", RECORD, 400, "bad_record", content=b"\xff")
    assert "2097153" in api("PUT", RECORD, 413, "too_large", content=b"1" * 2_097_153).text
    store.conversations.configure(enabled=False)
    api("GET", RECORD, 403, "disabled")
    logged = [entry.outcome for entry in store.audit.entries(refused=True)]
    assert logged == ["disabled", "too_large", "bad_record", "bad_id", "bad_key"]


def test_no_slip_of_a_client_removes_more_than_it_meant_to(api):
    for id in ("one", "two"):
        api("PUT", f"/api/conversations/doc:a/{id}", content="1")
    api("DELETE", "/api/conversations/doc:a/", 404, "not_found")
    api("DELETE", "/api/conversations/doc:a", 405, "bad_method")
    api("DELETE", "/api/conversations/doc:a%2Fone", 400, "bad_key")
    api("POST", "/api/purge/doc:a?only=one", 400, "invalid_input")
    for body in ('{"onyl": ["one"]}', '{"only": null}', '{"only": "one"}', "[]", "{", b'{"only": ["\xff"]}'):
        api("POST", "/api/purge/doc:a", 400, "invalid_input", content=body)
    assert api("POST", "/api/purge/doc:a", json={"only": []}).json() == {"removed": 0}
    assert api("POST", "/api/purge/doc:a", json={"only": ["one"]}).json() == {"removed": 1}
    assert api("POST", "/api/purge/doc:a").json() == {"removed": 1}


def test_the_description_has_every_operation(api):
    paths = api("GET", "/api/openapi.json").json()["paths"]
    described = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    assert described == {(operation.method, operation.path) for operation in OPERATIONS}
