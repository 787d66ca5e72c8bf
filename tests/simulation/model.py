"""What must be true of a store, given nothing but what the workers noted."""

import json
import re
import tempfile
from collections import Counter, defaultdict

import pytest

import counterfoil
from tests.simulation.coding_agent import CodingAgent, conversation_of
from tests.simulation.worker import FILES, text_for


class Model:
    def __init__(self, log):
        self.notes = defaultdict(list)
        for kind, *details in map(json.loads, log.read_text().splitlines()):
            self.notes[kind].append(details)
        self.effects = Counter(what for (what,) in self.notes["effect"])

    def count(self, kind, worker):
        return sum(name == worker for name, *_ in self.notes[kind])

    def settle_truthfully(self, store):
        for call in store.calls(status="unknown"):
            if call.tool in ("send", "pay"):
                what = call.arguments["what"]
                happened = what in self.effects
                store.resolve(call.key, happened=happened, result=f"sent {what}" if happened else None)

    def verify(self, store, root, workers):
        repeated = [what for what, count in self.effects.items() if count > 1]
        assert not repeated, f"an effect was repeated: {repeated}"
        assert {status for (status,) in self.notes["observed"]} <= {"running"}, "a live call looked dead"
        assert store.check().problems == []
        observer = store.session("observer")
        for (what,) in {tuple(details) for details in self.notes["paid"]}:
            assert self.effects[what] == 1
            # After a full disk the outcome is unknown to the ledger, though its caller was given it.
            assert observer.call("pay", pytest.fail, {"what": what}, key=what).status != "failed"
        for handle, name in self.notes["stored"]:
            assert store.artifacts.read(handle).decode() == text_for(name)
        store.sync_logs(agents := root.with_name("agents"))
        for worker in workers:
            # A sync leaves a live host's call to its hooks. If one failed, the next start settles it.
            CodingAgent(store, agents / worker, worker, 0, note=None).start("resume")
            self._verify_session(store, worker)
            self._verify_conversation(store, worker)
            self._verify_snapshot(store, root / f"{worker}.snapshot", worker)
        self._verify_files(observer, root / "repo")

    def _verify_session(self, store, worker):
        session = store.session(worker)
        history = [entry.message for entry in session.history(whole=True)]
        contents = [message.get("content") or "" for message in history]
        for name, value in self.notes["result"]:
            assert name != worker or any(value in content for content in contents), "a result was lost"
        asked = [unique for name, unique in self.notes["asked"] if name == worker]
        looks = [message["tool_calls"][0]["function"] for message in history if "tool_calls" in message]
        recorded = [json.loads(look["arguments"])["what"] for look in looks]
        assert [unique for unique in recorded if unique in asked] == asked, "a message was lost"
        for handle in re.findall(r"cf_[a-z0-9]{13,}", json.dumps(session.view(commit=False))):
            store.artifacts.read(handle)

    def _verify_conversation(self, store, worker):
        prompts = [unique for name, unique in self.notes["prompted"] if name == worker]
        if not prompts:
            return
        session = store.session(conversation_of(worker), create=False)
        said = [entry.message["content"] for entry in session.history() if entry.message]
        assert [each for each in said if each in prompts] == prompts, "a prompt was lost or came in twice"
        calls = store.calls(session=session.name)
        assert len({call.id for call in calls}) == len(calls), "a call is listed twice"
        logged = {id for name, id in self.notes["commanded"] if id and name == worker}
        assert logged <= {call.id for call in calls if call.status == "completed"}, "an outcome was lost"

    def verify_undo(self, store, home, worker):
        """Every file comes back, but for those of a command whose looks met a disk that refused them."""
        deleted = {command.rpartition("/")[2] for command in self.effects if f" {worker}/" in command}
        owed = deleted - {file for name, file in self.notes["unwatched"] if name == worker}
        if owed:
            store.session(conversation_of(worker), create=False).undo(force=True)
        for file in owed:
            assert (home / "project" / file).read_text() == f"file {file[4:]}\n", "an undo lost a file"

    def _verify_snapshot(self, store, file, worker):
        acknowledged = [position for name, position in self.notes["snapshot"] if name == worker]
        if not acknowledged and not file.exists():
            return
        with tempfile.TemporaryDirectory() as elsewhere, counterfoil.open(elsewhere) as other:
            restored = other.restore(file, mounts={"/repo": file.parent / "repo"}, on_drift="off")
            assert restored.position >= max(acknowledged, default=0), "a snapshot was lost"
            assert other.check().problems == []

    def _verify_files(self, observer, repo):
        observer.workspace({"/repo": repo})  # which finishes or rolls back what was cut off
        assert {path.relative_to(repo).as_posix() for path in repo.rglob("*") if path.is_file()} == {*FILES}
        first, second = ((repo / path).read_text().split() for path in FILES)
        assert first == second, "an edit was applied in part"
        assert len(set(first)) == len(first), "an edit was applied twice"
        assert {line for _, line in self.notes["edited"]} <= set(first), "an edit was lost"
