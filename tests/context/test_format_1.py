"""What the released code recorded of odd replies folds to the same bytes, since no fold decides anything."""

import json
import os
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import counterfoil
from tests.support.chat import user
from tests.support.dialects import FORMATS, output
from tests.support.odd_replies import OddModel

ROOT, RELEASE = Path(__file__).parents[2], "2951f63"
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64," + "A" * 40_000}}


def reading_of(session):
    return {
        "views": [session.view(at=position) for position in range(1, session.position + 1)],
        "history": [vars(entry) for entry in session.history()],
        "steps": [step[:8] for step in session.steps()],
        "pending": [(call.id, call.tool, call.arguments) for call in session.pending()],
        "done": session.done,
    }


def write_sessions(location):
    """Runs under the released code, and prints what that reads of them."""
    readings = {}
    with counterfoil.open(location) as store:
        for seed in range(24):
            rng, format = random.Random(seed), FORMATS[seed % len(FORMATS)]
            policy = counterfoil.Policy(inline_chars=2_000, prune_over_tokens=50, thinking="drop")
            session, model = store.session(str(seed), format=format, policy=policy), OddModel(rng, format)
            session.add(user([PDF]), {"role": "system", "content": "Be terse."})
            for _ in range(rng.randrange(1, 9)):
                session.run_pending({"work": lambda n, pad="": output(n, 3_000), "idle": lambda **_: ""})
                with suppress(counterfoil.CounterfoilError):  # a shell call has no output
                    session.view()
                    if rng.random() < 0.2:
                        session.compact(lambda messages: "So far.", keep_turns=1)
                session.add(model(session.view(commit=False)))
            readings[session.name] = reading_of(session)
    print(json.dumps({"source": counterfoil.__file__, "readings": readings}))


def test_odd_replies_that_the_release_stored_fold_to_the_same_bytes(tmp_path, monkeypatch):
    from tests.support.checkpoints import checkpoint_often, resumes_the_same  # not under the release

    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    program = "from tests.context.test_format_1 import write_sessions"
    written = subprocess.run(
        [sys.executable, "-c", f"{program}; write_sessions({str(tmp_path / 'store')!r})"],
        env=os.environ | {"PYTHONPATH": f"{tmp_path / 'src'}{os.pathsep}{ROOT}"},
        stdout=subprocess.PIPE,
        check=True,
    )
    released = json.loads(written.stdout)

    assert Path(released["source"]).is_relative_to(tmp_path)
    with counterfoil.open(tmp_path / "store") as store:
        for name, reading in released["readings"].items():
            assert json.dumps(reading_of(store.session(name))) == json.dumps(reading)
        assert store.check().problems == []

        checkpoint_often(monkeypatch)
        assert store.check(reindex=True).problems == []
        assert sum(resumes_the_same(store.session(name)) for name in released["readings"]) > 3
