"""Each kind of durable operation, and the word that it must keep through a power loss."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import counterfoil
from tests.support.chat import says, user
from tests.support.crashes import crashes, run, store_of

BODY = "".join(f"line {n}\n" for n in range(12_000))
BEFORE = {"a.txt": "one\n", "sub/b.txt": "one\n"}


class Operation(NamedTuple):
    do: Callable  # given the store, the root and `note`
    holds: Callable  # given the store, the root and the notes; "done" is noted once `do` has returned
    prepare: Callable = lambda root: None


def new_store(root, **options):
    with counterfoil.open(store_of(root), **options) as store:
        store.session("s").add(user("Go."))
        store.session("s").begin("post", key="cut off").release()


def send(store, root, note):
    store.session("s").call("send", lambda: note("sent") or BODY, key="k")


def sent_once(store, root, notes):
    again = store.session("s").call("send", lambda: BODY, key="k")
    if "done" in notes:
        return again.replayed and again.value == BODY
    return "sent" not in notes or again.replayed or again.status == "unknown"


def lasts(is_there):
    return lambda store, root, notes: "done" not in notes or is_there(store, root)


def files(store, root):
    return store.session("s").workspace({"/repo": root / "repo"})


def read_files(root):
    new_store(root)
    for name, text in BEFORE.items():
        (root / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "repo" / name).write_text(text)
    with counterfoil.open(store_of(root)) as store:
        for name in BEFORE:
            files(store, root).read(name)


def editing(change, after):
    def holds(store, root, notes):
        if "done" in notes and not store.session("s").receipts():
            return False
        files(store, root)  # recovers
        repo = root / "repo"
        now = {
            path.relative_to(repo).as_posix(): path.read_text() for path in repo.rglob("*") if path.is_file()
        }
        return now == (after if store.session("s").receipts() else BEFORE)

    return Operation(lambda store, root, note: change(files(store, root)), holds, read_files)


def snapshot_is_whole(store, root, notes):
    if not (root / "s.snapshot").exists():
        return "done" not in notes
    if not store.audit.entries(action="snapshot"):
        return False
    with counterfoil.open(root / "elsewhere") as other:
        return other.restore(root / "s.snapshot").view() == [user("Go.")]


def is_settled_and_audited(store, root, notes):
    outcomes = [entry.outcome for entry in store.audit.entries(action="resolve")]
    is_settled = not store.calls(status="unknown")
    return (is_settled and outcomes == ["ok"]) if "done" in notes else (outcomes or not is_settled)


OPERATIONS = {
    "create": Operation(
        lambda store, root, note: store.session("s"), lasts(lambda store, root: store.sessions())
    ),
    "add": Operation(
        lambda store, root, note: store.session("s").add(says("Hi.")),
        lasts(lambda store, root: store.session("s").done),
        new_store,
    ),
    "call": Operation(send, sent_once, new_store),
    "call with artifacts in a directory": Operation(
        send, sent_once, lambda root: new_store(root, artifacts=root / "bodies")
    ),
    "resolve": Operation(
        lambda store, root, note: store.resolve(store.calls()[0].key, happened=True),
        is_settled_and_audited,
        new_store,
    ),
    "put": Operation(
        lambda store, root, note: store.artifacts.put(BODY),
        lasts(lambda store, root: store.handles()),
        new_store,
    ),
    "edit": editing(
        lambda workspace: workspace.edit([{"path": name, "old": "one", "new": "two"} for name in BEFORE]),
        dict.fromkeys(BEFORE, "two\n"),
    ),
    "write": editing(
        lambda workspace: workspace.write("new/c.txt", "new\n"), {**BEFORE, "new/c.txt": "new\n"}
    ),
    "move": editing(
        lambda workspace: workspace.move("a.txt", "sub/a.txt"), {"sub/a.txt": "one\n", "sub/b.txt": "one\n"}
    ),
    "delete": editing(lambda workspace: workspace.delete("a.txt"), {"sub/b.txt": "one\n"}),
    "snapshot": Operation(
        lambda store, root, note: store.session("s").snapshot(root / "s.snapshot"),
        snapshot_is_whole,
        new_store,
    ),
    "conversation": Operation(
        lambda store, root, note: store.conversations.write("doc:a", "1", "{}"),
        lasts(lambda store, root: store.conversations.list("doc:a")),
        new_store,
    ),
}


def workload_of(operation):
    def workload(root, note):
        with counterfoil.open(store_of(root)) as store:
            operation.do(store, root, note)
            note("done")

    return workload


def keeps_its_word(tmp_path, operation, fault="power", **settings):
    for crash in crashes(
        tmp_path, workload_of(operation), prepare=operation.prepare, fault=fault, **settings
    ):
        with counterfoil.open(crash.location) as store:
            assert operation.holds(store, crash.root, crash.notes), crash.step


def unnoticed_syncs(tmp_path, operation):
    """Remove each of an operation's syncs in turn. Return all of them, and those that were not missed."""
    syncs = list(dict.fromkeys(run(tmp_path, workload_of(operation), prepare=operation.prepare).syncs))
    unnoticed = []
    for sync in syncs:
        with suppress(AssertionError, counterfoil.CounterfoilError):
            keeps_its_word(tmp_path, operation, without_sync=sync)
            unnoticed.append(sync)
    return syncs, unnoticed
