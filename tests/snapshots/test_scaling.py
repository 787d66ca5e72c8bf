"""Counts that no load can change. benchmarks/upkeep.py measures the time."""

import sys

from benchmarks.upkeep import measured, peak_bytes


def calls_made(work):
    count = 0

    def tally(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(tally)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def test_ten_times_the_steps_take_no_more_than_ten_times_the_work_and_memory():
    measured(2, calls_made)  # loads every module
    for measure in (calls_made, peak_bytes):
        usual, large = measured(6, measure), measured(60, measure)
        assert {name: large[name] / usual[name] for name in usual if large[name] > 12 * usual[name]} == {}


def test_a_large_artifact_is_streamed_both_ways(session, other, tmp_path):
    with session.begin("dump") as attempt:
        handle = attempt.attach(b"%099d\n" % line * 10_000 for line in range(48)).handle
        attempt.complete("dumped")
    assert peak_bytes(lambda: session.snapshot(tmp_path / "snapshot")) < 10_000_000
    assert peak_bytes(lambda: other.restore(tmp_path / "snapshot")) < 10_000_000
    assert other.artifacts.info(handle).size == 48_000_000
