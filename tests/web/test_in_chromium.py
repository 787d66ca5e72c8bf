"""The inspector as a person uses it, in a real browser."""

import json
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect

import counterfoil
from counterfoil import Policy
from tests.support.chat import asks, result, says, user
from tests.support.cli import cli
from tests.support.frameworks import agent_class, steps
from tests.support.inspector import serving
from tests.support.mcp import LineClient, text_of, wrapped
from tests.support.recall import numbered_log
from tests.support.unknown import cut_off
from tests.web.conftest import PATIENCE_MS
from tests.web.screenshots import SPILLS

MARKUP = (
    """"'></code></title><img src=x onerror="window.ran=1" class=injected><script>window.ran=1</script>"""
)
# An MCP server that says when `slow` has begun, and ends it at the client's next notification.
OVERTAKING = """
import json, sys
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for asked in map(json.loads, sys.stdin):
    if asked["method"] == "initialize":
        send(id=asked["id"], result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}})
    elif asked["method"] == "tools/list":
        send(id=asked["id"], result={"tools": [{"name": n, "inputSchema": {}} for n in ("slow", "quick")]})
    elif asked["method"] == "notifications/roots/list_changed":
        send(id=slow, result={"content": [{"type": "text", "text": "at last, " * 7_000}]})
    elif asked.get("params", {}).get("name") == "slow":
        slow = asked["id"]
        send(method="notifications/message", params={"level": "info", "data": "begun"})
    elif "id" in asked:
        send(id=asked["id"], result={"content": [{"type": "text", "text": "done"}]})
"""


@pytest.fixture(scope="module")
def imported(home, store, tmp_path_factory):
    transcript = tmp_path_factory.mktemp("transcript") / "fix-login.json"
    messages = [
        user("Why does login fail?"),
        asks(("a", "read_log", {"path": "auth.log"})),
        result("a", numbered_log(20_000, line_13007="the token has expired")),
        asks(("b", "clock", {})),
        result("b", "It is 2038."),
        says("The clock is wrong."),
    ]
    transcript.write_text(json.dumps(messages))
    cli("import", transcript, store=home)
    return "fix-login"


def test_an_imported_transcript_opens_from_the_list_of_sessions(page, inspector, imported):
    page.goto(inspector.origin)
    page.get_by_label("Search everything").fill("FIX-LOG")
    page.keyboard.press("Enter")
    expect(page.locator("a.session")).to_have_count(1)
    page.locator("a.session").click()

    expect(page.locator(".timeline > [id]")).to_contain_text(["login fail", "read_log", "clock", "is wrong"])
    expect(page.get_by_text("It is 2038.")).to_be_hidden()
    page.locator("summary", has_text="clock").click()
    expect(page.get_by_text("It is 2038.")).to_be_visible()
    page.get_by_role("link", name="Messages").click()
    expect(page.locator(".timeline > [id]")).to_have_count(2)


def test_the_views_of_an_imported_transcript_are_as_it_holds_them_and_stepped_through(
    page, inspector, imported
):
    page.goto(inspector.url("/view", session=imported, step=1))
    expect(page.locator(".history > li")).to_have_count(1)
    expect(page.locator(".reply")).to_contain_text('read_log path="auth.log"')

    page.get_by_role("link", name="Next step").click()
    expect(page.locator(".history > li").last).to_contain_text("step 1 went well")
    expect(page.locator(".history")).not_to_contain_text("Stored as")  # which its model never got
    expect(page.locator(".history")).not_to_contain_text("2038")

    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("heading", name="Step 3 of 3")).to_be_visible()
    expect(page.locator(".history")).to_contain_text("2038")

    page.get_by_label("Step", exact=True).press("Home")
    expect(page.get_by_role("heading", name="Step 1 of 3")).to_be_visible()

    page.get_by_role("link", name="What the model saw").click()
    expect(page.get_by_role("heading", name="As the log ends")).to_be_visible()
    expect(page.locator(".history")).not_to_contain_text("Stored as")


