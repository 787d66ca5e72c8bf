import pytest

from tests.simulation.run import episode


@pytest.mark.parametrize("seed", range(2))
def test_workers_under_faults_lose_nothing_acknowledged_and_repeat_no_effect(seed):
    faults, noted = episode(seed)
    assert faults["kill"] and faults["power"]
    assert all(noted[kind] for kind in ("effect", "result", "paid", "edited", "stored"))
