"""The pages about the whole store, in a browser: home, search and usage."""

import html
import re

import pytest
from playwright.sync_api import expect

import counterfoil
from counterfoil import Policy
from tests.support.billing import OPUS, SONNET, bill
from tests.support.chat import user
from tests.support.inspector import serving
from tests.support.unknown import cut_off
from tests.web.recorded import ADAPTERS, PROMPT
from tests.web.screenshots import SPILLS

HOSTS = {"claude-code": "Claude Code", "codex": "Codex", "gemini": "Gemini CLI", "opencode": "opencode"}
MARKUP = """"'></title></option><img src=x onerror="window.ran=1" class=injected>"""


def money(dollars):
    return "<$0.01" if 0 < dollars < 0.005 else f"${dollars:,.2f}"


def row_of(page, name):
    return page.locator(f'a.session[href^="timeline?session={name}"]')


def test_real_sessions_stand_under_their_projects_with_title_host_and_cost(page, shared, recorded):
    page.goto(shared.url("/"))
    with counterfoil.open(recorded.location) as store:
        costs = {host: store.usage(session=recorded.sessions[host]).total for host in HOSTS}
        expect(page.locator("a.session")).to_have_count(len(store.sessions(children=False)))
    assert any(cost.dollars for cost in costs.values())
    for host, title in HOSTS.items():
        row = row_of(page, recorded.sessions[host])
        expect(page.locator(".group", has=row).locator("header")).to_contain_text(recorded.projects[host])
        expect(row.locator(".title")).to_have_text(PROMPT)
        expect(row.locator(".dotted")).to_contain_text(re.compile(f"{title}.*sub-agent"))
        dollars = costs[host].dollars
        expect(row.locator(".money")).to_contain_text("no price" if dollars is None else money(dollars))

    page.get_by_label("Project", exact=True).select_option("support")
    expect(page.locator(".title")).to_have_text(["I was charged twice for order 7."] * len(ADAPTERS))
    row_of(page, "langgraph").click()
    expect(page.locator(".timeline")).to_contain_text("The second payment is back.")


def test_one_box_searches_every_host_and_adapter_and_a_hit_opens_at_its_place(page, shared, recorded):
    page.goto(shared.url("/usage"))
    page.keyboard.press("/")
    page.keyboard.type("keeping cents")
    page.keyboard.press("Enter")
    for host in HOSTS:
        hit = page.locator(f'.found[href*="{recorded.sessions[host]}&"]').first
        expect(hit.locator("mark")).to_have_text(["keeps", "cents"])

    page.get_by_label("Search everything").fill("pepper mill")
    page.keyboard.press("Enter")
    expect(page.locator(".found")).to_contain_text(["Result of find_order"] * len(ADAPTERS))
    page.locator(".found").first.click()
    expect(page.locator(".focus").get_by_text("paid twice").last).to_be_in_viewport()

    page.goto(shared.url("/", q="cart.py", project=recorded.projects["claude-code"]))
    page.get_by_role("link", name="Files", exact=True).click()
    expect(page.get_by_role("heading", name="What read or changed that file")).to_be_visible()
    page.wait_for_load_state()
    assert {"Read", "Change", "Call of Edit"} <= set(page.locator(".found .host").all_inner_texts())
    expect(page.locator(".found", has_text=recorded.projects["codex"])).to_have_count(0)
    page.goto(shared.url("/", q="PYDANTIC-a"))
    expect(page.locator("a.session")).to_have_count(1)


def test_a_pasted_handle_or_key_opens_what_it_names_and_any_text_can_be_sought(owner, store, session):
    handle, key = store.artifacts.put("text").handle, cut_off(session).key
    assert owner.get("/", params={"q": f" {handle} "}).headers["location"] == f"artifact?handle={handle}"
    assert f"session={session.name}" in owner.get("/", params={"q": key}).headers["location"]
    for text in ('"', "( OR *", "\\", "call-\x00", "é 東京", "%", "../.."):
        for show in ("", "sessions", "files"):
            status = owner.get("/", params={"q": text, "show": show}).status_code
            assert status == (400 if show == "files" and "\x00" in text else 200), (text, show)


def test_paging_misses_no_session_and_no_hit(owner, store):
    names = [f"paged-{number}" for number in range(65)]
    for name in names:
        store.session(name, labels={"project": "/work/paged"}).add(user(f"Feed the axolotl of {name}."))

    for address in ("/?project=/work/paged", "/?q=axolotl", "/?q=PAGED-&show=sessions"):
        found = []
        while address:
            text = owner.get(address).raise_for_status().text
            found += re.findall(r"timeline\?session=(paged-\d+)", text)
            address = (link := re.search(r'href="\.([^"]+)" rel="next"', text)) and html.unescape(link[1])
        assert sorted(found) == sorted(names)


