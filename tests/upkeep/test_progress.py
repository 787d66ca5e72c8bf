import io
import json
from itertools import pairwise

import pytest

from tests.support.chat import says, user
from tests.support.cli import on_terminal
from tests.support.snapshots import taken

MESSAGES = [message for n in range(250) for message in (user(f"Question {n}."), says(f"Answer {n}."))]


@pytest.mark.parametrize("operation", ["import", "snapshot", "restore", "fork"])
def test_long_work_reports_steady_progress_up_to_its_total(store, session, operation):
    session.add(*MESSAGES)
    session.call("dump", lambda: "line\n" * 400_000)
    told = []
    how = {"progress": lambda done, total: told.append(done / total)}
    {
        "import": lambda: store.import_(io.BytesIO(json.dumps(MESSAGES).encode()), name="new", **how),
        "snapshot": lambda: session.snapshot(io.BytesIO(), **how),
        "restore": lambda: store.restore(io.BytesIO(taken(session)), name="new", **how),
        "fork": lambda: session.fork("new", **how),
    }[operation]()
    assert told[-1] == 1
    assert all(0 <= after - before < 0.5 for before, after in pairwise([0, *told]))


@pytest.mark.sqlite
def test_the_commands_show_a_percentage_on_a_terminal(location, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(MESSAGES[:4]))
    for command in (
        ["import", tmp_path / "run.json"],
        ["snapshot", "run", tmp_path / "snapshot"],
        ["restore", tmp_path / "snapshot", "--session", "back"],
    ):
        status, shown = on_terminal(*command, store=location)
        assert (status, "100%" in shown) == (0, True)
