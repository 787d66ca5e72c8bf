"""One life of a worker: a seeded mix of work, with each effect and acknowledgement noted."""

import signal
from concurrent.futures import ThreadPoolExecutor

import counterfoil
from tests.simulation.coding_agent import CodingAgent
from tests.support.chat import asks, assert_valid
from tests.support.neighbours import read_every_file

FILES = ("a.txt", "deep/b.txt")
POLICY = counterfoil.Policy(
    inline_chars=6_000, prune_over_tokens=200, keep_turns=1, tools={"look": {"effect": "read"}}
)
_OPERATIONS = 12
_MOST_SECONDS_TO_CTRL_C = 0.02


def text_for(name):
    """Short, long enough to be pruned, or long enough to be stubbed at once."""
    return "".join(f"{name} line {n}\n" for n in range((5, 150, 900)[sum(name.encode()) % 3]))


class Worker:
    def __init__(self, store, root, name, life, model, random, note, observer=None):
        self.store, self.root, self.name, self.life = store, root, name, life
        self.edits_done, self.random, self.note = model.count("edited", name), random, note
        self.observer, self.interrupts = observer, []
        self.session = store.session(name, policy=POLICY)
        self.logs = root.with_name("agents")
        self.agent = CodingAgent(store, self.logs / name, name, model.count("commanded", name), note)

    def live(self, interrupts=0):
        work = [self.turn] * 5 + [self.pay, self.edit] * 3 + [self.put, self.gc, self.snapshot, self.fork]
        work += [self.sync] + [self.agent.turn] * (0 if interrupts else 4)  # no Ctrl-C reaches a hook
        for n in range(_OPERATIONS):
            operation, unique = self.random.choice(work), f"{self.name}-{self.life}-{n}"
            try:
                if len(self.interrupts) < interrupts:
                    self._under_ctrl_c(operation, unique)
                else:
                    operation(unique)
            except counterfoil.CounterfoilError as refusal:
                if refusal.code not in ("disk_full", "io_error"):
                    raise

    def _under_ctrl_c(self, operation, unique):
        """A real signal, at whatever instant. As in a REPL, it is caught and its traceback is kept."""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, _MOST_SECONDS_TO_CTRL_C * self.random.random() ** 2 + 1e-5)
            try:
                operation(unique)
            finally:
                signal.signal(signal.SIGALRM, signal.SIG_IGN)
                signal.setitimer(signal.ITIMER_REAL, 0)
        except (KeyboardInterrupt, RuntimeError) as interrupt:
            # Python 3.11 wraps one that falls in a class's `__set_name__`, as an import runs it.
            if KeyboardInterrupt not in (type(interrupt), type(interrupt.__cause__)):
                raise
            self.interrupts.append(interrupt)
            self.note("fault", "interrupt")
            with ThreadPoolExecutor(1) as another_thread:
                another_thread.submit(self._finds_nothing_held).result()

    def _finds_nothing_held(self):
        assert self.store.calls(status="running", session=self.name) == [], "a call stayed running"
        self.session.view(commit=False)
        self.store.artifacts.put("nothing is held", lifetime=0)

    def send(self, what):
        if self.random.random() < 0.3:
            self.grep()
        self.note("effect", what)
        return f"sent {what}"

    def grep(self):
        read_every_file(self.root / "store")
        if self.observer and not self.interrupts:  # or else an answer may be left on the line
            self.observer.send(counterfoil.current_call().key.encode())
            self.note("observed", self.observer.recv(100).decode())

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

    def sync(self, _):
        """Everyone's logs, while they grow and their own hooks bring them in too."""
        self.store.sync_logs(self.logs)

    def snapshot(self, _):
        position = self.session.position
        self.session.snapshot(self.root / f"{self.name}.snapshot")
        self.note("snapshot", self.name, position)

    def fork(self, unique):
        """A fork shares bodies and calls with its parent, and deleting it must take none of them."""
        self.session.fork(unique)
        self.store.delete(unique, force=True, wipe=False)
