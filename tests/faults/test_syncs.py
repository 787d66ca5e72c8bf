import pytest

from tests.faults.operations import OPERATIONS, keeps_its_word, unnoticed_syncs


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_survives_a_power_loss_at_every_step(tmp_path, name):
    keeps_its_word(tmp_path, OPERATIONS[name])


@pytest.mark.postgresql
@pytest.mark.parametrize("name", ["add", "call", "resolve", "put", "edit"])
def test_an_operation_on_postgresql_survives_a_kill_at_every_commit(tmp_path, postgres, name):
    keeps_its_word(tmp_path, OPERATIONS[name], "kill", postgres=postgres)


def test_the_harness_notices_the_removal_of_each_sync_of_a_call(tmp_path):
    """`make soak` does this for every operation."""
    syncs, unnoticed = unnoticed_syncs(tmp_path, OPERATIONS["call"])
    assert len(syncs) >= 2  # before the effect, and after it
    assert unnoticed == []
