"""Writes a small store and snapshot of the current format, with what every later release must read in them.

python -m tests.release.fixtures
"""

import hashlib
import json
import lzma
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

import counterfoil
from counterfoil.adapters.pydantic_ai import Counterfoil
from counterfoil.db.migrations import FORMAT_VERSION
from tests.support import logs
from tests.support.chat import asks, says, user
from tests.support.played import ClaudeCode

FORMATS = Path(__file__).with_name("formats")
LOG = "".join(f"line {n} \x00 é\n" for n in range(14_000))
ODD = {"nan": float("inf"), "half": "\ud83d", "big": 2**80}
RECORD = '{ "said" : "héllo" }'
APPROVING = counterfoil.Policy(tools={"refund": {"approval": True}})
_SECRET = "made-up-secret-123"


def _calls(store):
    session = store.session("calls")
    session.add(user(f"My key is {_SECRET}."), key="task", note={"from": "fixture"})
    session.add(asks(("a", "log", {}), ("b", "send", {"to": "ann"}), ("c", "send", '{"to')))
    session.call("log", lambda: LOG, id="a", effect="read")
    session.begin("send", {"to": "ann"}, id="b").release()
    session.view()
    session.add(says("It may not have gone."))
    session.resolve("b", happened=True, result="sent")
    for _ in range(2):
        session.call("pay", lambda: ODD, key="paid")
    session.begin("post", key="unknown").release()
    with session.begin("ask", key="suspended") as attempt:
        attempt.suspend()
    store.session("gone").call("pay", lambda: "paid", key="of a deleted session")
    store.delete("gone")


def _pruned(store):
    store.session("pruned")
    session = store.session("pruned", policy=counterfoil.Policy(prune_over_tokens=50, keep_turns=1))
    session.add(user("Read on."))
    for n in range(8):
        session.add(asks(("call_0", "read", {"page": n})))
        session.run_pending({"read": lambda page: f"page {page}\n" * 200})
        session.view()
    session.compact(lambda messages: "Some pages were read.", keep_turns=4)
    session.fork("fork")


def _other_formats(store):
    use = {"type": "tool_use", "id": "t", "name": "look", "input": {}}
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    for format, reply in (
        ("anthropic", {"role": "assistant", "content": [thinking, use]}),
        ("openai-responses", {"type": "function_call", "call_id": "t", "name": "look", "arguments": "{}"}),
    ):
        session = store.session(format, format=format)
        session.add(user("Look."), reply)
        session.run_pending({"look": lambda: "Seen."})


def _files(store, repo):
    (repo / "b.txt").write_text("read\n")
    session = store.session("files")
    workspace = session.workspace({"/repo": repo}, checks={"tests": "echo fine"})
    workspace.read("b.txt")
    workspace.write("a.txt", "one\n")
    workspace.edit([{"path": "a.txt", "old": "one", "new": "two"}], key="edit", verify="tests")
    with suppress(counterfoil.CounterfoilError):
        workspace.edit([{"path": "a.txt", "old": "absent", "new": "x"}])
    session.add(user("Log it."), asks(("a", "log", {})))
    session.run_pending({"log": lambda: LOG})
    (repo / "b.txt").write_text("changed\n")
    store.session("files").view()
    session.accept_drift()
    session.child("helper").add(user("Help."))
    return session


def _approvals(store):
    session = store.session("approvals", labels={"user": "42"}, policy=APPROVING)
    session.add(user("Refund both."), asks(("a", "refund", {"order": 1}), ("b", "refund", {"order": 2})))
    first, _ = session.run_pending({"refund": lambda order: "Refunded."})
    session.add(user("Any news?"))
    session.view()
    session.add(says("Not yet."))
    store.approve(first.key, by="Bo", note="Checked.")
    session.run_pending({"refund": lambda order: "Refunded."})


def _host(store, home):
    """Its hooks, its watched command and its log. The project is gone for whoever reads the store."""
    with ClaudeCode(store, home) as host:
        (host.project / "a.txt").write_text("one\n")
        host.prompt()
        host.read(str(host.project / "a.txt"))
        host.run("echo two > a.txt")
        host.stop()
        host.finish(host.shell("make"), is_logged=False)
        host.shell("deploy")
        host.ask_for_permission()
        host.resume()
        host.shell("deploy")
    store.sync_logs(logs.saved(home / "logs/s-1.jsonl", *logs.claude_log()))


def _adapter(store):
    agent = Agent(TestModel(), name="Support", instructions="Be brief.")
    agent.tool_plain(name="look")(lambda: "Seen.")
    agent.run_sync("Look.", capabilities=[Counterfoil(store.session("adapter"))])


def reading_of(session):
    return {
        "view": session.view(commit=False),
        "history": _digest(json.dumps([entry.message for entry in session.history(whole=True)]).encode()),
        "tools": session.tools(),
        "receipts": [receipt.id for receipt in session.receipts()],
    }


def contents_of(store):
    return {
        "sessions": {info.name: reading_of(store.session(info.name)) for info in store.sessions()},
        "calls": {call.key: [call.tool, call.status] for call in store.calls()},
        "artifacts": {handle: _digest(store.artifacts.read(handle)) for handle in store.handles()},
    }


def unpack(fixtures, store):
    (store / "counterfoil.db").write_bytes(lzma.decompress((fixtures / "counterfoil.db.xz").read_bytes()))


def _digest(data):
    return hashlib.sha256(data).hexdigest()


def main():
    target = FORMATS / str(FORMAT_VERSION)
    target.mkdir()  # a released format's fixtures are never written again
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        (home / "repo").mkdir()
        with counterfoil.open(home / "store") as store:
            for fill in (_calls, _pruned, _other_formats, _approvals, _adapter):
                fill(store)
            _host(store, home)
            _files(store, home / "repo").snapshot(home / "files.snapshot")
            store.artifacts.put(b"\xff\x00", label="loose")
            store.conversations.write("doc:a", "1", RECORD)
            store.scrub(_SECRET)
            store.search("look"), store.usage()  # which fill their indexes
            expected = contents_of(store)
        (target / "counterfoil.db.xz").write_bytes(
            lzma.compress((home / "store/counterfoil.db").read_bytes())
        )
        shutil.copyfile(home / "files.snapshot", target / "files.snapshot")
    (target / "contents.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
