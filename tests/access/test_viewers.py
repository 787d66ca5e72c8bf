"""The viewer role, and callers whom a service's own login names."""

import pytest

import counterfoil
from counterfoil import Caller, Policy
from counterfoil.access.permissions import PERMISSIONS
from tests.support.chat import asks, user
from tests.support.privacy import refused
from tests.support.unknown import cut_off


@pytest.mark.parametrize("has_token", [True, False])
def test_a_viewer_sees_sessions_and_can_change_nothing(store, session, tmp_path, has_token):
    key = cut_off(session).key
    session.add(user("Pay it."), asks(("a", "pay", {})))
    caller = Caller(name="val", role="viewer", tenant=store.tenant)
    viewer = (
        store.authenticate(store.tokens.create("viewer").secret) if has_token else store.as_caller(caller)
    )
    seen, before = viewer.session(session.name), (store.sessions(), store.calls(), store.handles())

    assert [action for action in PERMISSIONS if viewer.caller.may(action)] == ["inspect"]
    assert (viewer.sessions(), viewer.calls(), viewer.handles()) == before
    assert [hit.session for hit in viewer.search("pay it", limit=1)] == [session.name]
    assert user("Pay it.") in seen.view(commit=False)
    changes = [
        lambda: viewer.session("new"),
        lambda: viewer.session(session.name, labels={"a": "b"}),
        lambda: viewer.session(session.name, policy=Policy(max_tokens=5_000), create=False),
        lambda: viewer.artifacts.put("text"),
        lambda: viewer.resolve(key, happened=True),
        lambda: seen.add(user("More.")),
        lambda: seen.call("pay", pytest.fail),
        lambda: seen.begin("pay"),
        lambda: seen.run_pending({"pay": pytest.fail}),
        lambda: seen.deny("a"),
        lambda: seen.resolve(key, happened=True, claim=True),
        lambda: seen.compact(lambda messages: "Nothing."),
        lambda: seen.child("helper"),
        lambda: seen.workspace({"/repo": tmp_path}),
        lambda: seen.receipts(look=True),
        seen.drift_notice,
        seen.view,
    ]
    for change in changes:
        with refused("denied"):
            change()
    assert (store.sessions(), store.calls(), store.handles()) == before
    assert [entry.who for entry in store.audit.entries(refused=True)] == [viewer.caller.name] * len(changes)


def test_an_owner_whom_a_service_names_is_kept_to_one_tenant_and_cannot_pass_for_another(store, location):
    store.session("ours")
    with counterfoil.open(location, tenant="acme") as acme:
        token = acme.tokens.create("owner")
    owner = store.as_caller(Caller(name=store.caller.name, role="owner", tenant="acme"))

    assert owner.sessions() == []
    assert owner.caller.name == f"user:{store.caller.name}"
    assert {action for action in PERMISSIONS if not owner.caller.may(action)} == {
        "all_tenants",
        "copy",
        "vouch",
    }
    for other in (owner, store.authenticate(token.secret), store.as_agent()):
        with refused("denied"):
            other.as_caller(Caller(name="ann", role="owner", tenant="default"))
    holder = store.authenticate(token.secret).caller
    assert store.as_caller(holder).caller == holder


def test_a_viewer_is_not_shown_a_file_as_it_is_now(store, session, tmp_path):
    (repo := tmp_path / "repo").mkdir()
    session.workspace({"/repo": repo}).write("a.txt", "seen\n")
    (repo / "a.txt").write_text("private\n")
    viewer = store.authenticate(store.tokens.create("viewer").secret)

    assert "private" in session.drift()[0].diff
    assert [change.diff for change in viewer.session(session.name).drift()] == [None]
