"""The bytes that are kept for undo: who can reach them, and how they go."""

import hashlib
import io
import os

import pytest

import counterfoil
from counterfoil.workspace.watch.upkeep import room
from tests.support.cli import cli
from tests.support.files import fill, refusal
from tests.support.watching import copy_of, named, run, watching

pytestmark = [pytest.mark.sqlite, pytest.mark.postgresql]

SECRET = "made-up-key-Zq7"


def opened(location, **limits):
    return counterfoil.open(location, limits=counterfoil.Limits(shared_ignored_bytes=100, **limits))


def test_nothing_gives_an_agent_a_file_that_it_never_read(location, root, tmp_path):
    fill(root, {".gitignore": ".env", ".env": SECRET, "notes": f"also {SECRET}"})
    hashed = hashlib.sha256(SECRET.encode()).hexdigest()
    with opened(location) as store:
        run(agent := watching(store, root), "echo x > .env; rm notes")
        [receipt] = agent.receipts()
        agents = store.as_agent().session("test")
        workspace = agents.workspace({"/repo": root})
        assert workspace.call("undo_edit", {"receipt": receipt.id}).code == "not_found"
        assert workspace.call("undo_edit", {"receipt": "all"}).data["undone"] == []
        assert refusal(agents.undo, dry_run=True) == refusal(workspace.undo) == "denied"
        assert refusal(agents.diffs, receipt.id) == "denied"
        owners = [
            agent.diffs(receipt.id)[f"{root}/.env"],
            agent.undo(dry_run=True).data["diffs"][f"{root}/.env"],
        ]
        agent.undo()
        agent.export(exported := io.BytesIO(), history=True)
        agent.snapshot(tmp_path / "snapshot")
        shown = [
            agent.view(),
            list(agent.events()),
            agent.receipts(),
            agent.drift(),
            exported.getvalue(),
            owners,
        ]
        assert SECRET not in repr(shown) and hashed not in repr(shown)
        assert "no match" in agent.recall(search=SECRET).lower()
        assert store.check().artifacts == 0
    assert (root / ".env").read_text() == SECRET
    with counterfoil.open(tmp_path / "elsewhere") as other:
        restored = other.restore(tmp_path / "snapshot", mounts={"/repo": root})
        assert other.scrub(SECRET, dry_run=True).events == room(other._ledger).size_bytes == 0
        assert restored.policy.tools["sh"].watch is None
        assert all(each.expired for each in restored.receipts())
        assert refusal(restored.undo, restored.receipts()[0].id) == "expired"


def test_an_ignored_file_goes_into_a_shared_store_only_if_the_owner_asks(store, root):
    fill(root, {".gitignore": ".env", ".env": SECRET})
    run(agent := watching(store, root), "rm .env")
    is_shared, [receipt] = "://" in store.location, agent.receipts()
    assert (named(receipt, root), receipt.uncovered) == (
        ([], [f"{root}/.env"]) if is_shared else ([".env"], [])
    )
    assert store.scrub(SECRET, dry_run=True).kept == (not is_shared)


def test_a_second_session_and_a_second_checkout_store_nothing_again_and_tenants_share_nothing(location, root):
    files = {f"f{n}": os.urandom(1_000) for n in range(20)}
    with opened(location) as store, counterfoil.open(location, tenant="other") as other:
        run(watching(store, fill(root / "one", files)), "true")
        size = room(store._ledger).size_bytes
        run(watching(store, root / "one", "second"), "true")
        run(watching(store, fill(root / "two", files), "third"), "true")
        assert room(store._ledger).size_bytes == size > 20_000
        assert room(other._ledger) == (0, [], 0)
        other.gc()
        assert room(store._ledger).size_bytes == size


