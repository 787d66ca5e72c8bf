import pytest

import counterfoil
from tests.support.crashes import FAULTS, crashes, store_of
from tests.support.played import ClaudeCode

OUTPUT = "".join(f"line {number}\n" for number in range(9_000))


def crash_at_each_step(tmp_path, **how):
    """The hooks are stopped, and then their host is killed and resumed."""
    (saved := tmp_path / "saved").write_text(OUTPUT)

    def prepare(root):
        counterfoil.open(store_of(root)).close()
        host.log.unlink(missing_ok=True)

    def workload(root, note):
        with counterfoil.open(store_of(root)) as host.store:
            use = host.mail()
            note("sent")
            host.finish(use, "Sent.", is_logged=False)
            if answer := host.after(host.shell("make"), "line 0", persistedOutputPath=str(saved)):
                note(answer["hookSpecificOutput"]["updatedToolOutput"]["stdout"].split()[2].rstrip(":"))

    stubs = 0
    with ClaudeCode(None, tmp_path) as host:
        for crash in crashes(tmp_path, workload, prepare=prepare, **how):
            with counterfoil.open(crash.location) as host.store:
                briefing = host.resume()
                if "sent" in crash.notes:
                    assert "a@b" in briefing
                    assert host.mail().refusal
                for handle in crash.notes[1:]:
                    assert host.store.artifacts.read(handle).decode() == OUTPUT
                    stubs += 1
    return stubs


@pytest.mark.parametrize("fault", FAULTS)
def test_a_call_that_was_let_through_is_never_repeated_unawares_and_a_stub_never_dangles(tmp_path, fault):
    assert crash_at_each_step(tmp_path, fault=fault)


@pytest.mark.postgresql
def test_in_postgresql_too_a_call_is_never_repeated_unawares_and_a_stub_never_dangles(tmp_path, postgres):
    assert crash_at_each_step(tmp_path, postgres=postgres)
