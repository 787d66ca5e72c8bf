import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import counterfoil
from tests.support.privacy import refused

KEY = "doc:report-7"


@pytest.fixture
def chats(store):
    return store.conversations


def ids(chats, key=KEY):
    return [record.id for record in chats.list(key)]


def test_a_record_comes_back_byte_for_byte(chats):
    for text in (
        '{ "b" : 1.0E+2,\r\n\t"a":"\\u00e9 é \\ud83d 😀",  "a": -0 }\n',
        '\ufeff{"saved": "by Notepad"}',
        '"left\\u0000right \ud800"',
        "9" * 5_000,
        "1e999",
        "null",
        '"' + "[" * 500 + '"',
        "[" * 200 + "]" * 200,
    ):
        written = chats.write(KEY, "a", text)
        assert chats.read(KEY, "a") == text
        assert written.size == len(text.encode("utf-8", "surrogatepass"))


def test_what_is_not_json_text_is_refused_and_the_old_record_stays(chats):
    chats.write(KEY, "a", "1")
    for record in (
        *("", " ", "{", '{"a": 1,}', "{'a': 1}", "NaN", "[-Infinity]", "1 2", '"a\x00b"', "01"),
        *("[" * 201 + "]" * 201, "[" * 1_000_000, {"a": 1}, None, 7, b'"caf\xe9"', "{}".encode("utf-16")),
    ):
        with refused("bad_record"):
            chats.write(KEY, "a", record)
    assert chats.read(KEY, "a") == "1"


def test_a_refusal_says_where_the_json_breaks_without_quoting_it(chats):
    with refused("bad_record") as caught:
        chats.write(KEY, "a", '{\n"private": words}')
    assert "line 2, column 12" in str(caught.value)
    assert "words" not in str(caught.value)


def test_keys_and_ids_are_held_to_their_grammar(chats):
    for key in ("a:b", "doc:" + "x" * 200, "doc:A-z_0.9~", "doc:..."):
        for id in ("a", "x" * 120, "...", ".a", "A-z_0.9~"):
            chats.write(key, id, "1")
    bad_keys = ("", "doc", "doc:", ":a", "Doc:a", "d1:a", "a:b:c", "a:b/c", "a:é", "a:b\n", "a:b\x00", None)
    for key in (*bad_keys, ".", "..", "doc:.", "doc:..", "doc:" + "x" * 201):
        for operation in (chats.list, chats.purge, lambda key: chats.delete(key, "a")):
            with refused("bad_key"):
                operation(key)
    for id in ("", ".", "..", "x" * 121, "a/b", "a:b", "a b", "a\n", "١", "\ud800", 1, None):
        for operation in (chats.read, chats.delete, lambda key, id: chats.write(key, id, "1")):
            with refused("bad_id"):
                operation(KEY, id)


def test_the_limit_counts_bytes_and_its_refusal_names_both_sizes(chats):
    fits = '"' + "é" * (1024 * 1024 - 1) + '"'
    assert chats.write(KEY, "a", fits).size == 2_097_152
    with refused("too_large") as caught:
        chats.write(KEY, "a", fits + " ")
    assert "2097153" in str(caught.value)
    assert "2097152" in str(caught.value)
    assert chats.read(KEY, "a") == fits


def test_list_is_newest_first_by_the_stores_own_time(chats):
    for id in "bcab":
        chats.write(KEY, id, '{"updated": "1999-01-01"}')
    chats.write("note:other", "z", "1")
    assert ids(chats) == ["b", "a", "c"]
    assert abs(chats.list(KEY)[0].updated - datetime.now(UTC)) < timedelta(hours=1)
    assert chats.keys() == [KEY, "note:other"]
    assert chats.list("doc:none") == []


def test_delete_says_whether_the_record_existed(chats):
    chats.write(KEY, "a", "1")
    assert [chats.delete(KEY, "a"), chats.delete(KEY, "a")] == [True, False]
    assert chats.keys() == []
    with refused("missing"):
        chats.read(KEY, "a")


