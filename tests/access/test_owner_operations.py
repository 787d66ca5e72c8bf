"""Each row of the permission table, through the library: an agent is refused, and both are logged."""

import pytest

import counterfoil
from counterfoil.access.permissions import PERMISSIONS
from tests.support import chat
from tests.support.privacy import holds, refused
from tests.support.unknown import cut_off

WORDS = "private-words"
UNLOGGED = {"inspect", "all_tenants", "files.read", "vouch"}

OPERATIONS = {
    "inspect": lambda store, made: store.sessions(),
    "all_tenants": lambda store, made: store.tokens.list(all_tenants=True),
    "files.read": lambda store, made: store.require("files.read"),
    "vouch": lambda store, made: store.as_caller(
        counterfoil.Caller(name="val", role="viewer", tenant=store.tenant)
    ),
    "approve": lambda store, made: store.approve(made["waiting"], note=WORDS),
    "deny": lambda store, made: store.approve(made["waiting"], granted=False, note=WORDS),
    "resolve": lambda store, made: store.session("s").resolve(made["call"], happened=True, result=WORDS),
    "undo": lambda store, made: store.session("s").workspace().undo(unseen=True),
    "accept_drift": lambda store, made: store.session("drifted").accept_drift(),
    "import": lambda store, made: store.import_(made["export"], name="imported"),
    "export": lambda store, made: store.session("s").export(made["export"]),
    "snapshot": lambda store, made: store.session("s").snapshot(made["snapshot"]),
    "restore": lambda store, made: store.restore(made["snapshot"], name="restored", mounts=made["mounts"]),
    "fork": lambda store, made: store.session("s").fork("forked"),
    "check": lambda store, made: store.check(reindex=True),
    "copy": lambda store, made: store.copy(made["postgres"]().schema()),
    "gc": lambda store, made: store.gc(),
    "delete": lambda store, made: store.delete("s", force=True, wipe=False),
    "scrub": lambda store, made: store.scrub(WORDS),
    "artifacts.delete": lambda store, made: store.artifacts.delete(made["handle"]),
    "conversations.write": lambda store, made: store.conversations.write("doc:a", "1", f'"{WORDS}"'),
    "conversations.read": lambda store, made: store.conversations.read("doc:a", "1"),
    "conversations.list": lambda store, made: store.conversations.list("doc:a"),
    "conversations.keys": lambda store, made: store.conversations.keys(),
    "conversations.delete": lambda store, made: store.conversations.delete("doc:a", "1"),
    "conversations.purge": lambda store, made: store.conversations.purge("doc:a"),
    "conversations.configure": lambda store, made: store.conversations.configure(cap=5),
    "tokens.create": lambda store, made: store.tokens.create("owner", label=WORDS),
    "tokens.list": lambda store, made: store.tokens.list(),
    "tokens.revoke": lambda store, made: store.tokens.revoke(made["token"]),
    "audit.read": lambda store, made: store.audit.entries(),
}


@pytest.fixture
def made(store, tmp_path, request):
    session = store.session("s")
    session.add(chat.user(WORDS))
    (root := tmp_path / "repo").mkdir()
    session.workspace({"/repo": root}).write("a.txt", WORDS)
    (root / "b.txt").write_text("before")
    store.session("drifted").workspace({"/repo": root}).read("b.txt")
    (root / "b.txt").write_text("after")
    store.conversations.write("doc:a", "1", '"for-owners-only"')
    asking = store.session("asking", policy=counterfoil.Policy(tools={"pay": {"approval": True}}))
    made = {
        "waiting": asking.call("pay", pytest.fail, {"note": WORDS}).key,
        "call": cut_off(session, text=WORDS).key,
        "handle": store.artifacts.put(WORDS).handle,
        "token": store.tokens.create("agent", label="for-owners-only").secret,
        "postgres": lambda: request.getfixturevalue("postgres"),
        "mounts": {"/repo": root},
        "export": tmp_path / "s.json",
        "snapshot": tmp_path / "s.snapshot",
    }
    for action in ("export", "snapshot"):
        OPERATIONS[action](store, made)
    return made


@pytest.mark.sqlite
@pytest.mark.parametrize("action", sorted(PERMISSIONS.keys() - {"tools"}))
def test_an_owner_operation_is_refused_to_an_agent_and_logged_without_content(store, made, action):
    agent = store.authenticate(made["token"])
    with refused("denied"):
        OPERATIONS[action](agent, made)
    OPERATIONS[action](store, made)
    newest = [(entry.who, entry.outcome) for entry in store.audit.entries(action=action)]
    expected = [(store.caller.name, "ok")] * (action not in UNLOGGED) + [(agent.caller.name, "denied")]
    assert newest[: len(expected)] == expected
    assert WORDS not in repr(store.audit.entries())


@pytest.mark.sqlite
def test_a_snapshot_or_an_export_holds_nothing_that_is_for_owners_only(store, made, tmp_path):
    with counterfoil.open(tmp_path / "elsewhere") as elsewhere:
        elsewhere.restore(made["snapshot"], mounts=made["mounts"])
        assert (elsewhere.conversations.keys(), elsewhere.tokens.list()) == ([], [])
    for file in (made["export"], made["snapshot"]):
        assert holds(file.read_bytes(), WORDS)
        assert not holds(file.read_bytes(), "for-owners-only", "doc:a")
        assert file.stat().st_mode & 0o077 == 0


def test_a_file_tools_denial_is_logged_without_its_path(store, tmp_path):
    (root := tmp_path / "repo").mkdir()
    files = store.as_agent().session("s").workspace({"/repo": root})
    assert files.call("read_file", {"path": f"../{WORDS}"}).status == "denied"
    (entry,) = store.audit.entries(refused=True)
    assert (entry.action, entry.key, entry.id, entry.outcome) == ("read_file", "s", None, "outside_root")
