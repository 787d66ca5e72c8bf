"""What a search finds, and what it must not."""

import asyncio
import json
import os
import random
import re
import string
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

import counterfoil
from counterfoil.search import index
from tests.support import chat, logs
from tests.support.cli import cli
from tests.support.crashes import in_child
from tests.support.privacy import refused, traces
from tests.support.upkeep import rows_in

REAL = Path(__file__).parents[2].parent / "shared/data/transcripts"
TEXTS = {
    "flaky": "The checkout tests are failing whenever the payment service is slow.",
    "names": "Call getUserName in src/shop/cart_total.py, then push it to GitHub.",
    "chinese": "今天数据库连接失败了，请检查配置。",
    "japanese": "サーバーの設定ファイルを更新しました",
    "accents": "Le cafe\u0301 est fermé, ПРИВЕТ",
    "hamlet": "To be or not to be",
}
QUERIES = {
    "flaky": ["slow checkout payment", "test failed", '"payment service"', "CHECKOUT?"],
    "names": [
        *("getUserName", "getusername", "user name", "get_user_name", "github"),
        *("shop/cart_total.py", "cartTotal", '"push it to github"'),
    ],
    "chinese": ["数据库", "失败 连接", "配置", "数据库失败"],
    "japanese": ["設定", "ファイル サーバー", "ｻｰﾊﾞｰ"],
    "accents": ["café ferme", "привет"],
    "hamlet": ['"not to be"'],
}
TABLES = ("search_cursors", "search_texts", "search_files", "search_words")


def say(store, name, *texts, **labels):
    session = store.session(name, labels=labels)
    session.add(*map(chat.user, texts))
    return session


def run(session, tool, output, id="a", **arguments):
    session.add(chat.asks((id, tool, arguments)))
    return session.run_pending({tool: lambda **_: output})[0]


def found(store, *text, **filters):
    return [hit.session for hit in store.search(*text, **filters)]


def test_words_are_found_in_any_order_form_and_script(store):
    for name, text in TEXTS.items():
        say(store, name, text)
    answers = {query: found(store, query) for queries in QUERIES.values() for query in queries}
    assert answers == {query: [name] for name, queries in QUERIES.items() for query in queries}
    assert found(store, '"service payment"') == found(store, "库据") == []
    assert [(hit.session, hit.partial) for hit in store.search("checkout zebra")] == [("flaky", True)]


def test_the_words_are_marked_in_the_snippet(store):
    say(store, "work", "Les cafés: getUserName is FAILING in 数据库, says prefail.")
    (hit,) = store.search("cafe user fails 数据")
    assert [hit.snippet[start:end] for start, end in hit.marks] == ["cafés", "User", "FAILING", "数据"]


def test_any_text_is_a_valid_query(store):
    say(store, "odd", "plain \0 words \ud800 1e5 " + "z" * 5_000, "あ" * 40_000)
    chance = random.Random(0)
    pieces = [
        *string.punctuation,
        *"\0\ud800 \n\u0301あ②ß™",
        "AND",
        "NEAR(",
        "NOT",
        "<->",
        "plain",
        "z" * 3_000,
    ]
    for query in ["", "a " * 5_000, *pieces, *("".join(chance.choices(pieces, k=6)) for _ in range(100))]:
        assert set(found(store, query)) <= {"odd"}
    assert found(store, "(plain* ^words:") == ["odd"]
    for bad in ({"text": 7}, {"tool": 7}, {"file": 7}, {"project": "a\0"}):
        with refused("invalid_input"):
            store.search(**bad)


def test_the_best_comes_first_and_no_session_crowds_out_the_others(store):
    say(
        store, "busy", *(f"refused {number}: no connection could be made to it today" for number in range(30))
    )
    say(store, "exact", "It says connection refused, " + "and much else " * 20)
    say(store, "scattered", "A connection " + "and much else " * 50 + "was refused")
    assert found(store, "connection refused", limit=4) == ["exact", "busy", "scattered", "busy"]
    assert len(store.search("refused", limit=None)) == 32


