"""A workspace that resumes from its checkpoints answers as one that has folded from the start."""

import random
import re

import counterfoil
from counterfoil.ledger import journal, records
from counterfoil.workspace import edit_log
from counterfoil.workspace.edit_log import EditLog
from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.replies import Refusal
from tests.support.checkpoints import checkpoint_often, folded_from_the_start, forget
from tests.support.files import fill

NAMES = ("a.txt", "b.txt", "deep/c.txt")


def attempt(edit, *arguments, **options):
    try:
        return edit(*arguments, **options)
    except Refusal as refusal:
        return refusal.reply


def wander(session, root, seed, between):
    """Contents, keys and edits come again, as do undos of undos. Return the replies, less random names."""
    chance, receipts, replies = random.Random(seed), [], []
    workspace = session.workspace({"/repo": fill(root, dict.fromkeys(NAMES, "0\n"))}, checks={"ok": "true"})
    for _ in range(120):
        name, text, key = chance.choice(NAMES), f"{chance.randrange(6)}\n", f"key {chance.randrange(30)}"
        match chance.randrange(10):
            case 0 | 1 | 2:
                reply = workspace.call("read_file", {"path": name})
            case 3:
                reply = fill(root, {name: text})
            case 4 if receipts:
                reply = attempt(workspace.undo, chance.choice(receipts[-2:]))
            case 5 if receipts:
                reply = workspace.verify(chance.choice(receipts), "ok")
            case 6:
                reply = attempt(workspace.append, name, text, key=key)
            case _:
                reply = attempt(workspace.write, name, text)
        receipts += re.findall(r"Receipt: (edit-\w+)", str(reply))
        replies.append(re.sub(r"edit-\w+|cf_\w+|applied .*? ago|" + str(root), "", str(reply)))
        between(session)
    return replies, [(each.tool, each.undone, len(each.checks)) for each in session.receipts()]


def resume(session):
    for kind in (EditLog, Fingerprints):
        forget(session)
        with session._journal.folded(kind) as resumed:
            whole = folded_from_the_start(session, kind)
            assert journal._checkpoint_of(resumed) == journal._checkpoint_of(whole)
    assert vars(resumed).items() >= vars(whole).items()
    forget(session)


def test_reads_edits_retries_and_undos_are_answered_the_same_by_a_new_process(tmp_path, monkeypatch):
    checkpoint_often(monkeypatch, events=5)
    monkeypatch.setattr(edit_log, "_RECENT_EVENTS", 12)
    with counterfoil.open(tmp_path / "store") as store:
        for seed in range(2):
            one = wander(store.session(f"one {seed}"), tmp_path / f"one {seed}", seed, lambda _: None)
            many = wander(store.session(f"many {seed}"), tmp_path / f"many {seed}", seed, resume)
            assert many == one
            assert any("Already" in reply for reply in one[0])
            assert any(undone for _, undone, _ in one[1])
        assert store.check().problems == []


def test_a_new_process_reads_and_edits_without_folding_the_old_edits(store, location, root, monkeypatch):
    checkpoint_often(monkeypatch, events=10)
    monkeypatch.setattr(edit_log, "_RECENT_EVENTS", 12)
    workspace = store.session("long").workspace({"/repo": root})
    for number in range(40):
        assert workspace.write(NAMES[number % 3], f"{number}\n", key=f"key {number}").status == "completed"
    decoded, decode = [], records.decode
    monkeypatch.setattr(records, "decode", lambda *row: decoded.append(row[0]) or decode(*row))

    with counterfoil.open(location) as other:
        workspace = other.session("long").workspace()
        assert workspace.read(NAMES[0]) == b"39\n"
        assert workspace.write(NAMES[1], "new\n", key="new").data["applied"]
        assert workspace.write(NAMES[0], "39\n", key="key 39").data["replayed"]
        assert len(set(decoded)) < 15
        assert workspace.write(NAMES[0], "0\n", key="key 0").data["replayed"]
