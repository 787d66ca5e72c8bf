import time
from datetime import timedelta

import pytest

import counterfoil
from counterfoil.access.permissions import PERMISSIONS
from tests.support.privacy import refused, traces


def logged(store, **which):
    entries = store.audit.entries(**which)
    return [(e.who, e.action, e.key, e.id, e.outcome) for e in entries if e.action != "audit.read"][::-1]


def test_a_token_gives_its_own_tenant_and_role_whoever_opened_the_store(store, location):
    with counterfoil.open(location, tenant="acme") as acme:
        token = acme.tokens.create("owner")
        acme.conversations.write("doc:a", "1", "1")
    with store.authenticate(token.secret) as theirs:
        assert (theirs.tenant, theirs.caller.role, theirs.conversations.keys()) == (
            "acme",
            "owner",
            ["doc:a"],
        )
    assert store.conversations.keys() == []


def test_every_bad_token_gets_the_same_answer_and_the_log_tells_them_apart(store):
    live, revoked = store.tokens.create("agent"), store.tokens.create("owner")
    expired = store.tokens.create("owner", lifetime=0.001)
    assert [store.tokens.revoke(revoked.secret), store.tokens.revoke(revoked.id)] == [True, False]
    while time.time() <= expired.expires.timestamp() + 0.001:
        time.sleep(0.001)
    wrong = live.secret[:-1] + ("a" if live.secret[-1] != "a" else "b")
    messages = set()
    for shown in (
        revoked.secret,
        expired.secret,
        wrong,
        live.id,
        live.secret + "\n",
        "",
        None,
        "é\ud800\x00",
    ):
        with refused("unauthenticated") as caught:
            store.authenticate(shown)
        messages.add(str(caught.value))
    assert len(messages) == 1
    assert [(who, outcome) for who, *_, outcome in logged(store, action="authenticate")] == [
        (f"token:{revoked.id}", "revoked"),
        (f"token:{expired.id}", "expired"),
        *[("anonymous", "unauthenticated")] * 6,
    ]


def test_a_token_is_in_no_file_listing_or_repr(tmp_path):
    with counterfoil.open(tmp_path) as store:
        token = store.tokens.create("agent", label="ci", lifetime=timedelta(days=1))
        store.authenticate(token.secret)
        store.tokens.revoke(token.secret)
        (listed,) = store.tokens.list()
        assert (listed.secret, listed.label, listed.expires) == (
            None,
            "ci",
            token.created + timedelta(days=1),
        )
        assert token.secret not in repr(token)
        assert traces(tmp_path, token.id)
        assert not traces(tmp_path, token.secret[-40:])


def test_a_token_that_makes_no_sense_is_not_made(store):
    with refused("bad_role"):
        store.tokens.create("keeper")
    for lifetime in (0, -1, float("nan"), float("inf"), "1d"):
        with refused("invalid_input"):
            store.tokens.create("agent", lifetime=lifetime)
    assert store.tokens.list() == []


def test_whatever_the_table_does_not_list_is_denied_even_to_the_keeper(store):
    with refused("denied"):
        store.require("something.new")


@pytest.mark.parametrize("has_token", [True, False])
def test_an_agent_may_use_tools_and_nothing_else(store, has_token):
    agent = store.authenticate(store.tokens.create("agent").secret) if has_token else store.as_agent()
    assert [action for action in PERMISSIONS if agent.caller.may(action)] == ["tools"]
    assert agent.session("s").call("add", lambda: 2).value == 2


def test_an_agent_gets_the_same_refusal_for_what_exists_and_what_does_not(store):
    store.conversations.write("doc:a", "1", "1")
    messages = set()
    for key in ("doc:a", "doc:none", "not a key"):
        with refused("denied") as caught:
            store.as_agent().conversations.read(key, "1")
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_an_owner_with_a_token_is_kept_to_its_tenant(store, location):
    ours = store.tokens.create("agent")
    with counterfoil.open(location, tenant="acme") as acme:
        token = acme.tokens.create("owner")
    owner = store.authenticate(token.secret)
    assert [each.id for each in owner.tokens.list()] == [token.id]
    assert [(entry.number, entry.tenant) for entry in owner.audit.entries()] == [(2, "acme"), (1, "acme")]
    with refused("not_found"):
        owner.tokens.revoke(ours.id)
    for listing in (owner.tokens.list, owner.audit.entries):
        with refused("denied"):
            listing(all_tenants=True)
    assert {each.id for each in store.tokens.list(all_tenants=True)} == {ours.id, token.id}


def test_the_log_has_each_operation_and_refusal_and_no_content(store):
    chats, me = store.conversations, store.caller.name
    chats.write("doc:a", "1", '"private words"')
    chats.read("doc:a", "1")
    with refused("bad_record"):
        chats.write("doc:a", "2", "private words")
    with refused("bad_key"):
        chats.write('"private words"', "3", "doc:a")
    with refused("denied"):
        store.as_agent().conversations.purge("doc:a")
    chats.delete("doc:a", "1")
    assert logged(store) == [
        (me, "conversations.write", "doc:a", "1", "ok"),
        (me, "conversations.read", "doc:a", "1", "ok"),
        (me, "conversations.write", "doc:a", "2", "bad_record"),
        (me, "conversations.write", None, "3", "bad_key"),
        ("anonymous", "conversations.purge", "doc:a", None, "denied"),
        (me, "conversations.delete", "doc:a", "1", "ok"),
    ]
    assert store.audit.entries(limit=1)[0].action == "audit.read"


def test_the_log_can_be_filtered_and_paged(store):
    for number in range(4):
        store.conversations.write(f"doc:{number % 2}", str(number), "1")
    store.audit.refused("http", "bad_host")
    newest = store.audit.entries(action="conversations", limit=3)
    rest = store.audit.entries(action="conversations.write", before=newest[-1].number)
    assert [entry.id for entry in newest + rest] == ["3", "2", "1", "0"]
    assert [entry.id for entry in store.audit.entries(key="doc:1")] == ["3", "1"]
    assert [entry.outcome for entry in store.audit.entries(refused=True)] == ["bad_host"]
    assert store.audit.entries(action="conv") == []
    assert store.audit.entries(since=newest[0].at + timedelta(days=1)) == []
