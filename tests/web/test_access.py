"""Who may look, who may settle, and what a browser is allowed to do with a reply."""

import re

import pytest

import counterfoil
from tests.support.cli import cli
from tests.support.inspector import serving
from tests.support.unknown import cut_off


def bearer(token):
    return {"Authorization": f"Bearer {token.secret}"}


def test_another_tenants_owner_sees_nothing_of_this_one(stranger, store, session, home):
    key, handle = cut_off(session).key, store.artifacts.put("ours").handle
    with counterfoil.open(home, tenant="other") as other:
        stranger.headers.update(bearer(other.tokens.create("owner")))

    for path in ("/", "/unknown", "/artifacts"):
        assert not re.search(f"{session.name}|{key}|{handle}", stranger.get(path).raise_for_status().text)
    assert stranger.get("/timeline", params={"session": session.name}).status_code == 404
    assert stranger.get("/download", params={"handle": handle}).status_code == 404
    assert stranger.post("/settle", data={"call": key, "happened": "yes"}).status_code == 404
    assert store.calls(key=key)[0].status == "unknown"


def test_the_link_leaves_its_secret_in_neither_the_address_nor_the_cookie(stranger, inspector):
    secret = inspector.link.partition("token=")[2]
    reply = stranger.get("/audit", params={"show": "refused", "token": secret})
    assert reply.headers["location"] == "/audit?show=refused"
    assert secret not in reply.headers["set-cookie"]
    assert "HttpOnly" in reply.headers["set-cookie"]
    assert stranger.get(f"{inspector.origin}//example.invalid/?token={secret}").headers["location"] == "/"


def test_revoking_a_token_ends_its_login_at_once(stranger, store):
    token = store.tokens.create("owner")
    stranger.get("/", params={"token": token.secret})
    assert stranger.get("/").status_code == 200
    store.tokens.revoke(token.id)
    assert [stranger.get("/").status_code for _ in range(2)] == [401, 403], "which is then no guess"


def test_only_the_pages_own_form_settles_a_call_and_the_log_says_so(owner, store, session):
    form = {"call": cut_off(session).key, "happened": "yes"}
    csrf = re.search(
        r'name="csrf" value="(.+?)"', owner.get("/unknown", params={"session": session.name}).text
    )[1]

    assert owner.post("/settle", data=form).status_code == 403
    assert owner.post("/settle", data={**form, "csrf": "é"}).status_code == 403
    assert owner.get("/settle", params={**form, "csrf": csrf}).status_code == 405
    for origin in ("http://127.0.0.1:1", "null"):
        assert (
            owner.post("/settle", data={**form, "csrf": csrf}, headers={"Origin": origin}).status_code == 403
        )
    assert store.calls(key=form["call"])[0].status == "unknown"

    assert [owner.post("/settle", data={**form, "csrf": csrf}).status_code for _ in range(2)] == [303, 303]
    logged = [(entry.action, entry.outcome) for entry in store.audit.entries(limit=10)]
    assert {("resolve", "ok"), ("inspect", "csrf"), ("inspect", "bad_origin")} <= set(logged)


def test_another_name_for_this_machine_is_refused(owner):
    assert owner.get("/", headers={"Host": "example.invalid"}).status_code == 421


@pytest.mark.parametrize("content_type", ["text/html", "image/svg+xml", "image/png"])
def test_stored_html_or_svg_is_never_served_as_a_page_or_an_image(owner, store, content_type):
    markup = '<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'
    given = {"handle": store.artifacts.put(markup, content_type=content_type).handle}
    download = owner.get("/download", params=given)

    assert download.text == markup
    assert download.headers["content-type"] == "application/octet-stream"
    assert download.headers["content-disposition"].startswith("attachment;")
    assert "sandbox" in download.headers["content-security-policy"]
    assert owner.get("/image", params=given).status_code == 404
    assert "<script>alert" not in owner.get("/artifact", params=given).text


def test_pages_and_refusals_allow_no_inline_script_no_framing_and_no_cache(owner, stranger):
    for reply in (owner.get("/"), owner.get("/nowhere"), stranger.get("/")):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert (reply.headers["cache-control"], reply.headers["x-content-type-options"]) == (
            "no-store",
            "nosniff",
        )


def test_guessing_is_shut_out_and_the_owner_is_not(store, home):
    with serving(home) as inspector, inspector.logged_in() as owner, inspector.client() as stranger:
        tries = range(store.limits.failed_logins + 1)
        assert {stranger.get("/", params={"token": f"guess {n}"}).status_code for n in tries} == {401, 429}
        assert owner.get("/").status_code == 200


def test_a_port_that_is_taken_is_refused_with_the_way_out(inspector, home):
    assert "[bad_address]" in cli("ui", "--port", inspector.origin.split(":")[-1], store=home, status=1).err