def test_purge_removes_only_what_it_is_told_to(chats):
    for id in "abcd":
        chats.write(KEY, id, "1")
    chats.write(KEY + "0", "a", "1")
    assert chats.purge(KEY, only=[]) == 0
    for only in ("ab", ["a", ".."], 0):
        with refused("bad_id"):
            chats.purge(KEY, only=only)
    assert chats.purge(KEY, only=["a", "a", "none"]) == 1
    assert chats.purge(KEY, only=(id for id in "b" if chats.read(KEY, id))) == 1
    assert chats.purge(KEY) == 2
    assert chats.keys() == [KEY + "0"]


def test_a_conditional_write_needs_the_version_that_was_read(chats):
    first = chats.write(KEY, "a", "1", if_absent=True)
    chats.write(KEY, "a", "2", if_version=first.version)
    for condition in ({"if_version": first.version}, {"if_version": ""}, {"if_absent": True}):
        with refused("conflict"):
            chats.write(KEY, "a", "3", **condition)
    second = chats.get(KEY, "a")
    chats.delete(KEY, "a")
    with refused("conflict"):
        chats.write(KEY, "a", "3", if_version=second.version)
    assert chats.write(KEY, "a", second.text).version != second.version


def test_rival_conditional_writes_lose_no_update(chats):
    chats.write(KEY, "a", "[]")

    def append(number):
        while True:
            record = chats.get(KEY, "a")
            try:
                grown = json.dumps([*json.loads(record.text), number])
                return chats.write(KEY, "a", grown, if_version=record.version)
            except counterfoil.CounterfoilError as error:
                assert error.code == "conflict"

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(append, range(24)))
    assert sorted(json.loads(chats.read(KEY, "a"))) == list(range(24))


def test_there_is_no_cap_until_the_owner_sets_one_and_a_write_names_what_it_trims(chats):
    assert not any(chats.write(KEY, f"r{number}", "1").trimmed for number in range(60))
    chats.configure(cap=58)
    assert chats.write(KEY, "r0", "2").trimmed == ("r2", "r1")
    assert chats.write("doc:other", "a", "1").trimmed == ()
    assert chats.configure(cap=0).cap is None
    assert chats.write(KEY, "more", "1").trimmed == ()
    for cap in (-1, 1.5, True, "2"):
        with refused("invalid_input"):
            chats.configure(cap=cap)


def test_one_setting_disables_every_operation_for_every_process_and_removes_nothing(chats, location):
    chats.write(KEY, "a", "1")
    with counterfoil.open(location) as other:
        other.conversations.configure(enabled=False)
    for operation, *arguments in (
        (chats.write, KEY, "a", "not even JSON"),
        (chats.read, KEY, "a"),
        (chats.list, "bad key"),
        (chats.keys,),
        (chats.delete, KEY, "a"),
        (chats.purge, KEY),
        (chats.purge, KEY, []),
    ):
        with refused("disabled"):
            operation(*arguments)
    chats.configure(enabled=True)
    assert chats.read(KEY, "a") == "1"


def test_tenants_share_no_record_and_no_setting(chats, location):
    chats.write(KEY, "a", "1")
    with counterfoil.open(location, tenant="other") as other:
        theirs = other.conversations
        assert (theirs.keys(), theirs.delete(KEY, "a"), theirs.purge(KEY)) == ([], False, 0)
        theirs.write(KEY, "a", "2", if_absent=True)
        theirs.configure(enabled=False)
    assert chats.read(KEY, "a") == "1"


def test_the_async_twin_reaches_the_same_records(chats, location):
    async def main():
        async with counterfoil.aio.open(location) as store:
            await store.conversations.write(KEY, "a", "[1]")
            return await store.conversations.keys()

    assert asyncio.run(main()) == [KEY]
    assert chats.read(KEY, "a") == "[1]"
