"""A session knows its origin and its forks."""

from tests.support.chat import says, user


def forks(session):
    return [(each.name, each.relation, each.position, each.other_position) for each in session.forks()]


def test_a_fork_and_its_origin_find_each_other_and_not_those_further_off(store, session):
    session.add(user("Go."), says("Gone."))
    first = session.fork("first", at=2)
    second = first.fork("second")

    assert forks(session) == [("first", "fork", 2, 3)]
    assert forks(first) == [("test", "origin", 3, 2), ("second", "fork", 3, 4)]
    assert forks(second) == [("first", "origin", 4, 3)]

    store.delete("test")
    assert forks(store.session("test")) == []
    assert forks(first) == [("second", "fork", 3, 4)]