@pytest.mark.skipif(not REAL.exists(), reason="the real transcripts are not beside this checkout")
def test_three_words_of_a_real_message_in_another_order_find_its_session_95_times_in_100(store):
    chance, messages = random.Random(0), []
    for file in sorted(REAL.glob("*.json")):
        said = [each for each in json.loads(file.read_text()) if each["role"] in ("user", "assistant")]
        texts = [each["content"] for each in said if isinstance(each.get("content"), str)]
        say(store, file.stem, *texts)
        messages += [(file.stem, list(dict.fromkeys(re.findall(r"\w+", text)))) for text in texts]
    asked = chance.sample([(name, words) for name, words in messages if len(words) >= 3], 200)
    queries = [
        (name, sorted(chance.sample(words, 3), key=words.index, reverse=True)) for name, words in asked
    ]
    count = sum(name in found(store, " ".join(words), limit=5) for name, words in queries)
    print(f"{count} of {len(queries)}")
    assert count >= 190


def test_a_hit_deep_in_a_stored_result_has_its_snippet_and_the_way_to_open_it(store, location):
    session = say(store, "work", "Run the build.")
    lines = [f"step {number} passed" for number in range(9_000)]
    lines[7_000] = "error: the \x1b[31m linker ran out of memory"
    result = run(session, "shell", "\n".join(lines), command="make everything")
    hit = next(hit for hit in store.search("memory linkers") if hit.handle)
    assert (hit.kind, hit.tool, hit.handle) == ("result", "shell", result.handle)
    assert "linker ran out of memory" in hit.snippet
    assert "linker" in session.recall(hit.handle, offset=hit.offset, search="linker")
    assert f"counterfoil cat {result.handle} --offset" in (out := cli("search", "linker", store=location).out)
    assert "\x1b" not in out
    (call,) = cli("search", "everything", "--tool", "shell", "--json", store=location).json["hits"]
    assert (call["session"], call["kind"], call["snippet"]) == ("work", "call", "shell make everything")
    assert "make everything" in cli("show", "work", "--at", call["position"], store=location).out
    assert "[out_of_range]" in cli("show", "work", "--at", 999, store=location, status=1).err


def test_filters_narrow_a_search(store, tmp_path):
    here = say(store, "here", "apple", project=str(tmp_path.resolve()), host="codex")
    here.child("helper").add(chat.user("apple pie"))
    run(say(store, "there", "pear", project="/elsewhere"), "pick", "an apple")
    assert sorted(found(store, "apple")) == ["here", "here/helper", "there"]
    for filters in ({"project": tmp_path}, {"session": "here"}, {"labels": {"host": "codex"}}):
        assert sorted(found(store, "apple", **filters)) == ["here", "here/helper"]
    assert found(store, "apple", tool="pick") == ["there"]
    assert found(store, "apple", since=datetime(2200, 1, 1, tzinfo=UTC)) == []
    assert found(store, "apple", project="/nowhere") == found(store, "apple", limit=0) == []
    assert asyncio.run(counterfoil.aio.Store(store).search("apple")) == store.search("apple")


def test_a_file_leads_to_the_runs_that_read_or_changed_it(store, tmp_path):
    run(say(store, "read", "one", project="/shop"), "Read", "", file_path="/shop/src/cart.py")
    run(say(store, "shell", "two", project="/shop"), "shell", "", command="sed -n 1,9p src/cart.py")
    patch = "*** Begin Patch\n*** Update File: src/cart.py\n@@\n*** End Patch"
    run(say(store, "patch", "two", project="/other"), "apply_patch", "", input=patch)
    run(say(store, "namesake", "two"), "Read", "src/cart.py", file_path="/shop/lib/cart.py")
    (tmp_path / "files").mkdir()
    store.session("editor").workspace({"/repo": tmp_path / "files"}).write("notes.txt", "new")
    assert sorted(found(store, file="src/cart.py")) == ["patch", "read", "shell"]
    assert sorted(found(store, file="/shop/src/cart.py")) == ["read", "shell"]
    assert sorted(found(store, "two", file="./src/cart.py")) == ["patch", "shell"]
    assert found(store, file="art.py") == []
    run(say(store, "windows", "one", project="C:\\shop"), "Read", "", file_path="C:\\shop\\app\\till.py")
    assert found(store, file="app/till.py") == found(store, file="C:\\shop\\app\\till.py") == ["windows"]
    assert ("editor", "change") in [(hit.session, hit.kind) for hit in store.search(file="notes.txt")]


