import os
import re
import signal
import subprocess
import sys
from functools import partial

import counterfoil
from counterfoil import Limits
from counterfoil.cli import main
from tests.support.cli import COUNTERFOIL, cli


def stored(store, stub):
    return [store.artifacts.read(handle) for handle in re.findall(r"Stored as (cf_\w+)", stub)]


def test_the_stub_is_printed_the_output_stored_and_the_status_kept(store, location):
    ran = cli("run", "--", "sh", "-c", r"seq 100000; printf 'oops\377' >&2; exit 7", store=location, status=7)
    assert len(ran.out) <= 4_000
    assert stored(store, ran.out) == [b"".join(b"%d\n" % n for n in range(1, 100_001)) + b"oops\xff"]


def test_the_command_gets_its_input_and_its_own_flags(store, location):
    script = 'cat; echo "$@"'
    ran = cli("run", "--json", "--", "sh", "-c", script, "sh", "--store", "--", store=location, stdin=b"in ")
    assert store.artifacts.read(ran.json["handle"]) == b"in --store --\n"


def test_a_command_that_cannot_start_or_is_killed_ends_as_in_a_shell(location, tmp_path):
    assert "[cannot_run]" in cli("run", "--", tmp_path / "absent", store=location, status=127).err
    cli("run", "--", tmp_path, store=location, status=126)
    cli("run", "--", "sh", "-c", "kill -9 $$", store=location, status=137)


def test_nothing_runs_if_the_store_cannot_be_opened(tmp_path):
    cli("run", "--", "touch", tmp_path / "ran", store=None, status=1)
    assert not (tmp_path / "ran").exists()


def test_a_signal_reaches_the_command_and_what_it_printed_is_kept(store, location, tmp_path):
    os.mkfifo(started := tmp_path / "started")
    command = ["sh", "-c", 'echo so far; echo > "$0"; exec sleep 600', started]
    with subprocess.Popen(
        [*COUNTERFOIL, "run", "--store", location, *command], stdout=subprocess.PIPE
    ) as run:
        started.read_text()
        run.terminate()
        assert stored(store, run.stdout.read().decode()) == [b"so far\n"]
    assert run.returncode == 128 + signal.SIGTERM


def test_output_over_the_limit_goes_on_in_another_artifact(store, location, monkeypatch, capfd):
    monkeypatch.setattr(counterfoil, "open", partial(counterfoil.open, limits=Limits(artifact_bytes=4)))
    assert main(["run", "--store", location, "--", "printf", "0123456789"]) == 0
    assert stored(store, capfd.readouterr().out) == [b"0123", b"4567", b"89"]


def test_output_that_cannot_be_stored_is_printed_instead(tmp_path):
    counterfoil.open(tmp_path).close()
    noise = "import random, sys; sys.stdout.buffer.write(random.Random(0).randbytes(4_000_000))"
    run = [*COUNTERFOIL, "run", "--store", tmp_path, "--", sys.executable, "-c", noise]
    done = subprocess.run(["sh", "-c", 'ulimit -f 1000; exec "$@"', "sh", *run], capture_output=True)

    assert done.stdout == subprocess.check_output([sys.executable, "-c", noise])
    assert done.returncode == 1
    assert b"printed instead" in done.stderr