def test_an_open_home_page_shows_what_starts_and_waits_and_drops_what_is_deleted(tab, inspector, store):
    page = tab  # of its own, since the reload after a delete could cut off whatever a shared one loads next
    page.goto(inspector.link)
    older, newer = (store.session(name, labels={"project": "live"}) for name in ("live-older", "live-newer"))
    page.goto(inspector.url("/", project="live"))
    with newer.child("helper").begin("slow") as attempt:
        expect(row_of(page, newer.name)).to_contain_text("running")
        attempt.complete("done")
    cut_off(newer, "deploy")
    expect(row_of(page, newer.name)).to_contain_text("1 unknown call")
    store.delete(older.name, wipe=False)
    expect(page.locator("a.session")).to_have_text([re.compile(newer.name)])


def test_a_name_with_a_slash_does_not_lend_its_sub_agents_to_another_session(owner, store):
    store.session("ops", labels={"project": "slashes"})
    key = cut_off(store.session("ops/nightly").child("helper")).key
    assert "1 sub-agent" not in owner.get("/?project=slashes").raise_for_status().text
    assert [key in owner.get(f"/unknown?session={name}").text for name in ("ops", "ops/nightly")] == [0, 1]


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_usage_draws_each_day_model_and_project_at_its_list_price(page, location):
    with counterfoil.open(location) as store, serving(location) as inspector:
        bill(store, "shop", "/work/shop", (40, SONNET, 4_000_000), (3, SONNET, 1_000_000), (3, OPUS, 200_000))
        bill(store, "blog", "/work/blog", (1, OPUS, 400_000), (1, "home-made", 5))
        page.goto(inspector.link)
        page.get_by_role("link", name="Usage", exact=True).click()

        def ranking(title):
            return page.locator(".ranking", has_text=title).locator("li")

        expect(page.locator(".tiles .lead")).to_contain_text("$30.00+")
        expect(page.locator(".banner")).to_contain_text("1 request, since no price is known for home-made")
        expect(ranking("By project")).to_have_text(
            [re.compile(r"shop\s+67%\s+\$20"), re.compile(r"blog\s+33%")]
        )
        expect(ranking("By model").locator("b")).to_have_text(["$15.00", "$15.00", "no price"])
        parts = page.locator(".bar rect:not(.target)")
        heights = sorted(part.bounding_box()["height"] for part in parts.all())
        assert [round(15 * height / heights[-1]) for height in heights] == [5, 10, 15]
        expect(page.locator(".bar")).to_have_count(30)

        page.get_by_role("link", name="All time").click()
        ranking("By project").get_by_role("link", name="shop").click()
        expect(page.locator(".tiles .lead")).to_contain_text("$80.00")
        bill(store, "old", "/work/old", (800, SONNET, 1_000_000), (400, SONNET, 1_000_000))
        page.goto(inspector.url("/usage", project="/work/old"))
        expect(page.get_by_role("heading", name="By week")).to_be_visible()
        expect(parts).to_have_count(2)


def test_the_usage_of_real_hosts_agrees_with_the_library_and_its_estimates_add_up(page, shared, recorded):
    with counterfoil.open(recorded.location) as store:
        total = store.usage().total
    page.goto(shared.url("/usage"))
    expect(page.locator(".tiles dt + dd").first).to_contain_text(money(total.dollars))
    expect(page.locator(".tiles dt + dd").nth(1)).to_have_text(f"{total.requests:,}")
    went = page.locator(".ranking", has_text="Where it went")
    expect(went.locator(".pill")).to_have_text("estimate")
    shares = [float(bar.get_attribute("width").removesuffix("%")) for bar in went.locator("rect").all()]
    assert sum(shares) == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize("odd", [MARKUP, "w" * 200], ids=["markup", "long"])
def test_odd_titles_projects_and_calls_stay_text_and_inside_a_narrow_window(page, inspector, store, odd):
    bill(store, odd, odd.replace("/", ""), (0, SONNET, 1_000), (0, odd, 1))
    labels = dict.fromkeys(("title", "host", "branch"), odd)
    session = store.session(odd, labels=labels, policy=Policy(tools={"pay": {"approval": True}}))
    session.call("pay", pytest.fail, {odd: [odd]})
    cut_off(session, odd, **{odd: odd})
    page.set_viewport_size({"width": 340, "height": 700})
    for path, given in [("/", {}), ("/", {"q": odd}), ("/usage", {}), ("/unknown", {"session": odd})]:
        page.goto(inspector.url(path, **given))
        assert odd[-40:] in page.locator("main").text_content(), path
        assert page.evaluate("[window.ran, document.querySelector('.injected')]") == [None, None]
        assert page.evaluate(SPILLS) == [], path