def test_a_call_writes_no_index_and_a_sync_or_a_search_catches_up(store, tmp_path):
    session = say(store, "work", "first words")
    run(session, "shell", "some output", path="a.txt")
    assert "position 2: a prompt, handle @2 ---\nfirst words" in session.recall(search="word first")
    assert not any(rows_in(store, *TABLES).values())
    store.sync_logs(logs.saved(tmp_path / "log.jsonl", *logs.claude_log()))
    assert rows_in(store, "search_cursors") == {"search_cursors": 2}
    session.add(chat.user("later words"))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: len(store.search("words", session="work")), range(4))) == [2] * 4
    before = rows_in(store, *TABLES)
    assert store.check(reindex=True).problems == []
    assert not any(rows_in(store, *TABLES).values())
    assert len(store.search("words", session="work")) == 2
    store.search("all")
    assert rows_in(store, *TABLES) == before


def test_recall_ranks_only_its_own_session_and_only_without_an_exact_match(store):
    say(store, "other", "deploying the red service")
    session = say(store, "own", "deploying the blue service")
    store.search("service")
    assert "blue" in (page := session.recall(search="services deployed"))
    assert "red" not in page
    assert "same words" not in session.recall(search="blue service")
    for options in ({"search": "red service"}, {"search": "service blue", "regex": True}):
        assert session.recall(**options) == "[Search of this session: no match.]\n"


def test_a_store_that_cannot_be_written_still_answers():
    def reader():
        if os.geteuid() == 0:  # who may write anywhere
            os.setuid(65534)
        with counterfoil.open(home) as store:
            assert sorted(hit.snippet for hit in store.search("apple")) == ["indexed apple", "recent apple"]
            assert found(store, file="a.txt") == ["work"]
            assert rows_in(store, "search_texts") == {"search_texts": 1}
            assert store.usage().total.input_tokens == store.costs("work")["work"].input_tokens == 7

    with tempfile.TemporaryDirectory() as home:  # which a user other than root can reach
        with counterfoil.open(home) as store:
            session = say(store, "work", "indexed apple")
            store.search("apple")
            session.add(chat.user("recent apple"))
            run(session, "Read", "", path="a.txt")
            store.usage()
            session.add({"choices": [{"message": chat.says("Done.")}], "usage": {"prompt_tokens": 7}})
        for path in (*Path(home).iterdir(), Path(home)):
            path.chmod(0o555)
        assert in_child(reader) == 0


@pytest.mark.parametrize("how", ["scrub", "delete", "artifact"])
def test_what_is_removed_is_in_no_index_and_no_file(store, location, database, how):
    """The index holds it in lower case, as nothing else does."""
    secret = "QZXJKWVBHM"
    say(store, "kept", "an apple")
    filler = "nothing to see\n" * 2_000
    result = run(say(store, "work", "go"), "shell", f"{filler}key {secret}\n{filler}")
    assert found(store, secret) == ["work"]
    assert database != "sqlite" or traces(location, secret.lower())
    if how == "scrub":
        store.scrub(secret)
    elif how == "delete":
        store.delete("work")
    else:
        store.artifacts.delete(result.handle)
        assert found(store, secret) == []
        store.gc()
    if database == "sqlite":
        assert traces(location, secret, secret.lower()) == []
    else:
        with store._ledger.db.read() as tx:
            assert not tx.all("SELECT 1 FROM search_words WHERE words::text LIKE '%qzxj%'")
    assert (found(store, secret), found(store, "apple")) == ([], ["kept"])
    assert store.check().problems == []


@pytest.mark.parametrize("how", ["scrub", "delete"])
def test_an_indexer_that_read_the_text_before_its_removal_does_not_bring_it_back(store, monkeypatch, how):
    say(store, "work", "key QZXJKWVBHM")
    indexed = index.indexed

    def overtaken(text):
        store.scrub("QZXJKWVBHM") if how == "scrub" else store.delete("work")
        return indexed(text)

    monkeypatch.setattr(index, "indexed", overtaken)
    index.catch_up(store._ledger)
    assert not any(rows_in(store, *TABLES).values())


def test_a_copy_builds_its_own_index(tmp_path, postgres_url):
    with counterfoil.open(tmp_path / "store") as store:
        say(store, "work", "an apple")
        store.search("apple")
        assert store.copy(postgres_url).problems == []
    with counterfoil.open(postgres_url) as copy:
        assert found(copy, "apples") == ["work"]
