"""Pruning and compaction under crashes and rivals."""

import json
import os
from collections import Counter

import pytest

import counterfoil
from counterfoil import Policy
from tests.support.chat import user
from tests.support.crashes import FAULTS, crashes, exit_status, forked
from tests.support.dialects import HANDLE, is_stub, output, reply, results_in, step, stored, transitions
from tests.support.providers import check

PRUNING = Policy(prune_over_tokens=100, keep_turns=1, archive_arguments=True, thinking="drop")


def unpruned(store, steps, format="openai-chat", thinks=False):
    session = store.session("test", format=format, policy=Policy(prune=False))
    session.add(user("Do the task."))
    for number in range(steps):
        step(session, number, arguments={"text": output(-number, 600)}, thinks=thinks)
    return session


def prepare(root):
    with counterfoil.open(root / "store") as store:
        session = unpruned(store, 3, "anthropic", thinks=True)
        session.add(*reply("anthropic", text="Done.", after=session.view()), user("Go on."))
        store.session("test", policy=PRUNING)


def prune(root, note):
    with counterfoil.open(root / "store") as store:
        note(store.session("test").view())


def compact(root, note):
    with counterfoil.open(root / "store") as store:
        session = store.session("test")
        session.compact(lambda messages: "So far.")
        note(session.view(commit=False))


def without_handles(view):
    return HANDLE.sub("cf_", json.dumps(view))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("workload", [prune, compact])
def test_at_every_point_the_view_is_the_old_one_or_the_new_one(tmp_path, workload, fault):
    prepare(tmp_path)
    with counterfoil.open(tmp_path / "store") as store:
        old = without_handles(store.session("test").view(commit=False))
    shown = []
    workload(tmp_path, shown.append)
    new, endings = without_handles(shown[0]), set()
    assert new != old

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            view = store.session("test").view(commit=False)
            check("anthropic", view)
            endings.add(without_handles(view))
            for handle in HANDLE.findall(str([view, crash.notes])):
                assert store.artifacts.read(handle)
            for seen in crash.notes:
                assert seen == view or without_handles(seen) == old
    assert old in endings
    assert endings <= {old, new}


def test_when_the_disk_is_full_the_model_sees_the_originals(tmp_path):
    views = [
        view for crash in crashes(tmp_path, prune, prepare=prepare, fault="full") for view in crash.notes
    ]

    assert [output(0), output(1), output(2)] in [results_in(view) for view in views]


def test_eight_processes_that_prune_at_once_all_show_the_winners_stubs(location, store, tmp_path):
    session = unpruned(store, 30)
    store.session("test", policy=Policy())
    (ready, says_ready), (go, says_go) = os.pipe(), os.pipe()

    def rival(number):
        with counterfoil.open(location) as own:
            session = own.session("test")
            session.view(commit=False)
            os.write(says_ready, b".")
            os.read(go, 1)
            (tmp_path / f"{number}.json").write_text(json.dumps(session.view()))

    rivals = [forked(lambda number=number: rival(number)) for number in range(8)]
    for _ in rivals:
        os.read(ready, 1)
    os.write(says_go, b"." * 8)
    assert [exit_status(pid) for pid in rivals] == [0] * 8
    for end in (ready, says_ready, go, says_go):
        os.close(end)

    view = session.view()
    assert [json.loads((tmp_path / f"{number}.json").read_text()) for number in range(8)] == [view] * 8
    stubs = {number: text for number, text in enumerate(results_in(view)) if is_stub(text)}
    assert len(stubs) >= 20
    assert list(Counter(made["target"] for made in transitions(session)).values()) == [1] * len(stubs)
    assert all(stored(store, stub) == output(number) for number, stub in stubs.items())
    assert store.check().artifacts == len(stubs)
