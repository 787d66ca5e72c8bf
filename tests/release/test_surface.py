from tests.release import surface


def test_no_public_name_argument_flag_tool_or_route_has_gone():
    assert sorted(surface.released() - surface.current()) == []


def test_nothing_becomes_public_by_accident():
    new = sorted(surface.current() - surface.released())
    assert new == [], "If these are to be kept for good, run `python -m tests.release.surface`."