def test_the_oldest_receipts_expire_by_size_and_then_all_by_age_and_say_so(location, root):
    with opened(location, undo_bytes=25_000) as store:
        agent = watching(store, fill(root, {"f": os.urandom(10_000)}))
        for _ in range(4):
            run(agent, "head -c 10000 /dev/urandom > f")
        ids = [each.id for each in agent.receipts()]
        planned = store.gc(dry_run=True)
        assert not any(each.expired for each in agent.receipts())
        assert store.gc() == planned and planned.receipts == ids[2:] and planned.size > 20_000
        assert "expired" in cli("undo", "test", "--list", store=location).out
        assert refusal(agent.undo) == "expired"
        agent.undo(last=2)
    with opened(location, undo_seconds=0) as store:
        store.gc()
        assert (room(store._ledger), store.check().problems) == ((0, [], 0), [])
        before = copy_of(root)
        run(agent := store.session("test"), "rm f")
        agent.undo(last=1)
        assert copy_of(root) == before


def test_what_no_receipt_needs_goes_though_nobody_runs_gc(location, root):
    with opened(location, undo_bytes=40_000) as store:
        agent = watching(store, root)
        for _ in range(12):
            fill(root, {"a person's": os.urandom(10_000)})
            run(agent, "true")
        assert room(store._ledger).size_bytes < 35_000


def test_deleting_the_last_session_of_a_directory_removes_its_files(store, root):
    fill(root, {"kept": "k", "f": SECRET, "g": "g"})
    run(watching(store, root, "one"), "rm f")
    run(two := watching(store, root, "two"), "rm g")
    store.delete("one")
    assert store.scrub(SECRET, dry_run=True).kept == 0
    two.undo()
    store.delete("two")
    assert room(store._ledger) == (0, [], 0)


def test_a_command_is_not_undone_on_another_machine_unless_by_force(store, agent, root, monkeypatch):
    run(agent, "rm README")
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    if "://" in store.location:
        assert refusal(agent.undo) == "other_machine"
    agent.undo(force="://" in store.location)
    assert (root / "README").exists()


def test_gc_during_a_call_takes_nothing_that_its_receipt_needs(store, agent, root):
    before = copy_of(root)
    agent.call("sh", lambda: (run(agent, "rm README"), store.gc(), (root / "src/a.py").unlink(), store.gc()))
    agent.undo()
    assert copy_of(root) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_scrub_removes_a_kept_file_for_good_and_the_rest_can_be_undone(store, root, encoding):
    fill(root, {"f": f"key={SECRET}".encode(encoding), "g": "g", "stays": f"{SECRET}!"})
    run(agent := watching(store, root), "rm f g")
    assert store.scrub(SECRET).kept == 2
    run(agent, "touch stays")
    assert (store.scrub(SECRET).kept, store.check().problems) == (0, [])
    assert refusal(agent.undo) == "content_unavailable"
    agent.undo(keep="f")
    assert set(copy_of(root)) == {"g", "stays"}


def test_a_scrub_finds_a_secret_in_a_name(store, root):
    run(agent := watching(store, fill(root, {f"{SECRET}.pem": "x", f"{SECRET}/f": "y"})), "rm *.pem")
    assert store.scrub(SECRET).kept == 2
    assert store.scrub(SECRET).kept == 0 and SECRET not in repr(agent.receipts())
    assert (refusal(agent.undo), store.check().problems) == ("expired", [])


@pytest.mark.parametrize(
    "harm",
    [
        "DELETE FROM kept_contents",
        "UPDATE kept_contents SET data = sha256",
        "UPDATE kept_changes SET data = substr(data, 2)",
        "UPDATE tree_directories SET listing = substr(listing, 2)",
    ],
)
def test_check_finds_damage_and_an_undo_writes_nothing_wrong(store, agent, root, harm):
    before = copy_of(root)
    run(agent, "rm -r src; echo x > README")
    after = copy_of(root)
    with store._ledger.db.write() as tx:
        tx.run(harm)
    assert store.check().problems[0].startswith("kept for undo: ")
    if "listing" in harm:
        agent.undo()
        assert copy_of(root) == before
        run(agent, "true"), run(agent, "rm README")
        assert named(agent.receipts()[0], root) == ["README"]
    else:
        assert refusal(agent.undo) in ("damaged", "content_unavailable", "io_error")
        assert copy_of(root) == after
