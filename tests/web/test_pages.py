"""What the pages hold, read over plain HTTP."""

import html
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import urljoin

import apsw
import pytest

import counterfoil
from counterfoil import Policy
from counterfoil.web.inspector.routes import ROUTES
from tests.support.chat import asks, result, says, user
from tests.support.dialects import reply
from tests.support.files import fill
from tests.support.inspector import serving
from tests.support.recall import numbered_log
from tests.support.unknown import cut_off
from tests.support.watching import run, watching

ODD = "\x00 \ud83d \x1b[31m \u202e"


def links(page):
    found = re.findall(r'<a [^>]*?href="([^"#]+)', page)
    assert not [link for link in found if link.startswith("/")], "which would leave a mount's prefix"
    return [urljoin("/", html.unescape(link)) for link in found]


def follow(client, address, rel):
    """Each page, from this one along its links to the next or the previous."""
    while address:
        yield (page := client.get(address).raise_for_status().text)
        address = (found := re.search(rf'href="([^"]+)" rel="{rel}"', page)) and html.unescape(found[1])


def lines(page):
    return [
        html.unescape(re.sub("<.*?>", "", line)) for line in re.findall(r"</span><code>(.*?)</code>", page)
    ]


def busy_session(store, directory):
    policy = Policy(max_tokens=2_500, summarize=lambda messages: f"A summary. {ODD}")
    session = store.session("../a b/?&#é", policy=policy)
    session.add(user(ODD))
    for n in range(12):
        session.view()
        asking = {**asks(("a", "read", {"n": n, ODD: float("nan")})), "content": "thoughts " * 150}
        session.add(asking, result("a", numbered_log(3_000 if n == 11 else 100)))
    session.add(says("Done."))
    session.call("send", lambda: {ODD: b"\xff"}, key="once")
    session.call("send", pytest.fail, key="once")
    cut_off(session, "pay", amount=10**30)
    workspace = session.workspace({"/repo": directory}, checks={"tests": "false"})
    workspace.write("a.txt", "one\n", verify="tests")
    workspace.write("b.bin", b"\x00\x01")
    (directory / "a.txt").write_text("two\n")
    store.conversations.write("doc:1", "chat", json.dumps({"messages": [user(ODD)]}))
    return session


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_every_link_leads_to_a_page_and_looking_changes_no_session(location, tmp_path):
    (directory := tmp_path / "repo").mkdir()
    with counterfoil.open(location) as store, serving(location) as inspector, inspector.logged_in() as owner:
        session = busy_session(store, directory)
        position, seen, waiting, everything = session.position, {}, ["/"], ""
        while waiting:
            address = waiting.pop()
            kind = re.sub("=[^&]*", "", address)  # a few of each are enough
            if address not in seen.setdefault(kind, set()) and len(seen[kind]) < 6:
                seen[kind].add(address)
                page = owner.get(address).raise_for_status().text
                waiting += links(page)
                everything += page
        assert session.position == position

    unlinked = {"/pulse", "/image", "/settle", "/approve", "/undo", "/logout"}
    assert {path for _, path in ROUTES} - {kind.partition("?")[0] for kind in seen} == unlinked
    for words in (
        "Replaced by a summary",
        "replayed",
        "It is binary, and goes from 0 bytes to 2.",
        "1 file changed",
        "exit status 1",
    ):
        assert words in everything


@pytest.mark.parametrize("narrowed", ["", "&show=problems", "&q=ODD"])
def test_paging_a_timeline_either_way_gives_each_row_once(owner, store, session, narrowed):
    for n in range(150):
        with session.begin("odd" if n % 2 else "even", {"n": n}, effect="read") as attempt:
            (attempt.fail if n % 2 else attempt.complete)("over")
    address = f"/timeline?session={session.name.replace('&', '%26')}{narrowed}"
    forwards = follow(owner, address, "next")
    backwards = list(follow(owner, f"{address}&until=end", "prev"))[::-1]

    for pages in (forwards, backwards):
        numbers = re.findall(r'"gist">n=(\d+)<', "".join(pages))
        assert list(map(int, numbers)) == [n for n in range(150) if n % 2 or not narrowed]


