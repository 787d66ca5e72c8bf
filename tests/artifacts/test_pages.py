import random

import pytest

from counterfoil.artifacts.bodies.chunks import CHUNK_BYTES
from counterfoil.artifacts.recall.definition import RECALL_SCHEMA
from counterfoil.errors import CounterfoilError
from tests.support.recall import Stored, first_line, numbered_log, page

TEXTS = {
    "log": numbered_log(20_000),
    "one enormous line": "x" * 300_000,
    "mixed widths": "".join(random.Random(1).choices("ab é€😀\n\r\x00\u2028", k=300_000)),
    "blank lines": "\n" * 140_000,
    "a line feed ends each chunk": ("y" * (CHUNK_BYTES - 1) + "\n") * 2 + "z",
    "empty": "",
}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("options", [{}, {"limit": 7_001}, {"limit": 10**9}, {"lines": "1-"}], ids=str)
def test_pages_join_up_to_the_original(name, options):
    replies = Stored(TEXTS[name]).replies(**options)
    assert "".join(map(page, replies)) == TEXTS[name]
    assert "The end." in first_line(replies[-1])


@pytest.mark.parametrize("name", [name for name in TEXTS if TEXTS[name]])
def test_any_range_of_lines_gives_exactly_those_lines(name):
    stored, chance = Stored(TEXTS[name]), random.Random(2)
    *ended, last = TEXTS[name].split("\n")
    lines = [line + "\n" for line in ended] + [last] * bool(last)
    at_edges = [chunk.first_line + step for chunk in stored.body.chunks() for step in (0, 1, 2)]
    for first in at_edges + [chance.randint(1, len(lines)) for _ in range(10)]:
        if 1 <= first <= len(lines):
            replies = stored.replies(lines=f"{first}-{first + 3}")
            assert "".join(map(page, replies)) == "".join(lines[first - 1 : first + 3])
            assert f"lines {first}-" in first_line(replies[0])


def test_pages_of_lines_end_at_the_end_of_a_line():
    assert all(reply.endswith("\n") for reply in Stored(TEXTS["log"]).replies(lines="1-5000"))


def test_the_smallest_limit_still_gives_pages_that_advance():
    assert "".join(map(page, Stored("é" * 5_000, recall_chars=1_000).replies())) == "é" * 5_000


def test_what_is_not_unicode_shows_as_one_replacement_character_each():
    assert page(Stored("a\ud83db").recall()) == "a\ufffdb"
    assert page(Stored(b"caf\xe9 au lait").recall(offset=3, limit=4)) == "\ufffd au"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"lines": "2"}, "two\n"),
        ({"lines": 2}, "two\n"),
        ({"lines": [2, 3]}, "two\nthree\n"),
        ({"lines": "[2, 3]"}, "two\nthree\n"),
        ({"lines": " 2 : 3 "}, "two\nthree\n"),
        ({"lines": "0-1"}, "one\n"),
        ({"lines": "3-999"}, "three\nfour\n"),
        ({"lines": "-1"}, "four\n"),
        ({"lines": "-99"}, "one\ntwo\nthree\nfour\n"),
        ({"offset": "4", "limit": "3"}, "two"),
        ({"offset": 4.0, "limit": 3.0}, "two"),
        ({"offset": -5}, "four\n"),
        ({"offset": 19}, ""),
        ({"lines": "2", "offset": 0, "limit": 0, "search": "", "regex": False, "query": " "}, "two\n"),
        (dict.fromkeys(RECALL_SCHEMA["properties"]), "one\ntwo\nthree\nfour\n"),
        (dict.fromkeys(RECALL_SCHEMA["properties"], ""), "one\ntwo\nthree\nfour\n"),
    ],
)
def test_arguments_work_as_models_send_them(options, expected):
    assert page(Stored("one\ntwo\nthree\nfour\n").recall(**options)) == expected


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"offset": "soon"}, "invalid_arguments", "whole number"),
        ({"offset": 1.5}, "invalid_arguments", "whole number"),
        ({"offset": True}, "invalid_arguments", "whole number"),
        ({"offset": float("nan")}, "invalid_arguments", "whole number"),
        ({"offset": 10**5000}, "invalid_arguments", "whole number"),
        ({"offset": "9" * 5000}, "invalid_arguments", "whole number"),
        ({"limit": -1}, "invalid_arguments", "1 or more"),
        ({"lines": "9-3"}, "invalid_arguments", "120-180"),
        ({"lines": "\ud800"}, "invalid_arguments", "120-180"),
        ({"lines": {"from": 1}}, "invalid_arguments", "lines"),
        ({"search": ["a"]}, "invalid_arguments", "string"),
        ({"search": "a" * 5_000}, "invalid_arguments", "Shorten"),
        ({"search": "a", "regex": "b"}, "invalid_arguments", "not both"),
        ({"page": 2}, "invalid_arguments", "offset"),
        ({"offset": 99}, "out_of_range", "below 8"),
        ({"lines": "3"}, "out_of_range", "has 2 lines"),
        ({"lines": "1", "offset": 6}, "out_of_range", "those lines"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else value,
)
def test_a_invalid_arguments_is_refused_with_the_way_out(options, code, words):
    with pytest.raises(CounterfoilError, match=words) as refusal:
        Stored("one\ntwo\n").recall(**options)
    assert refusal.value.code == code
    assert len(refusal.value.message.encode()) < 400