def test_a_pruned_result_is_shown_beside_its_stub_and_the_chart_leads_to_it(page, inspector, store):
    session = store.session("pruned", policy=Policy(max_tokens=3_000))
    session.add(user("Read them all."))
    for n in range(8):
        session.view()
        session.add(asks(("a", "read", {"n": n})), result("a", f"file {n}\n" + "words " * 600))
    position = session.position

    page.goto(inspector.url("/timeline", session="pruned", show="pruning"))
    expect(page.locator(".timeline .pill").first).to_have_text("pruned")
    page.get_by_role("link", name="Cost").click()
    page.locator(".chart").first.locator("a").last.click()
    expect(page.get_by_role("heading", name="Step 8 of 8")).to_be_visible()
    expect(page.locator(".replaced .reason").first).to_contain_text("Pruned")
    expect(page.locator(".replaced").first.locator("section")).to_contain_text(["file 0", "cf_"])

    page.goto(inspector.url("/timeline", session="pruned"))
    page.locator("summary", has_text="n=0").click()
    page.get_by_role("link", name="When it left the context").first.click()
    expect(page.locator(".focus .meant")).to_be_in_viewport()
    page.locator(".meant a").click()
    expect(page.locator(".focus")).to_contain_text("file 0")
    assert session.position == position


def test_each_step_shows_the_instructions_and_tools_that_its_model_was_given(page, inspector, store):
    def clock() -> str:
        return "noon"

    session, instructions = store.session("instructed"), ["Be brief.", "Be kind.", "Be brief."]
    agent = agent_class("pydantic-ai")(script=steps("Done."), tools=[clock], session=session)
    with ThreadPoolExecutor(1) as pool:  # this thread's event loop is the browser's
        for turn, agent.instructions in enumerate(instructions):
            pool.submit(agent.run, f"Question {turn}").result()
    for step, given in enumerate(instructions, 1):
        page.goto(inspector.url("/view", session="instructed", step=step))
        page.get_by_text("Instructions and tools").click()
        expect(page.locator("details .code").first).to_have_text(given)
        expect(page.locator(".tools summary").first).to_contain_text("clock")


def test_more_characters_under_one_of_two_parallel_results_gives_that_result(page, inspector, store):
    session = store.session("parallel", format="anthropic")
    uses = [{"type": "tool_use", "id": id, "name": "read", "input": {"id": id}} for id in "ab"]
    session.add(user("Read both."), {"role": "assistant", "content": uses})
    session.run_pending({"read": lambda id: f"{id} line\n" * 100 + f"the end of {id}"})
    page.goto(inspector.url("/view", session="parallel"))
    page.get_by_role("link", name="more characters").last.click()
    expect(page.locator(":target")).to_contain_text("the end of b")


def test_the_timeline_is_filtered_by_a_command_as_it_was_typed(page, inspector, session):
    for command in ('git commit -m "Mend it"', "git status", ["git", "commit", "-m", '"Again"']):
        session.call("sh", lambda command: "ok", {"command": command})
    page.goto(inspector.url("/timeline", session=session.name))
    page.get_by_label("Filter by tool or text").fill('git commit -m "')
    page.keyboard.press("Enter")
    expect(page.locator(".timeline summary")).to_contain_text(["Mend it", "Again"])
    expect(page.locator(".timeline summary")).to_have_count(2)


def test_a_call_through_wrap_is_one_row_with_its_true_size_when_25_overtake_it(
    page, inspector, home, tmp_path
):
    command = wrapped(home, [sys.executable, "-Ic", OVERTAKING], "--session", "wrapped")
    with closing(LineClient(command, tmp_path / "log")) as client:
        client.result(client.request("initialize", protocolVersion="2025-06-18", capabilities={}))
        client.result(client.request("tools/list"))
        client.ask("slow")
        assert client.receive("notifications/message")
        for n in range(25):
            client.call("quick", {"n": n})
        client.notify("notifications/roots/list_changed")
        assert "Stored as" in text_of(client.receive()["result"])
    page.goto(inspector.url("/timeline", session="wrapped"))
    slow = page.locator(".timeline > li", has_text="slow")
    expect(slow.locator(".size")).to_have_attribute("title", "63,000 characters")
    expect(slow.locator(".pill")).to_have_text("completed")
    expect(slow.locator(".code")).to_contain_text("at last")
    expect(page.locator(".timeline > [id]", has_text="quick")).to_have_count(25)