@pytest.mark.parametrize(
    "text",
    [
        numbered_log(450),
        "é😀" * 25_000,
        "short\n" + "x" * 45_000 + "\nend",
        ("y" * 3_000 + "\n") * 15,
        "\n" * 300,
    ],
    ids=["lines", "one line", "a long line between", "wide lines", "blank"],
)
def test_an_artifacts_pages_join_up_to_its_text(owner, store, text):
    pages = list(follow(owner, f"/artifact?handle={store.artifacts.put(text).handle}", "next"))
    assert len(pages) > 1
    assert "".join(line for page in pages for line in lines(page)) == text.replace("\n", "")


def test_indented_json_keeps_its_numbers_and_repeated_keys_as_they_are(owner, store):
    handle = store.artifacts.put(r'{"a":[19.90,1e400,{ }],"a":"\u00e9, \"[b]\": c"}').handle
    shown = ["{", '  "a": [', "    19.90,", "    1e400,", "    {}", "  ],", r'  "a": "é, \"[b]\": c"', "}"]
    assert lines(owner.get("/artifact", params={"handle": handle}).text) == shown


def test_json_that_would_be_enormous_indented_is_shown_as_stored(owner, store):
    text = "[" * 300 + "0," * 40_000 + "0" + "]" * 300
    (line,) = lines(owner.get("/artifact", params={"handle": store.artifacts.put(text).handle}).text)
    assert text.startswith(line)


def test_paging_a_search_finds_every_match(owner, store):
    address = f"/artifact?handle={store.artifacts.put(numbered_log(1_200)).handle}&mode=regex&q=0+went"
    found = re.findall(r'title="Show it in place">(\d+)<', "".join(follow(owner, address, "next")))
    assert list(map(int, found)) == list(range(10, 1_201, 10))


def test_artifacts_are_listed_for_their_session_without_the_deleted(owner, store, session):
    handles = [session.call("read", lambda n: f"{n} " * 20_000, {"n": n}).handle for n in range(35)]
    store.artifacts.delete(handles.pop())
    store.artifacts.put("in no session")
    pages = "".join(follow(owner, f"/artifacts?session={session.name}", "next"))
    assert sorted(re.findall(r"<code>(cf_\w+)</code>", pages)) == sorted(handles)


def test_a_search_of_the_artifacts_finds_each_by_its_name_or_contents_and_shows_the_line(owner, session):
    handles = [
        session.call(tool, lambda text=text: numbered_log(1_400, line_900=text)).handle
        for tool, text in [("haystack", "hay"), ("needle_case", "hay"), *[("fetch", "a NEEDLE")] * 31]
    ]
    pages = list(follow(owner, f"/artifacts?session={session.name}&q=needle", "next"))
    found = [handle for page in pages for handle in re.findall(r"artifact\?handle=(\w+)", page)]
    assert sorted(found) == sorted(handles[1:])
    assert "a <mark>NEEDLE</mark>" in pages[0]
    assert "step 1 went well" in owner.get("/artifacts", params={"session": session.name}).text


def test_drift_names_the_mounts_that_it_could_not_check_and_claims_nothing_of_them(
    owner, store, session, tmp_path
):
    (repo := tmp_path / "repo").mkdir()
    assert "No files to check" in owner.get("/drift", params={"session": session.name}).text
    session.workspace({"/repo": repo}).write("a.txt", "one")
    page = owner.get("/drift", params={"session": session.name}).text
    assert "No drift in 1 file" in page
    assert "Not checked" not in page

    session.snapshot(tmp_path / "snapshot")
    with pytest.warns(match="unchecked"):
        store.restore(tmp_path / "snapshot", name="moved here")
    page = html.unescape(owner.get("/drift", params={"session": "moved here"}).text)
    assert "counterfoil drift 'moved here' --mount /repo=LOCATION" in page
    assert "No drift" not in page


