import json
import tracemalloc
from contextlib import nullcontext

import jmespath
import pytest

from counterfoil.artifacts.recall import memory
from counterfoil.artifacts.recall import query as queries
from counterfoil.errors import CounterfoilError
from tests.support.recall import Stored, first_line, numbered_log, page

RECORDS = [{"id": n, "name": f"item {n}", "tags": ["a", "b"][: n % 3]} for n in range(5_000)]
DOUBLED = "|".join(["[@,@]"] * 60)


@pytest.fixture(scope="module")
def records():
    return Stored(json.dumps(RECORDS))


@pytest.mark.parametrize(
    "query",
    [
        "[4321]",
        "[?id==`4321`].name",
        "[?tags==['a']] | length(@)",
        "[?contains(name, '99') && id > `4000`].{n: name}",
        "[].tags[]",
        "sort_by(@, &name)[-3:]",
        "[join(', ', [:3].name)]",
        "{all: @, count: length(@)}",
        "@",
    ],
)
def test_a_query_answers_as_jmespath_does_over_as_many_pages_as_it_takes(records, query):
    assert json.loads("".join(map(page, records.replies(query=query)))) == jmespath.search(query, RECORDS)


def test_text_inside_json_is_paged_and_searched_as_text():
    stored = Stored(json.dumps({"output": numbered_log(5_000, line_4000="found it")}))
    assert page(stored.recall(query="output", lines="4000")) == "found it\n"
    assert "\n4000:" in stored.recall(query="output", search="found")


@pytest.mark.parametrize(
    "text",
    [
        '[{"a": 1}, {"a": 2}]',
        '\ufeff[{"a": 1},\r\n\r\n{"a": 2}]\r\n',
        '{"a": 1}\n{"a": 2}',
        '\ufeff{"a": 1}\r\n\r\n{"a": 2}\r\n\r\n',
    ],
)
def test_json_and_json_lines_are_read_as_people_save_them(text):
    assert page(Stored(text).recall(query="[].a")) == "[1, 2]"


def test_a_result_is_strict_json():
    reply = Stored('{"mean": NaN, "half": "\\ud83d", "big": 123456789012345678901234567890}').recall(
        query="@"
    )
    assert json.loads(page(reply)) == {"mean": "NaN", "half": "\ufffd", "big": 123456789012345678901234567890}


def test_a_query_that_finds_nothing_shows_the_shape(records):
    reply = records.recall(query="items")
    assert page(reply) == "null"
    assert "[5000 × {id: number, name: string, tags: [string]}]" in first_line(reply)


@pytest.mark.parametrize(
    "query",
    ["$.a", ".a", "[0", "nope(@)", "abs(@)", "length()", "[::0]", "[?id>'a']", "&a", "(" * 2_000, "\ud800"],
    ids=lambda query: ascii(query[:12]),
)
def test_a_bad_query_gets_a_short_refusal_with_examples(records, query):
    with pytest.raises(CounterfoilError, match="JMESPath") as refusal:
        records.recall(query=query)
    assert refusal.value.code == "bad_query"
    assert len(refusal.value.message.encode()) < 500


@pytest.mark.parametrize(
    "query",
    [
        DOUBLED,
        f"to_string({DOUBLED})",
        f"({DOUBLED}) == ({DOUBLED})",
        f"contains([{DOUBLED}], {DOUBLED})",
        "|".join(["[@,@][]"] * 60),
        "|".join(["to_string([@,@])"] * 60),
        "'ab'|" + "|".join(["join(@, [@,@,@])"] * 60),
        DOUBLED + "|" + "[*]" * 59,
    ],
    ids=["result", "to_string", "equality", "contains", "flatten", "strings", "join", "projection"],
)
def test_a_short_query_that_asks_for_endless_work_is_stopped_by_its_steps(query):
    with pytest.raises(CounterfoilError, match="Ask for less") as refusal:
        Stored("[1, 2, 3]", recall_seconds=10**6).recall(query=query)
    assert refusal.value.code == "query_too_costly"


@pytest.mark.parametrize(
    ("text", "limits", "code"),
    [
        ("plain\ntext", {}, "not_json"),
        ('{"cut": "of', {}, "not_json"),
        ("", {}, "not_json"),
        ("[" * 200_000 + "]" * 200_000, {}, "too_deep"),
        ("[1, 2, 3]", {"query_bytes": 8}, "too_large"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_cannot_be_queried_points_to_search(text, limits, code):
    with pytest.raises(CounterfoilError, match="Use search") as refusal:
        Stored(text, **limits).recall(query="@")
    assert refusal.value.code == code


SHAPES = {
    "tiny objects": lambda n: {"a": 1},
    "records": lambda n: RECORDS[n % 5_000],
    "wide objects": lambda n: {f"k{k}": n % 7 for k in range(22)},
    "own keys": lambda n: {f"key {n}-{k}": 0 for k in range(30)},
    "foreign keys": lambda n: {"名": n, "é": "naïve"},
    "arrays": lambda n: [[n % 7]],
    "numbers": lambda n: n / 4,
    "short strings": lambda n: f"{n:x}",
    "JSON in strings": lambda n: json.dumps([{"a": "\\"}] * 20),
    "emoji": lambda n: "a" * 200 + "🙂",
}


def document(shape, size=100_000):
    one = len(json.dumps(SHAPES[shape](1_000), ensure_ascii=False).encode())
    return json.dumps([*map(SHAPES[shape], range(size // one))], ensure_ascii=False, separators=",:").encode()


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_memory_of_parsed_json_is_known_beforehand(shape, monkeypatch):
    monkeypatch.setattr(memory, "_PIECE_BYTES", 9_973)  # so that pieces end anywhere
    data = document(shape)
    assert 0.9 < memory.parsed_bytes(data, 10**9) / peak_bytes(lambda: queries.parse_json(data)) < 1.7


@pytest.mark.parametrize(
    ("shape", "query", "code"),
    [
        ("tiny objects", "length(@)", "too_large"),
        ("arrays", "length(@)", "too_large"),
        ("JSON in strings", "@", None),
        ("emoji", "[?contains(to_string([@, @, @, @]), 'b')]", None),
        ("emoji", "[*].to_string([@, @, @, @])", "query_too_costly"),
        ("numbers", "max(@)", None),
        ("numbers", "length([*].{a: @})", "query_too_costly"),
        ("numbers", "length([@, @, @, @, @, @, @, @, @, @][])", "query_too_costly"),
        ("JSON in strings", "[@, @, @, @]", "query_too_costly"),
    ],
)
def test_a_query_is_answered_or_refused_within_ten_times_its_document(shape, query, code, monkeypatch):
    monkeypatch.setattr(queries, "_FREE_BYTES", 0)
    monkeypatch.setattr(memory, "_PIECE_BYTES", 9_973)
    stored = Stored(data := document(shape))

    def ask():
        with pytest.raises(CounterfoilError, match="memory") if code else nullcontext() as refusal:
            stored.recall(query=query)
        assert not code or refusal.value.code == code

    assert peak_bytes(ask) < 10.5 * len(data)


def test_a_string_in_double_quotes_finds_nothing_and_is_told_why():
    stored = Stored('[{"name": "ada"}]')
    assert "single quotes" in stored.recall(query='[?name=="ada"]')
    assert "single quotes" not in stored.recall(query="[?name=='bob']")


def test_json_that_is_nearly_right_is_refused_with_the_place():
    with pytest.raises(CounterfoilError, match="at line 2, column 1"):
        Stored('{"a": 1,\n// b\n}').recall(query="a")
