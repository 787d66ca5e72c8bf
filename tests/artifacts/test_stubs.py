import json
import re

import pytest

from tests.support.recall import HANDLE, Stored, first_line, numbered_log, page

BODIES = {
    "log": numbered_log(3_000, line_900="ERROR " + "x" * 300),
    "errors": "".join(f"error: {'abcdefg'[n % 7] * (n % 90)}\n" for n in range(3_000)),
    "emoji": "😀" * 30_000,
    "surrogates": "\ud83d" * 30_000,
    "controls": "\x1b]0;title\x07\x00\x9b\r" * 5_000,
    "blank": "\n" * 30_000,
    "records": json.dumps([{"id": n, "half": "\ud83d", "mean": float("nan")} for n in range(2_000)]),
    "table": json.dumps({f"{n}" * 200: [n] for n in range(500)}),
    "wrapped": json.dumps({"k" * 60: {"é" * 60: numbered_log(3_000)}}),
    "deep": "[" * 900 + "]" * 900,
    "too deep": "[" * 200_000,
    "lines": '{"a": 1}\n' * 5_000,
    "short": "hello",
    "empty": "",
}


@pytest.mark.parametrize("name", BODIES)
def test_a_stub_keeps_to_any_bound_with_its_size_handle_and_way_to_read_more(name):
    stored = Stored(BODIES[name])
    for max_chars in (100, 200, 425, 430, 500, 600, 700, 1_000, 4_000):
        stub = stored.stub(max_chars)
        assert f"{len(BODIES[name]):,} characters" in first_line(stub)
        assert "recall" in first_line(stub)
        assert not re.search("[\x00-\x08\x0b-\x1f]", stub)


def test_a_log_shows_its_head_its_tail_and_its_errors_by_line():
    stub = Stored(numbered_log(20_000, line_13007="ERROR the disk is full")).stub()
    assert page(stub).startswith("--- lines 1-")
    assert "\nstep 1 went well\n" in stub
    assert "\n13007: ERROR the disk is full\n" in stub
    assert stub.endswith("\nstep 20000 went well")
    first, text = re.search(r"--- lines (\d+)-20000 ---\n(.*)", stub).groups()
    assert text == f"step {first} went well"


@pytest.mark.parametrize(
    "line",
    [
        "main.c:3:1: error: expected ';' before 'int'",
        "error[E0308]: mismatched types",
        "a.ts(1,5): error TS2304: Cannot find name 'x'.",
        "ValueError: no such unit",
        "Traceback (most recent call last):",
        "thread 'main' panicked at src/main.rs:2:5",
        "--- FAIL: TestLogin (0.01s)",
        "npm ERR! code ENOENT",
        'time=12:00 level=error msg="lost the leader"',
        '{"level": "error", "msg": "lost the leader"}',
        "sh: 1: foo: command not found",
        "3 failed, 9 passed",
    ],
)
def test_the_errors_of_common_tools_are_picked_out(line):
    assert f"\n1500: {line}\n" in Stored(numbered_log(3_000, line_1500=line)).stub()


@pytest.mark.parametrize(
    "line",
    [
        "0 errors, 0 failed",
        "test_error_handling PASSED",
        "} catch (error: unknown) {",
        "except KeyError: pass",
    ],
)
def test_talk_of_errors_is_not_an_error(line):
    assert "look like errors" not in Stored(numbered_log(3_000, line_1500=line)).stub()


def test_a_coloured_error_is_found_and_shown_plain():
    log = numbered_log(3_000, line_1500="\x1b[1;31mERROR\x1b[0m no route\r")
    assert "\n1500: ERROR no route\n" in Stored(log).stub()


def test_a_flood_of_one_error_hides_neither_another_nor_a_fatal_one():
    flood = {f"line_{n}": f"ERROR retry {n} timed out" for n in range(500, 30_000)}
    rare = {"line_15000": "FATAL the disk is gone", "line_45000": "ERROR bad checksum"}
    stub = Stored(numbered_log(60_000, **flood | rare)).stub()
    assert stub.count("timed out") == 1
    assert "500: ERROR retry 500 timed out (and more like it)" in stub
    assert "15000: FATAL the disk is gone" in stub
    assert "45000: ERROR bad checksum" in stub


def test_json_shows_its_shape_and_a_sample():
    users = [
        {"id": n, "e-mail": None if n else "a@b.c", **({"admin": True} if n else {})} for n in range(5_000)
    ]
    stub = Stored("\ufeff" + json.dumps({"users": users, "next": None}, indent=1)).stub()
    assert '{users: [5000 × {id: number, "e-mail": string|null, admin?: boolean}], next: null}' in stub
    assert json.loads(stub.split("\n")[-1]) == {"users": [*users[:3], "… 4997 more"], "next": None}
    assert "query=" in first_line(stub)


def test_json_too_large_to_parse_is_judged_by_its_start_and_claims_no_count():
    stub = Stored('{"rows": [' + '{"note": "a, \\"b\\" ]}", "n": 1},' * 300_000 + "{}]}").stub()
    assert "judged by the start" in stub
    assert re.search(r"\{rows: \[\{note: string, n\??: number\}\]\}", stub)


def test_a_log_inside_json_is_previewed_as_a_log_with_the_query_that_reads_it():
    log = numbered_log(5_000, line_2500="fatal: not a git repository")
    stored = Stored(json.dumps({"result": [{"std out": log}], "exit_code": 128}))
    stub = stored.stub()
    assert '"exit_code": 128' in stub
    assert "\n2500: fatal: not a git repository\n" in stub
    query = json.loads(re.search(r'=== query=(".*") gives', stub)[1])
    assert page(stored.recall(query=query, lines="2500")) == "fatal: not a git repository\n"


def test_json_lines_show_the_shape_of_a_line():
    stub = Stored(BODIES["lines"]).stub()
    assert "JSON Lines" in first_line(stub)
    assert "\n{a: number}\n" in stub


def test_text_that_only_starts_like_json_is_text():
    assert "characters of text" in Stored("[INFO] started\n" * 3_000).stub()


def test_binary_shows_its_type_and_first_bytes():
    stub = Stored(b"\x89PNG\r\n" + bytes(50_000), "image/png").stub()
    assert stub.startswith(f"[Stored as {HANDLE}: 50,006 bytes of image/png")
    assert "\n89 50 4e 47 0d 0a 00" in stub