def test_the_saving_and_its_price_are_those_of_the_sessions_steps(owner, session):
    for n in range(40):
        session.view()
        session.add(asks(("a", "run", {"n": n})), result("a", f"{n} words\n" * 900))
    last = session.steps()[-1]
    page = owner.get("/cost", params={"session": session.name, "price": 30}).text

    assert last.total_cost < last.total_unpruned_cost
    assert f"Estimated saving</dt><dd>{1 - last.total_cost / last.total_unpruned_cost:.0%}<" in page
    assert f"<dd>${last.total_cost * 30 / 1e6:.2f}<" in page


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/timeline?session=nobody", 404, "There is no session"),
        ("/timeline", 400, "printable characters"),
        ("/timeline?session=S&after=-1", 400, "whole number"),
        ("/timeline?session=S&show=gold", 400, "one of all"),
        ("/timeline?session=S&after=999999999999", 200, "Nothing in this stretch"),
        ("/event?session=S&at=99", 404, "no event 99"),
        ("/view?session=S&step=99&from=99", 200, "No messages"),
        ("/cost?session=S&price=nan", 400, "A price is a number"),
        ("/artifact?handle=../x", 400, "is not a handle"),
        ("/artifact?handle=H&line=99", 200, "no line 99"),
        ("/artifact?handle=H&mode=regex&q=(", 200, "not valid"),
        ("/artifact?handle=H&mode=query&q=a", 200, "neither JSON"),
        ("/conversations?key=%00", 400, "bad_key"),
        ("/change?session=S&at=1", 404, "changed no file"),
        ("/undo?session=nobody", 404, "There is no session"),
        ("/timeline?session=S&at=99&mark=(&child=x", 200, "Nothing has happened"),
        ("/artifact?handle=H&before=99999", 200, "is past"),
        ("/?q=cf_aaaaaaaaaaaaa", 404, "no artifact"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_what_is_wrong(owner, store, address, status, words):
    address = address.replace("=S", f"={store.session('empty').name}")
    reply = owner.get(address.replace("=H", f"={store.artifacts.put('a').handle}"), follow_redirects=True)
    assert (reply.status_code, words in reply.text) == (status, True)


@pytest.mark.parametrize(("receipt", "words"), [("", "Nothing to undo"), ("edit-none", "no receipt")])
def test_the_preview_of_an_undo_says_why_there_is_none(owner, session, receipt, words):
    form = {"session": session.name, "receipt": receipt}
    form["csrf"] = re.search(r'name="csrf" value="(.+?)"', owner.get("/undo", params=form).text)[1]
    assert words in owner.post("/undo", data=form, follow_redirects=True).text


def test_each_decision_to_prune_is_one_whole_row(owner, store):
    session = store.session("pruned-twice", policy=Policy(prune_over_tokens=10, keep_turns=1))
    for steps in (71, 3):
        for n in range(steps):
            session.add(asks(("a", "read", {"n": session.position})), result("a", f"{n} " * 300))
        session.view()
    page = owner.get("/timeline?session=pruned-twice&show=pruning").text
    assert re.findall(r"(\d+) results left", page) == ["70", "3"]


def test_a_filtered_timeline_shows_each_match_however_deep_it_lies(owner, session):
    deep = "hay " * 2_000 + "<Needle>"
    session.add(user(deep), asks(("a", "read", {})), result("a", deep))
    page = owner.get("/timeline", params={"session": session.name, "q": "<needle"}).text
    assert page.count("<mark>&lt;Needle</mark>") == 2


def test_every_item_of_a_reply_leads_to_the_request_that_it_answered(owner, store):
    session = store.session("several-items", format="openai-responses")
    thought = {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hm."}]}
    session.add(user("Go."), thought, *reply(session.format, text="Done."))
    found = [link for link in links(owner.get("/timeline?session=several-items").text) if "reply=" in link]
    assert ["Step 1 of 1" in owner.get(link).text for link in found] == [True, True]


def test_the_hosts_words_are_told_from_the_users(owner, store):
    from_host = user("<command-name>/context</command-name>\n<command-args>\x1b[?2026h</command-args>")
    store.session("3f2a").add(
        from_host, user("/mode"), user("<uploaded_files>a</uploaded_files> Fix the kiln.")
    )
    store.session("3f2a").add(user("<my_words>And glaze.</my_words>"))
    page = owner.get("/timeline?session=3f2a").text
    assert page.count("from the host") == 1 and "2026h" not in page


def test_the_chart_has_the_providers_own_count_where_one_was_reported(owner, store):
    session = store.session("reported", format="anthropic")
    session.add(user("Go."), says("Done."))
    assert 'polyline class="reported"' not in owner.get("/cost?session=reported").text
    session.add(user("More."), says("Done.") | {"usage": {"input_tokens": 47_123}})
    page = owner.get("/cost?session=reported").text
    assert 'polyline class="reported"' in page and "<td>47,123</td>" in page
    assert page.count("data-lone") == 1, "one point makes no line, so it is drawn as a dot"


def test_a_damaged_session_is_reported_and_does_not_hide_the_others(owner, store, home):
    store.session("broken").add(user("lost"))
    database = apsw.Connection(f"{home}/counterfoil.db")
    database.set_busy_timeout(60_000)
    broken = "SELECT id FROM sessions WHERE name = 'broken'"
    database.execute(f"UPDATE events SET payload = x'00' WHERE position = 2 AND session = ({broken})")
    database.close()

    assert "fails its checksum" in owner.get("/?q=broken").raise_for_status().text
    assert "counterfoil check" in owner.get("/timeline?session=broken").text


def test_an_undo_of_edits_is_refused_once_it_would_do_more_than_its_dry_run_showed(session, tmp_path):
    workspace = session.workspace({"/repo": tmp_path})
    workspace.write("a.txt", "one\n")
    shown = session.undo(dry_run=True).data["plan"]
    workspace.write("b.txt", "two\n")
    with pytest.raises(counterfoil.CounterfoilError) as refused:
        session.undo(plan=shown)
    assert (refused.value.code, len(list(tmp_path.iterdir()))) == ("plan_changed", 2)

    session.undo(plan=session.undo(dry_run=True).data["plan"])
    assert list(tmp_path.iterdir()) == []


def test_the_wheel_holds_every_template_and_static_file(tmp_path):
    root = Path(__file__).parents[2]
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, root], check=True)
    wanted = {
        str(file.relative_to(root / "src")) for file in root.glob("src/counterfoil/web/inspector/[st]*/*")
    }
    assert len(wanted) > 10
    assert wanted <= set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())


