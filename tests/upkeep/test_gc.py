import threading

import pytest

import counterfoil
from tests.support.cli import cli
from tests.support.crashes import FAULTS, crashes, die, in_child
from tests.support.upkeep import bytes_on_disk, code_of, contents, converse, noise


def orphan(store, data):
    """What a rival leaves that published its artifact and named it in no event."""
    with store._ledger.catalog.draft(data) as draft, store._ledger.db.write() as tx:
        return draft.publish(tx).handle


def test_gc_removes_orphans_and_ended_lifetimes_and_nothing_else(store, session):
    seen = converse(session)
    kept = [store.artifacts.put("for good"), store.artifacts.put("for an hour", lifetime=3600)]
    expired, lost = store.artifacts.put("brief", lifetime=0).handle, orphan(store, "lost")
    view = session.view()

    report = store.gc()

    assert (report.expired, report.orphans, report.bodies, report.size) == ([expired], [lost], 2, 9)
    assert code_of(store.artifacts.read, expired) == "deleted"
    assert [store.artifacts.read(artifact.handle) for artifact in kept] == [b"for good", b"for an hour"]
    assert store.artifacts.read(seen).decode() == noise(0)
    assert session.view() == view
    assert store.gc().bodies == 0


def test_a_dry_run_changes_nothing_and_foretells_the_real_one(store):
    store.artifacts.put("shared", lifetime=0)
    store.artifacts.put("shared")
    store.artifacts.put("twice", lifetime=0)
    store.artifacts.put("twice", lifetime=0)
    store.artifacts.delete(store.artifacts.put("deleted").handle)
    before = contents(store)

    plan = store.gc(dry_run=True)

    assert contents(store) == before
    assert (len(plan.expired), plan.bodies, plan.size) == (3, 2, len("twice") + len("deleted"))
    assert store.gc() == plan


def test_gc_believes_the_ledger_and_not_its_index(store, session):
    handle = converse(session)
    with store._ledger.db.write() as tx:
        tx.run("DELETE FROM mentions")
    assert store.gc().orphans == []
    assert store.artifacts.read(handle).decode() == noise(0)


def test_gc_leaves_other_tenants_alone(store, location):
    with counterfoil.open(location, tenant="other") as other:
        handle = other.artifacts.put("theirs", lifetime=0).handle
        assert store.gc().expired == []
        assert other.artifacts.read(handle) == b"theirs"


@pytest.mark.sqlite
def test_gc_gives_the_space_back_after_a_killed_upload(store, location):
    def pieces():
        yield noise(1, 6_000_000)
        die()

    empty = bytes_on_disk(location)
    in_child(lambda: counterfoil.open(location).artifacts.put(pieces()))
    assert bytes_on_disk(location) > empty + 2_000_000
    assert store.gc().bodies == 1
    assert bytes_on_disk(location) < empty + 100_000


def test_writers_lose_nothing_to_gc_and_delete_beside_them(store, location):
    read_back, errors = [], []

    def work(worker):
        try:
            with counterfoil.open(location) as own:
                for step in range(12):  # the very bytes that are being collected
                    own.artifacts.put(noise(step), lifetime=0)
                    converse(own.session(f"doomed {worker} {step}"), step)
                    read_back.append((converse(own.session(f"kept {worker}"), step), step))
                    own.delete(f"doomed {worker} {step}", wipe=False)
        except BaseException as error:
            errors.append(error)

    workers = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers):
        store.gc()
        workers[0].join(0.02)
    assert errors == []
    assert [store.artifacts.read(handle).decode() for handle, _ in read_back] == [
        noise(n) for _, n in read_back
    ]
    assert len(read_back) == 36
    assert store.check().problems == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_gc_leaves_the_view_whole_and_the_next_gc_finishes(tmp_path, fault):
    known = {}

    def prepare(root):
        with counterfoil.open(root / "store") as store:
            known["handle"] = converse(store.session("kept"))
            known["view"] = store.session("kept").view()
            store.artifacts.put(noise(0), lifetime=0)
            store.artifacts.put(noise(1), lifetime=0)
            orphan(store, "lost")

    def workload(root, note):
        counterfoil.open(root / "store").gc()

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            store.gc()
            assert store.session("kept").view() == known["view"]
            assert store.artifacts.read(known["handle"]).decode() == noise(0)
            assert contents(store)["bodies"] == 1


def test_the_command_shows_its_plan_and_then_acts(store, location):
    handle = store.artifacts.put("brief", lifetime=0).handle
    plan = cli("gc", "--dry-run", store=location).out
    assert handle in plan
    assert "Would remove 1 expired artifact, 1 body of 5 bytes." in plan
    assert cli("gc", "--json", store=location).json["expired"] == [handle]


def test_a_dry_run_needs_permission_and_is_audited_only_when_refused(store, session):
    removals = {"gc": (), "delete": ("test",), "scrub": ("a-made-up-secret",)}
    for action, arguments in removals.items():
        getattr(store, action)(*arguments, dry_run=True)
        with pytest.raises(counterfoil.CounterfoilError):
            getattr(store.as_agent(), action)(*arguments, dry_run=True)
        getattr(store, action)(*arguments)
        assert [entry.outcome for entry in store.audit.entries(action=action)] == ["ok", "denied"]
