"""The inspector as a person uses it, in a real browser."""

import json
import struct
import zlib

import pytest
from playwright.sync_api import expect

from counterfoil import Policy
from tests.inspector.screenshots import SPILLS
from tests.support.chat import asks, result, says, user
from tests.support.cli import cli
from tests.support.inspector import chromium
from tests.support.recall import numbered_log
from tests.support.unknown import cut_off

PATIENCE_MS = 60_000
MARKUP = (
    """"'></code></title><img src=x onerror="window.ran=1" class=injected><script>window.ran=1</script>"""
)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def window(browser, inspector):
    context = browser.new_context()
    context.set_default_timeout(PATIENCE_MS)
    context.new_page().goto(inspector.link)
    return context.pages[0]


@pytest.fixture
def page(window, inspector):
    """No test may cause a script error, a breach of the content policy, or a request to anywhere else."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda said: "Content Security Policy" in said.text and problems.append(said.text),
        "request": lambda asked: asked.url.startswith(inspector.origin) or problems.append(asked.url),
    }
    window.set_viewport_size({"width": 1280, "height": 800})
    for event, listener in listeners.items():
        window.on(event, listener)
    yield window
    window.goto("about:blank")
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert problems == []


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
    page.get_by_label("Find a session").fill("FIX-LOG")
    page.keyboard.press("Enter")
    expect(page.locator(".item")).to_have_count(1)
    page.get_by_role("link", name="Why does login fail?").click()

    expect(page.locator(".timeline > [id]")).to_contain_text(["login fail", "read_log", "clock", "is wrong"])
    expect(page.get_by_text("It is 2038.")).to_be_hidden()
    page.locator("summary", has_text="clock").click()
    expect(page.get_by_text("It is 2038.")).to_be_visible()
    page.get_by_role("link", name="Messages").click()
    expect(page.locator(".timeline > [id]")).to_have_count(2)


def test_the_views_of_an_imported_transcript_are_stepped_through_by_button_and_key(page, inspector, imported):
    page.goto(inspector.url("/view", session=imported, step=1))
    expect(page.locator(".history > li")).to_have_count(1)
    expect(page.locator(".reply")).to_contain_text('read_log path="auth.log"')

    page.get_by_role("link", name="Next step").click()
    expect(page.locator(".replaced")).to_contain_text("Too large to send")
    expect(page.locator(".replaced section")).to_contain_text(["409k chars", "[Stored as cf_"])
    expect(page.locator(".history")).not_to_contain_text("2038")

    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("heading", name="Step 3 of 3")).to_be_visible()
    expect(page.locator(".history")).to_contain_text("2038")

    page.get_by_label("Step", exact=True).press("Home")
    expect(page.get_by_role("heading", name="Step 1 of 3")).to_be_visible()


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
    assert session.position == position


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


@pytest.mark.parametrize(
    ("button", "value"), [("It happened", "Sent at noon."), ("It did not happen", "again")]
)
def test_an_unknown_call_is_settled_with_a_button(page, inspector, session, button, value):
    cut_off(session, id="a", to="ann@example.com")
    page.goto(inspector.url("/timeline", session=session.name))
    page.get_by_role("link", name="Settle", exact=True).click()
    expect(page.locator("article")).to_contain_text("ann@example.com")
    page.get_by_label("The result to give").fill("Sent at noon.")
    page.get_by_role("button", name=button).click()

    expect(page.get_by_role("status")).to_contain_text("Settled.")
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    assert session.call("send", lambda to: "again", {"to": "ann@example.com"}, id="a").value == value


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
    expect(page.locator("summary").first).to_be_focused()


def test_someone_who_watches_the_end_of_a_timeline_follows_it_past_the_page(page, inspector, session):
    session.add(*(user(f"note {n}") for n in range(55)))
    page.goto(inspector.url("/timeline", session=session.name))
    page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
    session.add(*(user(f"note {n}") for n in range(55, 70)))
    expect(page.get_by_text("note 69")).to_be_in_viewport()


def test_nothing_spills_out_of_a_narrow_window(page, inspector, store):
    word = "w" * 200
    session = store.session(word)
    session.add(user(word), asks(("a", word, {word: word})), result("a", word * 200), says(word))
    cut_off(session, word, **{word: word})
    page.set_viewport_size({"width": 340, "height": 700})
    for path in ("/", "/timeline", "/view", "/cost", "/artifacts", "/unknown"):
        page.goto(inspector.url(path, session=word))
        assert page.evaluate(SPILLS) == [], path
    page.locator("h2").first.evaluate("heading => heading.style.whiteSpace = 'nowrap'")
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


def test_a_shared_link_asks_for_an_owners_token_and_then_opens_its_page(browser, inspector, store, imported):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(inspector.url("/view", session=imported, step=2))
        for role, heading in (("agent", "Denied"), ("owner", "Step 2 of 3")):
            page.get_by_label("An owner's token").fill(store.tokens.create(role).secret)
            page.get_by_role("button", name="Log in").click()
            expect(page.get_by_role("heading", name=heading)).to_be_visible()
