"""Press Ctrl-C at each point of each operation, in a program that catches it and keeps its traceback.

python -m tests.faults.interrupt_all [OPERATION...]
"""

import io
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import counterfoil
from counterfoil import CounterfoilError, Limits, Policy
from tests.faults import operations
from tests.faults.operations import BODY, Operation, files, new_store, read_files
from tests.support.chat import asks, assert_valid, says, user
from tests.support.crashes import store_of
from tests.support.interrupts import described, interrupted, points_of

IMPATIENT = Limits(busy_seconds=0)
PRUNING = Policy(prune_over_tokens=200, keep_turns=1)
# What doing a thing again may meet, since it may have been done.
_DONE_ALREADY = ("name_taken", "not_found", "not_unknown", "nothing_to_undo", "not_pending")


def preparing(more, first=new_store):
    def prepare(root):
        first(root)
        with counterfoil.open(store_of(root)) as store:
            more(store, root)

    return prepare


def simply(do, more=lambda store, root: None, first=new_store):
    return Operation(lambda store, root, note: do(store, root), lambda *_: True, preparing(more, first))


def ask(store, root):
    store.session("s").add(asks(("a", "send", {})))


def run_asked(store, root, note):
    store.session("s").run_pending({"send": lambda: note("sent") or "sent"})


def talk(store, root):
    session = store.session("s", policy=PRUNING)
    for id in "ab":
        session.add(asks((id, "look", {})))
        session.run_pending({"look": lambda: BODY[:3_000]})
    session.add(says("Done."), user("More."))


def edit(store, root):
    files(store, root).edit([{"path": "a.txt", "old": "one", "new": "two"}])


def call_edit(store, root):
    files(store, root).call("edit_files", {"edits": [{"path": "a.txt", "old": "one", "new": "two"}]}, key="k")


def open_and_close(store, root):
    with counterfoil.open(store_of(root), limits=IMPATIENT) as second:
        second.session("t")


OPERATIONS = {
    **operations.OPERATIONS,
    "run_pending": Operation(run_asked, lambda *_: True, preparing(ask)),
    "deny": simply(lambda store, root: store.session("s").deny("a"), ask),
    "view": simply(lambda store, root: store.session("s").view(), talk),
    "compact": simply(lambda store, root: store.session("s").compact(lambda _: "So far."), talk),
    "recall": simply(lambda store, root: store.session("s").recall(search="line 7"), talk),
    "history": simply(lambda store, root: list(store.session("s").history(whole=True)), talk),
    "read": simply(lambda store, root: files(store, root).read("a.txt"), first=read_files),
    "file tool": simply(call_edit, first=read_files),
    "undo": simply(lambda store, root: files(store, root).undo(), edit, read_files),
    "fork": simply(lambda store, root: store.session("s").fork("t")),
    "restore": simply(
        lambda store, root: store.restore(root / "s.snapshot", name="t"),
        lambda store, root: store.session("s").snapshot(root / "s.snapshot"),
    ),
    "import": simply(
        lambda store, root: store.import_(io.BytesIO(json.dumps([user("Hi.")]).encode()), name="t")
    ),
    "delete a session": simply(
        lambda store, root: store.delete("t"), lambda store, root: store.session("t").add(user("Go."))
    ),
    "gc": simply(lambda store, root: store.gc(), lambda store, root: store.artifacts.put("x", lifetime=0)),
    "scrub": simply(
        lambda store, root: store.scrub("a secret word"),
        lambda store, root: store.session("s").add(user("Say a secret word.")),
    ),
    "check": simply(lambda store, root: store.check(reindex=True)),
    "open": simply(open_and_close),
}


def survives_interrupts(home, operation, choose=list, **detail):
    """Return how many points were tried. `choose` picks among them, and `detail` is for `points_of`."""
    root, prepared = home / "root", home / "prepared"
    root.mkdir()
    operation.prepare(root)
    root.rename(prepared)

    def trial(act):
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(prepared, root)
        notes = []
        with counterfoil.open(store_of(root), limits=IMPATIENT) as store:
            return act(partial(operation.do, store, root, notes.append), store, notes)

    def interrupt_at(point, do, store, notes):
        kept = interrupted(do, point)
        with pytest.raises(CounterfoilError, match="only inside a tool"):
            counterfoil.current_call()
        another_thread.submit(_goes_on, operation, store, root, notes).result(timeout=60)
        return kept

    with ThreadPoolExecutor(1) as another_thread:
        trial(lambda do, *_: do())  # so that its imports are done
        points = choose(trial(lambda do, *_: points_of(do, **detail)))
        for point in points:
            try:
                trial(partial(interrupt_at, point))
            except BaseException as error:
                error.add_note(described(point))
                raise
    return len(points)


def _goes_on(operation, store, root, notes):
    """Nobody waits for anything: no thread of this store, and nobody who opens it anew."""
    assert store.calls(status="running") == []
    with counterfoil.open(store_of(root), limits=IMPATIENT) as other:
        assert other._ledger.db.wipe(), "a reader's or a writer's lock was kept"
        for session in other.sessions():
            ours, theirs = store.session(session.name), other.session(session.name)
            assert ours.view(commit=False) == theirs.view(commit=False), "a fold has left its events"
    assert operation.holds(store, root, notes)
    with suppress(IndexError):  # there is no call left to settle
        try:
            operation.do(store, root, notes.append)
        except CounterfoilError as refusal:
            assert refusal.code in _DONE_ALREADY, refusal
    assert notes.count("sent") <= 1
    assert_valid(store.session("s").view())
    assert store.check().problems == []


def main():
    total = 0
    for name in sys.argv[1:] or OPERATIONS:
        with tempfile.TemporaryDirectory() as home:
            tried = survives_interrupts(Path(home).resolve(), OPERATIONS[name], depth=3, visits=1)
        print(f"{name}: {tried:,} points", flush=True)
        total += tried
    print(f"Interrupted at {total:,} points. No lock was kept, and no call stayed running.")


if __name__ == "__main__":
    main()
