"""What is left in the files of an embedded store, which another process holds open all the while."""

import json
import os
import pty
import random
import stat
import subprocess
import threading
from contextlib import closing, suppress

import apsw
import pytest

import counterfoil
from counterfoil.values import SCRUB_MARK as MARK
from tests.support import chat
from tests.support.cli import COUNTERFOIL, cli
from tests.support.crashes import FAULTS, crashes
from tests.support.privacy import held_open, refused, traces

SECRET = 'made-up "9Zq7Kx2Lm4" é'
CORE = "9Zq7Kx2Lm4"  # in every escaped form too
FILLER = "".join(f"line {number} of the log\n" for number in range(2_000))


@pytest.fixture
def home(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def store(home):
    with counterfoil.open(home) as opened, held_open(home):
        yield opened


def leak(store):
    session = store.session("leaky")
    session.add(chat.user(f"Use {SECRET}."), chat.asks(("a", "log", {"key": SECRET})))
    (result,) = session.run_pending({"log": lambda key: FILLER + key})
    store.conversations.write("doc:a", "1", json.dumps({"said": SECRET}))
    return result.handle


def test_after_the_command_the_secret_is_in_no_file_and_no_decompressed_body(store, home):
    leak(store)
    store.artifacts.put(SECRET.encode("utf-16") + random.Random(1).randbytes(1_500_000), label=SECRET)
    store.artifacts.delete(store.artifacts.put(f"deleted, and not yet collected: {SECRET}").handle)
    store.conversations.write("doc:a", "replaced", json.dumps(SECRET))
    store.conversations.write("doc:a", "replaced", "1")
    with counterfoil.open(home, tenant="other") as other:
        leak(other)
    assert traces(home, CORE)

    planned = cli("scrub", "--dry-run", "--json", store=home, stdin=SECRET.encode() + b"\n").json
    assert traces(home, CORE)
    done = cli("scrub", store=home, stdin=f"\ufeff{SECRET}\r\n".encode("utf-16-le"))

    assert traces(home, CORE) == []
    assert (planned["events"], planned["artifacts"], planned["conversations"]) == (8, 3, 2)
    assert "Removed the secret from 8 events, 3 artifacts, 2 conversations, 1 name." in done.out
    assert "earlier snapshots" in done.out
    assert CORE not in done.out + done.err
    assert store.check().problems == []
    assert [(entry.key, entry.outcome) for entry in store.audit.entries(action="scrub")] == [(None, "ok")]


def test_on_a_terminal_the_secret_is_not_shown_and_nothing_changes_without_a_yes(store, home):
    leak(store)
    for answer, status, is_left in (("", 1, True), ("y", 0, False)):
        ours, theirs = pty.openpty()
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with subprocess.Popen(
            [*COUNTERFOIL, "scrub", "--store", home], start_new_session=True, **ends
        ) as child:
            os.close(theirs)
            shown = b""
            for prompt, typed in ((b"not shown): ", SECRET), (b"[y/N]", answer)):
                while prompt not in shown:
                    shown += os.read(ours, 65536)
                os.write(ours, f"{typed}\n".encode())
            with suppress(OSError):  # how Linux reports the end
                while data := os.read(ours, 65536):
                    shown += data
        os.close(ours)
        assert b"The secret is in 4 events" in shown
        assert (child.returncode, CORE.encode() in shown, bool(traces(home, CORE))) == (
            status,
            False,
            is_left,
        )


def test_a_reader_that_pins_the_log_is_reported_and_a_second_scrub_finishes(store, home):
    leak(store)
    reader = apsw.Connection(str(home / "counterfoil.db"))
    reader.execute("BEGIN; SELECT count(*) FROM events").fetchall()
    with counterfoil.open(home, limits=counterfoil.Limits(busy_seconds=0.05)) as impatient:
        assert "A reader keeps" in impatient.scrub(SECRET).problems[0]
    reader.close()
    assert store.scrub(SECRET).problems == []
    assert traces(home, CORE) == []


def test_a_removal_says_so_when_a_reader_keeps_its_bytes_and_a_second_one_finishes(store, home, caplog):
    for id in "abc":
        store.conversations.write("doc:a", id, json.dumps(SECRET))
    reader = apsw.Connection(str(home / "counterfoil.db"))
    reader.execute("BEGIN; SELECT count(*) FROM events").fetchall()
    with counterfoil.open(home, limits=counterfoil.Limits(busy_seconds=0.05)) as impatient:
        chats = impatient.conversations
        with refused("not_wiped"):
            chats.delete("doc:a", "a")
        with refused("not_wiped"):
            chats.purge("doc:a", only=["b"])
        chats.configure(cap=1)
        assert chats.write("doc:a", "d", "1").trimmed == ("c",)
    assert "a reader keeps" in caplog.text
    assert traces(home, CORE)
    reader.close()
    assert store.conversations.delete("doc:a", "a") is False
    assert traces(home, CORE) == []


def test_an_agent_goes_on_working_through_a_scrub(store, home):
    leak(store)
    stop, steps = threading.Event(), []

    def work():
        with counterfoil.open(home) as own:
            session = own.session("leaky")
            while not stop.is_set() or not steps:
                session.add(chat.asks(("call_0", "step", {"n": len(steps)})))
                steps.extend(session.run_pending({"step": lambda n: n}))
                chat.assert_valid(session.view())
            steps.append(json.dumps(session.view()))

    agent = threading.Thread(target=work)
    agent.start()
    try:
        assert store.scrub(SECRET).problems == []
    finally:
        stop.set()
        agent.join()
    assert MARK in steps[-1]
    assert traces(home, CORE) == []
    assert store.check().problems == []


def test_damage_is_named_and_the_rest_is_scrubbed(store, home):
    handle = leak(store)
    assert CORE in json.dumps(store.session("leaky").view())
    with closing(apsw.Connection(str(home / "counterfoil.db"))) as raw:
        raw.execute("UPDATE events SET checksum = 0 WHERE position = 2; UPDATE chunks SET checksum = 0")
    problems = " ".join(store.scrub(SECRET).problems)
    assert handle in problems
    assert "Event 2 of the session 'leaky' is damaged" in problems
    assert store.calls()[0].arguments == {"key": MARK}
    with refused("damaged"):  # and not the view that was folded before
        store.session("leaky").view()
    assert MARK in store.conversations.read("doc:a", "1")


def test_a_damaged_conversation_is_refused_and_named_by_check(store, home):
    store.conversations.write("doc:a", "1", "1")
    with closing(apsw.Connection(str(home / "counterfoil.db"))) as raw:
        raw.execute("UPDATE conversations SET checksum = 0")
    with refused("damaged"):
        store.conversations.read("doc:a", "1")
    assert store.check().problems == ["conversation 1 under doc:a: it fails its checksum"]


def test_removed_conversations_leave_no_trace_however_their_rows_were_moved_about(store, home):
    chats, chance = store.conversations, random.Random(7)
    words = {f"r{number}": f"private-{chance.randbytes(8).hex()}" for number in range(400)}
    for id in chance.choices([*words], k=900):
        chats.write("doc:a", id, json.dumps([words[id], chance.randbytes(chance.randrange(600)).hex()]))
    ids = [record.id for record in chats.list("doc:a")]
    gone = chance.sample(ids, len(ids) * 3 // 4)
    assert traces(home, words[gone[0]])
    chats.purge("doc:a", only=gone[1:])
    chats.delete("doc:a", gone[0])
    assert traces(home, *(words[id] for id in gone)) == []
    chats.configure(cap=1)
    trimmed = chats.write("doc:a", "last", "1").trimmed
    assert traces(home, *(words[id] for id in trimmed)) == []


def test_a_deleted_session_leaves_no_trace(store, home):
    kept = store.session("kept")
    session = store.session("gone")
    for step in range(30):
        kept.add(chat.user(f"step {step} " * step))
        session.add(chat.user(SECRET), chat.asks(("a", "log", {"key": SECRET, "step": step})))
        session.run_pending({"log": lambda key, step: FILLER * (step % 2) + key})
    session.call("send", lambda text: text, {"text": SECRET}, key="spent")
    store.delete("gone")
    assert traces(home, CORE) == []
    assert store.check().problems == []


def test_no_file_is_readable_by_others_under_umask_000(tmp_path):
    umask = os.umask(0)
    try:
        with counterfoil.open(tmp_path / "new" / "store") as store:
            leak(store)
            store.scrub(SECRET)
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    finally:
        os.umask(umask)
    assert "counterfoil.db-wal" in modes
    assert {name: oct(mode) for name, mode in modes.items() if mode & 0o077} == {}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_scrub_that_is_cut_off_anywhere_leaves_a_working_store_and_can_be_rerun(tmp_path, fault):
    def prepare(root):
        with counterfoil.open(root / "store") as store:
            leak(store)
            store.session("cut").call("log", lambda: "." * 7 + SECRET * 1_500)

    def workload(root, note):
        with counterfoil.open(root / "store") as store:
            note(store.scrub(SECRET).problems)

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        if crash.notes == [[]]:
            assert traces(crash.location, CORE) == []
        with counterfoil.open(crash.location) as store:
            session = store.session("leaky")
            chat.assert_valid(session.view())
            assert store.scrub(SECRET).problems == []
            assert session.call("log", None, {"key": SECRET}, id="a").value == FILLER + MARK
            assert traces(crash.location, CORE[:5], CORE[5:]) == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_conversation_is_whole_and_logged_after_any_crash_and_an_acknowledged_change_lasts(tmp_path, fault):
    big = json.dumps(random.Random(1).randbytes(9_000).hex())
    states = [{"a": '"old"', "b": "2"}, {"a": big, "b": "2"}, {"a": big, "c": "3"}, {"a": big}, {}]

    def prepare(root):
        with counterfoil.open(root / "store") as store:
            for id, text in states[0].items():
                store.conversations.write("doc:a", id, text)
            store.conversations.configure(cap=2)

    def workload(root, note):
        with counterfoil.open(root / "store") as store:
            chats = store.conversations
            note(chats.write("doc:a", "a", big).size)
            note(chats.write("doc:a", "c", "3").trimmed)
            note(chats.delete("doc:a", "c"))
            note(chats.purge("doc:a"))

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            logged = [entry for entry in store.audit.entries(key="doc:a") if entry.outcome == "ok"][:-2]
            chats = store.conversations
            held = {record.id: chats.read("doc:a", record.id) for record in chats.list("doc:a")}
        assert held == states[len(logged)]
        assert len(logged) - len(crash.notes) in (0, 1)