def test_no_other_command_pays_for_the_web_libraries():
    code = "import sys, counterfoil.cli.show, counterfoil.cli.ui\n"
    code += "print({'jinja2', 'starlette'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"


def test_an_artifact_in_utf16_is_listed_counted_and_saved_as_its_text(location):
    text = "étape à Zürich\r\n" * 100
    with counterfoil.open(location) as store:
        handle = store.artifacts.put(text.encode("utf-16")).handle
    with serving(location) as inspector, inspector.logged_in() as site:
        assert ">étape à Zürich<" in site.get("/artifacts").text
        assert f"of {len(text):,}" in site.get(f"/artifact?handle={handle}&q=étape").text
        assert ".txt" in site.get(f"/download?handle={handle}").headers["content-disposition"]


def test_a_commands_receipt_shows_its_diffs_and_of_an_ignored_file_only_the_name(store, owner, tmp_path):
    root = fill(tmp_path, {".gitignore": ".env", ".env": "made-up-key", "a": "earlier-line\n"})
    run(watching(store, root, "watched"), "echo > .env; rm a; mkdir z; cd z; seq 100 | xargs touch")
    page = owner.get("/edits", params={"session": "watched"}).text
    assert "earlier-line" in page and "xargs touch" in page and "90 more files" in page
    assert f"{root}/.env" in page and "made-up-key" not in page
