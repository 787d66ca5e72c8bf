"""A host is killed in the middle of an effect, and its resumed model asks for the same again."""

import re
import shlex
import signal
from pathlib import Path

import pytest

from tests.support.hosts.steps import Mcp, Shell, mail

APPEND = "echo once >> effects; while [ -e hold ]; do sleep 0.05; done"
CALL = r"call-[a-z0-9]{20}"


def effects(host):
    path = host.project / "effects"
    return len(path.read_text().splitlines()) if path.exists() else 0


def survivors(host):
    return [command for command in host.namespace.processes().values() if "-e hold" in command]


def kill_in_the_command(host, how=signal.SIGKILL):
    host.write({"hold": ""})
    host.run(Shell(APPEND), kill_when=lambda: effects(host), kill_with=how)


def let_the_command_end(host):
    (host.project / "hold").unlink()
    host.wait_until(lambda: not survivors(host))


def kill_in_the_server(host, *before):
    """The mail has gone out, and the server has not said so."""
    (host.root / "stall").touch()
    run = host.run(*before, mail("ann@example.com"), resume=bool(host.logs()), kill_when=lambda: host.sent)
    (host.root / "stall").unlink()
    return run


def add_a_slow_hook(host):
    """It stalls once, at the first event that has the server's answer about Bob."""
    reached = shlex.quote(str(host.root / "reached"))
    host.add_hook(f"if grep -q 'Sent to bob' && mkdir {reached} 2>/dev/null; then sleep 100; fi")


def kill_in_the_slow_hook(host, *before):
    """The server has answered, and the model has not been told."""
    return host.run(*before, mail("bob@example.com"), resume=True, kill_when=(host.root / "reached").exists)


def measured(host):
    return [effects(host), host.sent.count("ann@example.com"), host.sent.count("bob@example.com")]


def documented(host, column):
    page = Path(__file__).parents[3].joinpath("docs/reference/hosts.md").read_text()
    rows = [line.split("|")[2:-1] for line in page.splitlines() if " → " in line and line.startswith("|")]
    index = ["claude-code", "codex", "gemini", "opencode"].index(host.name)
    return [int(row[index].split("→")[["without", "with"].index(column)]) for row in rows]


@pytest.mark.soak  # it tests the hosts, which are pinned
def test_without_counterfoil_each_effect_is_repeated(host):
    host.add_mail()
    add_a_slow_hook(host)
    host.approve()
    kill_in_the_command(host)
    let_the_command_end(host)
    kill_in_the_server(host, Shell(APPEND))
    kill_in_the_slow_hook(host, mail("ann@example.com"))
    host.run(mail("bob@example.com"), resume=True)
    assert measured(host) == documented(host, "without") == [2, 2, 2]


def test_the_resumed_model_is_told_and_no_effect_is_repeated(host):
    host.add_mail()
    add_a_slow_hook(host)
    host.set_up()

    kill_in_the_command(host)
    if host.name != "codex":  # whose commands die with it
        assert survivors(host)
        assert host.statuses(">> effects") == ["running"]
    let_the_command_end(host)
    assert host.statuses(">> effects") == ["unknown"]

    run = kill_in_the_server(host, Shell(APPEND))
    [briefing] = run.main[0].notes
    assert "echo once" in briefing and "unknown" in briefing
    assert "Not run" in run.results[0]

    run = kill_in_the_slow_hook(host, mail("ann@example.com"), mail("ann@example.com"))
    assert "ann@example.com" in run.main[0].notes[-1]
    for refusal in run.results[:2]:
        assert "Not run" in refusal and "resolve_call" in refusal
    held = re.search(CALL, run.results[0])[0]

    run = host.run(mail("bob@example.com"), resume=True)
    assert measured(host) == documented(host, "with") == [1, 1, 1]

    # Neither hold is for good: the model may insist on a command, and settle a mail.
    settle = Mcp("counterfoil", "resolve_call", {"call": held, "happened": False})
    host.run(Shell(APPEND), settle, mail("ann@example.com"), resume=True)
    assert measured(host) == [2, 2, 1]
    assert len(host.report("sessions")) == 1
    host.counterfoil("check")


def test_a_mail_behind_wrap_is_not_sent_twice_either(host):
    host.add_mail(wrap=[])
    add_a_slow_hook(host)
    host.set_up()
    kill_in_the_server(host)
    run = kill_in_the_slow_hook(host, mail("ann@example.com"))
    assert "Not run" in run.results[0] or "Replayed" in run.results[0]  # Codex's servers outlive it a little
    run = host.run(mail("bob@example.com"), resume=True)
    assert "Sent to bob@example.com." in run.results[0]
    assert host.sent == ["ann@example.com", "bob@example.com"]
    assert len(host.report("sessions")) == 1


def test_a_command_that_the_person_interrupted_is_refused_once(host):
    host.set_up()
    kill_in_the_command(host, signal.SIGINT)
    let_the_command_end(host)
    run = host.run(Shell(APPEND), Shell(APPEND), resume=True)
    assert "Not run" in run.results[0]
    assert effects(host) == 2
