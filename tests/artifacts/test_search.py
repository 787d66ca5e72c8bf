import json
import random
import re

import pytest

from counterfoil.artifacts.bodies.chunks import CHUNK_BYTES
from counterfoil.artifacts.recall.search import REACH_BYTES
from counterfoil.errors import CounterfoilError
from tests.support.recall import Stored, first_line, numbered_log, page


def positions(*replies):
    rows = (found for reply in replies for found in re.findall(r"(?m)^(\d+):(\d+): ", page(reply)))
    return [(int(line), int(offset)) for line, offset in rows]


def test_a_match_comes_with_its_line_its_offset_and_its_context():
    log = numbered_log(20_000, line_13007="the MARKER is here")
    assert page(Stored(log).recall(search="marker")).split("\n") == [
        "13005- step 13005 went well",
        "13006- step 13006 went well",
        f"13007:{log.index('MARKER')}: the MARKER is here",
        "13008- step 13008 went well",
        "13009- step 13009 went well",
    ]


@pytest.mark.parametrize(
    ("stored", "search"),
    [
        (json.dumps({"city": "Zürich 😀"}), "ZÜRICH 😀"),
        (json.dumps({"said": 'a "b"\nC:\\dir'}), '"b"\nC:\\dir'),
        (r'{"html": "\u003Cb\u003e", "url": "a\/b"}', '<b>", "url": "a/b'),
        ("\x1b[31mERROR\x1b[0m: \x1b[1m\x1b[Kdisk\x1b[m full", "error: disk full"),
        ("one\r\ntwo\r\n", "one\ntwo"),
        ("\\" + "😀é" * 2_000, "😀É" * 2_000),
        ("Zu\u0308rich.pdf", "ZÜRICH"),
        ("한국" * 100, "\u1112\u1161\u11ab국" + "한국" * 98),
    ],
    ids=range(8),
)
def test_text_is_found_as_it_reads_however_it_was_spelled(stored, search):
    assert len(positions(Stored(stored).recall(search=search))) == 1
    assert positions(Stored(stored).recall(search=search + "?")) == []


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("regex", "lines"),
    [("ok$", [1]), ("^$", [2]), (r"\$5$", [3]), ("[]$]5", [3]), (r"\Q$5\E$", [3]), ("[[:alpha:]$]5", [3])],
)
def test_a_line_ends_at_either_line_ending(ending, regex, lines):
    text = ending.join(["ok", "", "ok for $5", "not\rok."])
    assert [line for line, _ in positions(Stored(text).recall(regex=regex))] == lines


def test_close_matches_share_their_context():
    text = "hit\r\nhit hit\r\na\r\nb\r\nc\r\nhit\r\nd\r\ne\r\nf\r\ng\r\nh\r\nhit"
    rows = "1:0: hit|2:5: hit hit|3- a|4- b|5- c|6:23: hit|7- d|8- e|--|10- g|11- h|12:43: hit"
    assert page(Stored(text).recall(search="hit")).split("\n") == rows.split("|")


