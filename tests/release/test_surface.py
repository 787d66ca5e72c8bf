import inspect

import counterfoil
from counterfoil import aio
from counterfoil.session import How
from tests.release import surface


def test_no_public_name_argument_flag_tool_or_route_has_gone():
    assert sorted(surface.released() - surface.current()) == []


def test_nothing_becomes_public_by_accident():
    new = sorted(surface.current() - surface.released())
    assert new == [], "If these are to be kept for good, run `python -m tests.release.surface`."


def _ways_to_call(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


def test_each_async_twin_has_the_members_and_signatures_of_its_original(store, session, tmp_path):
    workspace = session.workspace({"/repo": tmp_path})
    pairs = [
        (store, aio.Store(store)),
        (session, aio.Session(session)),
        (workspace, aio.Workspace(workspace)),
    ]
    assert all(twin.sync is original for original, twin in pairs)
    pairs += [(getattr(store, part), getattr(pairs[0][1], part)) for part in surface.PARTS]
    for original, twin in pairs:
        names = surface.members(type(original))
        assert set(surface.members(type(twin))) - {"sync"} == set(names)
        for name in names:
            if inspect.ismethod(method := getattr(original, name)) and name != "begin":
                assert _ways_to_call(getattr(twin, name)) == _ways_to_call(method), name
    assert _ways_to_call(aio.open) == _ways_to_call(counterfoil.open)
    options = inspect.signature(session.begin).parameters.keys() - {"tool", "arguments", "wait"}
    assert How.__optional_keys__ == options
