"""The full history, and the view as it stood at any position."""

import pytest

from counterfoil import CounterfoilError
from tests.support.chat import user
from tests.support.dialects import HANDLE, image_block, output, results_in, step, text_block


def test_each_earlier_view_can_be_had_again(start, format):
    session, views = start(format, prune_over_tokens=100), {}
    for number in range(9):
        view = session.view()
        views[session.position] = view
        step(session, number)
        if number % 4 == 3:
            session.compact(lambda messages: "So far.")

    for position, view in views.items():
        assert session.view(at=position) == view
        assert [entry.shown for entry in session.history(at=position) if entry.shown] == view


def test_each_replacement_has_its_reason_and_its_handles(start):
    session = start(prune_over_tokens=100, keep_turns=1)
    for number in range(3):
        step(session, number, output(number, 60_000 if number == 2 else 2_000))
    session.view()
    session.compact(lambda messages: "So far.", keep_turns=2)
    history = session.history()

    assert [entry.reason for entry in history] == [*["compacted"] * 4, None, "over_tokens", None, "large"]
    assert [(entry.message is None, entry.shown is None) for entry in history[2:4]] == [(0, 1), (1, 0)]
    assert history[5].message["content"] == output(1)
    assert history[5].handles == tuple(HANDLE.findall(history[5].shown["content"]))


def test_the_whole_history_reads_back_what_was_stored_on_arrival(start, format):
    session = start(format)
    blocks = [text_block(format, output(0, 30_000)), image_block(format, b"png"), text_block(format, "End.")]
    step(session, 0, output(0, 60_000))
    step(session, 1, blocks)

    assert results_in([entry.message for entry in session.history(whole=True)]) == [output(0, 60_000), blocks]


def test_a_view_and_a_history_may_be_changed_freely(start, format):
    session = start(format)
    step(session, 0, [text_block(format, "text")])
    expected = repr(session.view())
    for message in (
        *session.view(),
        *(m for entry in session.history() for m in (entry.message, entry.shown)),
    ):
        for value in message.values():
            if isinstance(value, list):
                value[0].clear()
        message.clear()

    assert repr(session.view()) == expected


def test_a_history_stays_as_it_was_when_it_was_taken(start):
    session = start(prune_over_tokens=100, keep_turns=1)
    step(session, 0)
    history = session.history()
    entries = list(history)
    session.add(user("More."))
    step(session, 1)
    session.view()

    assert history == entries


@pytest.mark.parametrize("at", [-1, 99, "2"])
def test_a_position_that_the_session_lacks_is_refused(session, at):
    for read in (session.view, session.history):
        with pytest.raises(CounterfoilError) as refusal:
            read(at=at)
        assert refusal.value.code == "out_of_range"
