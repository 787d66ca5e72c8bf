from tests.simulation.remove_fixes import failure_without, run_unknown_writes_again
from tests.simulation.run import episode

NOTED = ("effect", "result", "paid", "edited", "stored", "observed", "prompted", "commanded")


def test_workers_under_faults_lose_nothing_acknowledged_and_repeat_no_effect():
    faults, noted = episode(0)
    assert faults["kill"] and faults["power"] and faults["interrupt"]
    assert all(noted[kind] for kind in NOTED)


def test_nor_do_they_on_postgresql(postgres):
    faults, noted = episode(1, postgres)
    assert faults["kill"] and faults["interrupt"]
    assert all(noted[kind] for kind in NOTED)


def test_the_simulation_notices_when_an_unknown_write_runs_again():
    """`make soak` takes out each defence, those too whose absence shows only in a race."""
    assert "an effect was repeated" in failure_without(run_unknown_writes_again)
