"""One store in which the real coding agents and the adapters have worked. A test run makes it once."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

import counterfoil
from tests.support import hosts, programs
from tests.support.frameworks import agent_class, steps
from tests.support.hosts.steps import Agent, Compact, Edit, Read, Say, Shell

ADAPTERS = ("openai-agents", "langgraph", "pydantic-ai")
PROMPT = "Mend the flaky checkout."
SECRET = "hunter2-of-the-shop"
FILES = {
    "cart.py": "def total(prices):\n    return round(sum(prices))\n",
    "notes/todo.txt": "ship it\n",
    ".gitignore": ".env\n",
    ".env": f"TOKEN={SECRET}\n",
}
FAILING = "echo 'test_total failed'; exit 3"
TIDYING = "rm -r notes && echo TOKEN=lost > .env"
CUT_OFF = "touch ../reached; sleep 100"


class Recorded(NamedTuple):
    """`sessions` and `projects` are by host, and `sessions` has "fork" too.

    An adapter's session has its framework's name, and the project "support".
    """

    location: str
    sessions: dict[str, str]
    projects: dict[str, str]


@pytest.fixture(scope="session", name="recorded")
def shared_recording(tmp_path_factory, worker_id):
    """Parallel workers wait for the first of them. So a test may change only what no other reads."""
    base = tmp_path_factory.getbasetemp()
    made = (base if worker_id == "master" else base.parent) / "recorded.json"
    with programs.locked(made.with_suffix(".lock")):
        if not made.exists():
            made.write_text(json.dumps(record(tmp_path_factory.mktemp("recorded"))))
    return Recorded(*json.loads(made.read_text()))


def record(directory):
    recorded = Recorded(str(Path(directory, "store")), {}, {})
    for name in hosts.HOSTS:
        with hosts.start(name, Path(directory, name)) as host:
            _run_host(host, recorded.location)
            recorded.projects[name] = str(host.project)
    with counterfoil.open(recorded.location) as store:
        for info in sorted(store.sessions(), key=lambda info: info.created):
            if not info.parent:
                host = info.labels["host"]
                recorded.sessions["fork" if host in recorded.sessions else host] = info.name
        for framework in ADAPTERS:
            _run_adapter(framework, store.session(framework, labels={"project": "support"}))
    return recorded


def _run_host(host, location):
    """Each fails a command, edits, deletes and delegates. Claude Code then forks, compacts and is killed."""
    host.write(FILES)
    patient = (f"--set-limit=watch_{name}_seconds=600" for name in ("wait", "certain"))  # on a busy machine
    host.set_up("--store", location, *patient)
    host.run(
        Shell(FAILING),
        Read("cart.py"),
        Edit("cart.py", "    return round(sum(prices))", "    return round(sum(prices), 2)"),
        Shell(TIDYING),
        Agent([Shell("echo checked > report.txt")]),
        Say("The total now keeps its cents."),
        prompt=PROMPT,
    )
    if host.name == "claude-code":
        first = host.logs()[0].stem
        host.run(Say("Use decimals."), prompt="Is there another way?", resume=first, flags=["--fork-session"])
        script = Shell("echo early"), Compact("The rounding was mended."), Agent([Shell(CUT_OFF)])
        host.run(*script, prompt="Now ship it.", resume=first, kill_when=(host.root / "reached").exists)
    host.counterfoil("sync")


def _run_adapter(framework, session):
    def find_order(order: int) -> str:
        """Look an order up."""
        return f"Order {order}: a pepper mill, paid twice."

    def refund(order: int) -> str:
        """Pay an order back."""
        return f"Refunded order {order}."

    script = steps([("find_order", {"order": 7})], [("refund", {"order": 7})], "The second payment is back.")
    agent = agent_class(framework)(script=script, tools=[find_order, refund], session=session)
    with ThreadPoolExecutor(1) as pool:  # a browser may be open, whose event loop is in this thread
        pool.submit(agent.run, "I was charged twice for order 7.").result()