@pytest.mark.parametrize(
    "text", ["".join(f"{n} {'y' * 1_500}\n" for n in range(30)), "é" * 40_000 + "end"], ids=len
)
def test_from_an_artifacts_last_page_previous_reaches_all_of_it(page, inspector, store, text):
    page.goto(inspector.url("/artifact", handle=store.artifacts.put(text).handle))
    page.get_by_role("link", name="Last").first.click()
    seen = ""
    while True:
        page.wait_for_load_state()
        seen = "".join(page.locator(".lines code").all_text_contents()) + seen
        if not (previous := page.get_by_role("link", name="Previous")).count():
            break
        previous.first.click()
    assert seen == text.replace("\n", "")


def test_a_conversation_shows_its_words_in_any_form_and_its_record_as_stored(page, inspector, store):
    record = """[{"role": "user", "parts": [{"text": "How much?"}]}, {"role": "bot", "text": "Little."},
                 {"role": "tool", "price": 1.10}]"""
    store.conversations.write("order:1", "chat", record)
    page.goto(inspector.url("/conversations", key="order:1", id="chat"))
    expect(page.locator(".history > li")).to_contain_text(["How much?", "Little.", "price"])
    assert page.locator("details .code").text_content() == record


def test_an_artifact_is_searched_and_a_match_leads_to_its_place(page, inspector, imported):
    page.goto(inspector.url("/artifacts", session=imported))
    page.get_by_role("link", name="read_log").click()
    expect(page.locator(".pager").first).to_contain_text("Lines 1–200 of 20,000")

    page.keyboard.press("/")
    page.keyboard.type("Token HAS")
    page.keyboard.press("Enter")
    expect(page.locator("mark")).to_have_text("token has")
    page.get_by_role("link", name="13007").click()
    expect(page.locator(".focus")).to_be_in_viewport()
    expect(page.locator(".focus")).to_contain_text("the token has expired")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == numbered_log(20_000, line_13007="the token has expired")


def test_markup_in_a_tools_name_arguments_or_output_stays_text(page, inspector, store, tmp_path):
    session, named = store.session(MARKUP), {"session": MARKUP}
    session.add(user(MARKUP), asks(("a", MARKUP, {MARKUP: MARKUP}), ("b", MARKUP, {})))
    stored = session.run_pending({MARKUP: lambda **given: MARKUP if given else f"{MARKUP}\n" * 500})[1].handle
    session.add(says(MARKUP))
    cut_off(session, MARKUP, **{MARKUP: [MARKUP]})
    file = MARKUP.replace("/", "")
    session.workspace({"/repo": tmp_path}).write(file, MARKUP)
    (tmp_path / file).write_text(f"{MARKUP}!")
    store.conversations.write("doc:1", "chat", json.dumps([{"role": MARKUP, "content": MARKUP}]))
    as_json = store.artifacts.put(json.dumps({MARKUP: MARKUP}), label=MARKUP, kind=MARKUP).handle

    for address in [
        *(inspector.url(path, **named) for path in ("/timeline", "/view", "/edits", "/drift", "/unknown")),
        inspector.url("/", q=MARKUP),
        inspector.url("/event", **named, at=4),
        inspector.url("/artifacts"),
        inspector.url("/artifact", handle=stored, q="<img"),
        inspector.url("/artifact", handle=as_json),
        inspector.url("/conversations", key="doc:1", id="chat"),
        inspector.url("/timeline", session=f"not {MARKUP}"),
    ]:
        page.goto(address)
        assert "<script>window.ran=1</script>" in page.locator("main").text_content(), address
        assert page.evaluate("[window.ran, document.querySelector('.injected, body script')]") == [None, None]


