"""A search with no handle looks through all that a session has seen."""

import re

import pytest

from counterfoil import CounterfoilError
from tests.support.chat import user
from tests.support.dialects import HANDLE, output, reply, results_in, step


@pytest.mark.parametrize("chars", [2_000, 60_000], ids=["pruned", "stored on arrival"])
def test_a_match_comes_with_a_handle_and_an_offset_that_read_it(start, format, chars):
    session = start(format, prune_over_tokens=100, keep_turns=1)
    step(session, 0, output(0, chars) + "\nthe Needle\n" + output(0, chars))
    step(session, 1)
    session.view()
    found = session.recall(search="needle")

    assert "1 match" in found
    offset = re.search(r"\d+:(\d+): the Needle", found)[1]
    assert session.recall(HANDLE.search(found)[0], offset=offset, limit=6).endswith("\nNeedle")


def test_messages_arguments_and_what_was_compacted_are_found(start, format):
    session = start(format)
    session.add(user("The needle is red."))
    step(session, 0, "a needle in a result", arguments={"text": "a needle in an argument"})
    session.compact(lambda messages: "Nothing much.", keep_turns=0)
    found = session.recall(regex=r"needle i\w")

    assert all(text in found for text in ("is red", "in a result", "in an argument"))
    assert "is red" in session.recall(HANDLE.findall(found)[-1], search="needle")


def test_calls_that_no_message_asked_for_are_searched(session):
    session.call("list", lambda folder: "a small needle", {"folder": "needles"})
    large = session.call("log", lambda: output(0, 60_000) + "\nlarge needle")
    with session.begin("fetch") as attempt:
        part = attempt.attach("an attached needle")
        attempt.complete("See the part.")
    found = session.recall(search="needle")

    assert "4 matches" in found
    assert HANDLE.findall(found) == [part.handle, large.handle]
    assert "a result of list" in found


def test_other_sessions_are_not_searched(store, session):
    store.session("other").call("log", lambda: "needle " * 9_000)

    assert "no match" in session.recall(search="needle")


def test_a_models_search_does_not_find_itself_or_earlier_searches(start, format):
    session = start(format)
    step(session, 0, "one needle")
    for id in "ab":
        session.add(*reply(format, (id, "recall", {"search": "needle"})))
        session.run_pending({})

    _, first, second = results_in(session.view())
    assert first == second
    assert "1 match" in first


def test_pages_are_bounded_and_together_find_each_match_once(session):
    for number in range(120):
        session.call("run", lambda n: f"{'before ' * 20}\nneedle {n} {'x' * 200}\nafter", {"n": number})
    pages = [session.recall(search="needle")]
    while pages[-1].next_offset:
        pages.append(session.recall(search="needle", offset=pages[-1].next_offset))

    assert len(pages) > 2
    assert max(map(len, pages)) <= 20_000
    assert re.findall(r"needle (\d+)", "".join(pages)) == [str(n) for n in reversed(range(120))]
    assert "2 matches" in session.recall(search="needle", limit=2)


def test_a_deleted_artifact_is_passed_over(store, session):
    session.call("run", lambda: "a needle")
    store.artifacts.delete(session.call("log", lambda: "needle " * 9_000).handle)

    assert "1 match" in session.recall(search="needle")


@pytest.mark.parametrize("options", [{}, {"offset": 5}, {"search": "a", "query": "b"}])
def test_with_no_handle_only_a_search_is_taken(session, options):
    with pytest.raises(CounterfoilError, match="give search or regex"):
        session.recall(**options)


def test_text_that_was_never_stored_is_read_by_the_handle_that_a_search_gives(session):
    text = output(0) + "\nthe needle\n" + output(1)
    session.call("run", lambda: text)
    handle, offset = re.search(
        r"(?s)handle (@\d+).*:(\d+): the needle", session.recall(search="needle")
    ).groups()

    assert session.recall(handle).partition("\n")[2] == text
    assert session.recall(handle, offset=offset, limit=6).endswith("\nneedle")


@pytest.mark.parametrize("handle", ["@0", "@1", "@99"])
def test_a_position_with_no_text_is_not_found(session, handle):
    with pytest.raises(CounterfoilError, match="holds no text"):
        session.recall(handle)


def test_arguments_are_found_as_they_were_meant_and_not_as_json_spells_them(start, format):
    session = start(format)
    step(session, 0, arguments={"command": 'echo "café"'})

    assert "1 match" in session.recall(search='echo "café"')


def test_text_within_a_results_other_blocks_is_found(start):
    session, source = start("anthropic"), {"type": "text", "media_type": "text/plain", "data": "a needle"}
    step(session, 0, [{"type": "document", "source": source}])

    assert "1 match" in session.recall(search="needle")