@pytest.mark.parametrize("filler", ["x", "€", "ab\n"])
def test_a_match_is_found_once_wherever_it_crosses_the_edge_of_a_chunk(filler):
    for shift in range(-12, 3):
        before = filler * (CHUNK_BYTES // len(filler.encode()) + shift)
        reply = Stored(before + "née😀dle" + filler * 9_000).recall(search="NÉE😀dle")
        assert positions(reply) == [(before.count("\n") + 1, len(before))]
        assert "née😀dle" in page(reply)


def test_a_match_as_long_as_the_reach_is_found_across_chunks():
    text = " " * (CHUNK_BYTES - 1) + "<" + "x" * (REACH_BYTES - 2) + ">" + " " * CHUNK_BYTES
    assert positions(Stored(text).recall(regex="<x+>")) == [(1, CHUNK_BYTES - 1)]


@pytest.mark.parametrize("regex", ["^x", r"\Ax", "x$", r"x\z", r"\bx", r"x\b", "x+$"])
def test_the_edge_of_a_chunk_is_no_edge_of_a_line_or_word(regex):
    assert positions(Stored("a" + "x" * 3 * CHUNK_BYTES + "b").recall(regex=regex)) == []


@pytest.mark.parametrize("line_chars", [30, 5_000])
def test_going_on_finds_every_match_and_none_twice(line_chars):
    chance = random.Random(line_chars)
    words = chance.choices(
        ["é€ ", "plain ", "😀", "needle", "\n"], [50, 50, 50, 1, 600 / line_chars], k=100_000
    )
    text = "".join(words)
    expected, start = [], 0
    for number, line in enumerate(text.split("\n"), 1):
        found = [(number, start + match.start()) for match in re.finditer("needle", line)]
        expected += found if len(line.encode()) > 400 else found[:1]
        start += len(line) + 1
    replies = Stored(text).replies(search="needle")
    assert len(replies) > 2
    assert positions(*replies) == expected


def test_every_row_of_context_is_the_line_that_it_claims_to_be():
    chance = random.Random(3)
    lines = [chance.choice(["", "hit", "plain", "é" * 90, "long" * 300, "vast" * 900]) for _ in range(900)]
    for reply in Stored("\n".join(lines)).replies(search="hit"):
        rows = re.findall(r"(?m)^(\d+)- (.*)$", page(reply))
        assert rows
        assert all(text.removesuffix("…") == lines[int(number) - 1][:159] for number, text in rows)


def test_search_is_literal_and_sees_past_nul_and_invalid_bytes():
    assert positions(Stored("left\x00right").recall(search="right")) == [(1, 5)]
    assert positions(Stored("left\x00right").recall(search="t\x00r")) == [(1, 3)]
    assert positions(Stored(b"\xff\xfe caf\xe9 right").recall(search="right")) == [(1, 8)]
    assert positions(Stored("\ud83d right").recall(search="\ud83d r")) == [(1, 0)]
    assert positions(Stored("abc\na.c(").recall(search="a.c(")) == [(2, 4)]


@pytest.mark.parametrize(
    "options",
    [{"regex": "^B.$"}, {"search": "^B.$", "regex": True}, {"search": "^B.$", "regex": "true"}],
)
def test_regex_is_an_expression_or_a_switch_and_minds_case(options):
    assert positions(Stored("b1\nB2\nB34\n").recall(**options)) == [(2, 3)]


def test_limit_counts_matches_and_lines_narrow_the_search():
    stored = Stored(numbered_log(100))
    assert [line for line, _ in positions(stored.recall(search="well", limit=3))] == [1, 2, 3]
    assert [line for line, _ in positions(*stored.replies(search="well", lines="7-9", limit=2))] == [7, 8, 9]


def test_an_expression_that_matches_nothing_at_all_still_advances():
    assert positions(*Stored("é" * 300).replies(regex="z*")) == [(1, at) for at in range(300)]


def test_no_match_says_so():
    assert "no match in the whole text" in first_line(Stored("abc").recall(search="z"))
    assert "no match" in first_line(Stored("").recall(search="z"))


def test_an_expression_that_makes_backtrackers_hang_is_answered():
    assert positions(Stored("a" * 200_000 + "!").recall(regex="(a+)+$")) == []


def test_a_search_that_runs_out_of_time_says_where_to_go_on():
    replies = Stored("x" * 3 * CHUNK_BYTES + "needle", recall_seconds=0).replies(search="needle")
    assert len(replies) == 4
    assert positions(*replies) == [(1, 3 * CHUNK_BYTES)]


@pytest.mark.parametrize("regex", ["(", "a**", r"(a)\1", "(?=a)", "(a{1000}){1000}", "[" + "é" * 3_000])
def test_a_bad_regex_is_refused_and_nothing_is_logged(regex, capfd):
    with pytest.raises(CounterfoilError, match="RE2") as refusal:
        Stored("abc").recall(regex=regex)
    assert refusal.value.code == "bad_regex"
    assert len(refusal.value.message) < 400
    assert capfd.readouterr() == ("", "")