def _png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, pixels = struct.pack(">2I5B", 3, 1, 8, 0, 0, 0, 0), zlib.compress(b"\0\0\0\0")
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def test_an_image_is_shown_as_an_image_and_json_as_json(page, inspector, store):
    page.goto(inspector.url("/artifact", handle=store.artifacts.put(_png()).handle))
    assert page.get_by_alt_text("The stored image").evaluate("image => image.naturalWidth") == 3

    page.goto(inspector.url("/artifact", handle=store.artifacts.put('{"users":[{"name":"Ann"}]}').handle))
    expect(page.locator(".json-key")).to_have_text(['"users"', '"name"'])
    page.get_by_label("Search the artifact").fill("users[0].name")
    page.get_by_label("How to search").select_option("JMESPath")
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".lines code")).to_have_text("Ann")


def test_the_timeline_follows_a_running_agent_and_keeps_what_is_open(page, inspector, session):
    session.call("first", lambda: "its result")
    page.goto(inspector.url("/timeline", session=session.name))
    page.keyboard.press("j")
    page.keyboard.press("Enter")

    with session.begin("slow") as attempt:
        expect(page.locator(".timeline .pill")).to_have_text(["completed", "running"])
        attempt.fail("it broke")
    expect(page.locator(".timeline .pill")).to_have_text(["completed", "failed"])
    expect(page.get_by_text("its result")).to_be_visible()
    expect(page.locator("main summary").first).to_be_focused()


def test_a_run_is_followed_from_its_start_and_says_when_a_selection_pauses_that(page, inspector, session):
    page.goto(inspector.url("/timeline", session=session.name))
    status = page.locator("#following")
    session.add(*(user(f"note {n}") for n in range(70)))
    expect(page.get_by_text("note 69")).to_be_in_viewport()
    expect(status).to_contain_text("Following the run")

    page.get_by_text("note 69").select_text()
    session.add(*(user(f"note {n}") for n in range(70, 90)))
    expect(status).to_contain_text("Paused while text is selected. There is more.")
    assert page.evaluate("getSelection().toString().trim()") == "note 69"

    page.evaluate("getSelection().removeAllRanges()")
    expect(page.get_by_text("note 89")).to_be_in_viewport()
    expect(status).to_contain_text("Following the run")


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_open_tabs_clear_when_their_text_is_scrubbed_or_their_session_deleted(browser, location):
    secret = "sk-live-0123456789"
    with (
        counterfoil.open(location) as store,
        serving(location) as inspector,
        browser.new_context() as context,
    ):
        session = store.session("leaky")
        session.add(user(f"Use {secret} now."))
        stored = session.call("read", lambda: f"{secret}\n" + "more\n" * 9_000).handle
        addresses = [inspector.url(path, session="leaky") for path in ("/timeline", "/view")]
        context.set_default_timeout(PATIENCE_MS)
        context.request.get(inspector.link)
        tabs = [context.new_page() for _ in range(3)]
        for tab, address in zip(tabs, [*addresses, inspector.url("/artifact", handle=stored)], strict=True):
            tab.goto(address)
            tab.get_by_text(secret).first.select_text()

        store.scrub(secret)
        for tab in tabs:
            expect(tab.locator("main")).to_contain_text("[counterfoil:scrubbed]")
            expect(tab.locator("main")).not_to_contain_text(secret)
        store.delete("leaky")
        for tab in tabs:
            expect(tab.locator(".refusal")).to_be_visible()


def test_nothing_spills_out_of_a_narrow_window(page, inspector, store):
    word = "w" * 200
    session = store.session(word)
    session.add(user(word), asks(("a", word, {word: word})), result("a", word * 200), says(word))
    cut_off(session, word, **{word: word})
    page.set_viewport_size({"width": 340, "height": 700})
    for path in ("/", "/unknown", "/view", "/cost", "/artifacts", "/timeline"):
        page.goto(inspector.url(path, session=word))
        assert page.evaluate(SPILLS) == [], path
    page.locator(".prose").first.evaluate("text => text.style.whiteSpace = 'nowrap'")
    assert page.evaluate(SPILLS), "the check itself must be able to fail"


def test_the_theme_follows_the_system_until_it_is_switched(page, inspector):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    page.emulate_media(color_scheme="dark")
    page.goto(inspector.origin)
    assert is_dark()
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    assert not is_dark()
