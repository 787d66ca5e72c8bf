"""Logging in to `counterfoil ui` and out again, in a browser."""

from playwright.sync_api import expect

from tests.support.inspector import serving
from tests.support.unknown import cut_off


def log_in(tab, secret):
    tab.get_by_label("An owner's token").fill(secret)
    tab.get_by_role("button", name="Log in").click()


def test_a_shared_link_asks_for_a_token_shows_whose_it_is_and_logs_out(tab, inspector, store, session):
    cut_off(session, to="ann@example.com")
    tab.goto(address := inspector.url("/unknown", session=session.name))
    log_in(tab, store.tokens.create("agent").secret)
    expect(tab.get_by_role("heading", name="Denied")).to_be_visible()

    log_in(tab, (viewer := store.tokens.create("viewer", label="Val of support")).secret)
    expect(tab.locator("article")).to_contain_text("ann@example.com")
    expect(tab.locator("article button")).to_have_count(0)
    expect(tab.locator(".top nav a")).to_contain_text(["Sessions", "Waiting", "Usage", "Artifacts"])
    expect(tab.get_by_text("Audit log")).to_have_count(0)
    cookies = tab.context.cookies()
    tab.get_by_text("Val of support").first.click()
    expect(tab.get_by_text("A viewer, who can change nothing")).to_be_visible()
    tab.get_by_role("button", name="Log out").click()
    expect(tab.get_by_role("heading", name="Log in")).to_be_visible()

    tab.context.add_cookies(cookies)
    assert tab.goto(address).status == 403, "the cookie is spent, and not just forgotten"
    log_in(tab, store.tokens.create("owner", label="Ann").secret)
    expect(tab.get_by_role("button", name="It happened")).to_be_visible()
    tab.get_by_role("link", name="Audit log").click()
    expect(tab.locator(".item", has_text=viewer.id).locator("b")).to_have_text(
        ["logout", "login", "tokens.create"]
    )


def test_after_too_many_wrong_tokens_a_page_says_to_wait(tab, store, home):
    with serving(home) as inspector:
        tab.goto(inspector.origin)
        # The count starts anew each minute, so on a slow machine it may take more than the limit.
        while not tab.get_by_role("heading", name="Too many attempts").count():
            with inspector.client() as guesser:
                while guesser.get("/", params={"token": "wrong"}).status_code == 401:
                    pass
            reply = tab.reload()
        assert (reply.status, reply.headers["retry-after"]) == (429, "60")
        expect(tab.locator("main")).to_contain_text("Wait a minute.")
        expect(tab.locator(".refusal")).to_have_css("text-align", "center")
