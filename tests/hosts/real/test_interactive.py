"""What only a person at the terminal can do: refuse a call, stop one, and start afresh."""

import pytest

from tests.support.hosts.base import ASKED
from tests.support.hosts.steps import Read, Shell

ESCAPE = "\x1b"
SLOW = "echo once >> effects; while [ -e hold ]; do sleep 0.05; done"


def times(host, event):
    return [payload["hook_event_name"] for payload in host.hook_payloads].count(event)


def until_the_next(host, event, action):
    before = times(host, event)
    result = action()
    host.wait_until(lambda: times(host, event) > before)
    return result


@pytest.mark.parametrize("host", ["claude-code", "codex"], indirect=True)
def test_a_persons_refusal_interrupt_edit_and_clear_are_each_taken_for_what_they_are(host):
    host.write({"hold": "", "notes.txt": "first\n"})
    host.record_hooks()
    host.set_up()
    with host.terminal() as terminal:

        def turn(*steps):
            return until_the_next(host, "Stop", lambda: terminal.enter("Proceed.", *steps))

        def escape():
            terminal.press(ESCAPE)
            terminal.wait_for("nterrupted")

        def stop():
            until_the_next(host, "Interrupt", escape)

        terminal.enter("Begin.", Read("notes.txt"), Shell(ASKED))
        terminal.wait_for("1. Yes")
        if host.name == "codex":
            # An Escape while it drains its input can leave it deaf. Its title blinks once that is done.
            blinks = terminal.count("Action Required")
            host.wait_until(lambda: terminal.count("Action Required") >= blinks + 2)
        stop()
        if host.name == "claude-code":  # only its log tells a refusal, and that lags by a moment
            host.wait_until(lambda: any("user-rejected" in log.read_text() for log in host.logs()))

        host.write({"notes.txt": "second\n"})
        run = terminal.enter("Append.", Shell(SLOW))
        host.wait_until((host.project / "effects").exists)
        assert "notes.txt" in run.main[0].notes[-1]
        stop()
        (host.project / "hold").unlink()
        host.wait_until(lambda: not any("-e hold" in each for each in host.namespace.processes().values()))

        run = turn(Shell(SLOW))
        assert host.statuses(ASKED) == ["denied"]
        assert "Not run" in run.results[0]
        assert (host.project / "effects").read_text() == "once\n"

        terminal.enter("/clear")
        terminal.wait_for("for shortcuts", "manual mode")
        assert not turn(Shell("echo afresh")).main[-1].notes

    assert len(host.report("sessions")) == 2
    assert [call["arguments"]["command"] for call in host.report("calls", "--session", ".")] == [
        "echo afresh"
    ]
