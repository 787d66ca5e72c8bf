"""One life of a worker: a seeded mix of work, with each effect and acknowledgement noted."""

import counterfoil
from tests.support.chat import asks, assert_valid

FILES = ("a.txt", "deep/b.txt")
POLICY = counterfoil.Policy(
    inline_chars=6_000, prune_over_tokens=200, keep_turns=1, tools={"look": {"effect": "read"}}
)
_OPERATIONS = 12


def text_for(name):
    """Short, long enough to be pruned, or long enough to be stubbed at once."""
    return "".join(f"{name} line {n}\n" for n in range((5, 150, 900)[sum(name.encode()) % 3]))


class Worker:
    def __init__(self, store, root, name, life, edits_done, random, note):
        self.store, self.root, self.name, self.life = store, root, name, life
        self.edits_done, self.random, self.note = edits_done, random, note
        self.session = store.session(name, policy=POLICY)

    def live(self):
        work = [self.turn] * 5 + [self.pay, self.edit] * 3 + [self.put, self.gc, self.snapshot, self.fork]
        for n in range(_OPERATIONS):
            try:
                self.random.choice(work)(f"{self.name}-{self.life}-{n}")
            except counterfoil.CounterfoilError as refusal:
                if refusal.code not in ("disk_full", "io_error"):
                    raise

    def send(self, what):
        self.note("effect", what)
        return f"sent {what}"

    def turn(self, unique):
        """The model reads something and sends something. Told "unknown", it stubbornly asks again."""
        results = self.session.run_pending({"send": self.send, "look": lambda what: text_for(what)})
        for result in results:
            if result.status == "completed" and result.code is None:
                self.note("result", self.name, result.value)
        assert_valid(self.session.view())
        unknown = self.store.calls(status="unknown", session=self.name)
        again = [call.arguments["what"] for call in unknown if call.tool == "send"]
        self.session.add(
            asks(("call_0", "look", {"what": unique}), ("call_1", "send", {"what": (again or [unique])[0]}))
        )
        self.note("asked", self.name, unique)

    def pay(self, _):
        """Every worker wants the same payments made."""
        what = f"payment-{self.life // 3}-{self.random.randrange(3)}"
        if self.session.call("pay", self.send, {"what": what}, key=what).status == "completed":
            self.note("paid", what)

    def edit(self, _):
        """Insert a line in two files that all share. One that was not acknowledged is sent again."""
        line = f"{self.name}-edit-{self.edits_done}"
        workspace = self.session.workspace({"/repo": self.root / "repo"})
        edits = [{"path": path, "old": "END", "new": f"{line}\nEND"} for path in FILES]
        while True:
            for path in FILES:
                workspace.read(path)
            reply = workspace.call("edit_files", {"edits": edits, "key": line})
            if not reply.is_error or reply.data.get("prior_applied"):
                self.edits_done += 1
                self.note("edited", self.name, line)
                return
            if reply.code != "file_changed":
                assert reply.status == "failed", reply.text
                return

    def put(self, unique):
        self.store.artifacts.put(text_for(unique), lifetime=0)  # the same body, for gc to find
        self.note("stored", self.store.artifacts.put(text_for(unique)).handle, unique)

    def gc(self, _):
        self.store.gc()

    def snapshot(self, _):
        position = self.session.position
        self.session.snapshot(self.root / f"{self.name}.snapshot")
        self.note("snapshot", self.name, position)

    def fork(self, unique):
        """A fork shares bodies and calls with its parent, and deleting it must take none of them."""
        self.session.fork(unique)
        self.store.delete(unique, force=True, wipe=False)
