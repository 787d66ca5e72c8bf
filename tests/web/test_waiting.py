"""Approving and settling calls, as a person does it in a browser."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from counterfoil import Policy, Suspend
from tests.support.frameworks import agent_class, steps
from tests.support.unknown import cut_off
from tests.web.recorded import CUT_OFF, PROMPT

GUARDED = Policy(tools={"refund": {"approval": True}})


def card(page, key):
    return page.locator(f"#{key}")


def answers(store, key):
    return [(entry.action, entry.outcome) for entry in store.audit.entries() if entry.id == key]


@pytest.mark.parametrize(
    ("button", "value"), [("It happened", "Sent at noon."), ("It did not happen", "again")]
)
def test_a_double_click_settles_one_call_once_and_keeps_what_is_typed_in_another(
    page, inspector, store, session, button, value
):
    first, second = (cut_off(session, id=to, to=to).key for to in ("ann", "bob"))
    page.goto(inspector.url("/unknown", session=session.name))
    card(page, second).get_by_label("The result to give").fill("Bounced,\nso far.")
    card(page, first).get_by_label("The result to give").fill("Sent at noon.")
    card(page, first).get_by_role("button", name=button).dblclick()
    expect(page.get_by_role("status")).to_contain_text("Settled.")

    # On a fast machine, the second click falls on the next page.
    card(page, second).get_by_role("button", name=button).hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    third = cut_off(session, to="cy").key
    expect(card(page, third)).to_be_visible()
    expect(card(page, second).get_by_label("The result to give")).to_have_value("Bounced,\nso far.")
    assert (answers(store, first), answers(store, second)) == ([("resolve", "ok")], [])
    assert session.call("send", lambda to: "again", {"to": "ann"}, id="ann").value == value


def test_an_answer_that_already_stands_is_no_error_and_the_opposite_one_is(page, inspector, store, session):
    agreed, disputed = (cut_off(session, number=number).key for number in range(2))
    page.route("**/pulse*", lambda request: request.abort())  # so that the page stays out of date
    for key, button, words in [
        (agreed, "It happened", "the first one stands"),
        (disputed, "It did not happen", "not_unknown"),
    ]:
        page.goto(inspector.url("/unknown", session=session.name))
        store.resolve(key, happened=True)
        card(page, key).get_by_role("button", name=button).click()
        expect(page.locator("main")).to_contain_text(words)
        assert store.calls(key=key)[0].status == "completed"
    page.unroute("**/pulse*")


def test_every_argument_can_be_read_however_many_or_long_they_are(page, inspector, session):
    recipients = [f"customer-{number}@a-rather-long-name.example.com" for number in range(600)]
    many = cut_off(session, to=recipients, **{f"header_{number}": number for number in range(300)}).key
    long = cut_off(session, body="word " * 40_000 + "the end", bcc="eve\x1b[8m\u200b@example.com").key
    page.goto(inspector.url("/unknown", session=session.name))

    shown = card(page, many).inner_text()
    assert [each for each in (*recipients, "600 items", "header_299") if each not in shown] == []
    expect(card(page, long)).to_contain_text("eve\\x1b[8m\\u200b@example.com")
    card(page, long).get_by_role("link", name="Read all of it").click()
    expect(page.locator("article")).to_have_count(1)
    expect(page.locator("article")).to_contain_text("word the end")


def test_a_real_hosts_call_that_was_cut_off_in_a_sub_agent_waits_on_its_parent(page, shared, recorded):
    page.goto(shared.url("/"))
    expect(page.locator(".group").first).to_contain_text(f'Bash command="{CUT_OFF}"')
    expect(page.locator(".flagged")).to_contain_text([PROMPT])
    page.goto(shared.url("/unknown", session=recorded.sessions["claude-code"]))
    expect(page.locator("article dd").first).to_have_text(CUT_OFF)
    page.locator("article header a").click()
    expect(page.locator(".timeline")).to_contain_text(CUT_OFF)
    page.goto(shared.url("/unknown", session=recorded.sessions["codex"]))
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()


def test_an_adapters_calls_are_approved_and_denied_beside_an_unknown_one(page, inspector, store):
    refunded = []

    def refund(order: int) -> str:
        """Pay an order back."""
        refunded.append(order)
        return "Refunded."

    session = store.session("refunds", policy=GUARDED)
    script = steps([("refund", {"order": 7}), ("refund", {"order": 8})], "One is paid back.")
    agent = agent_class("pydantic-ai")(script=script, tools=[refund], session=session)
    with ThreadPoolExecutor(1) as elsewhere:  # since the browser has this thread's event loop
        assert isinstance(elsewhere.submit(agent.run, "Refund 7 and 8.").exception(), Suspend)
    seven, eight = (store.calls(session="refunds", where={"order": order})[0].key for order in (7, 8))
    cut_off(session.child("mailer"))

    page.goto(inspector.url("/unknown", session="refunds"))
    expect(page.locator(".section h2")).to_have_text(["Approvals", "Unknown calls"])
    card(page, eight).get_by_label("A note").fill("It was never paid.")
    card(page, seven).get_by_role("button", name="Approve").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Approved.")
    card(page, eight).get_by_role("button", name="Deny").click()
    expect(page.get_by_role("status")).to_contain_text("Denied.")

    assert (answers(store, seven), answers(store, eight)) == ([("approve", "ok")], [("deny", "ok")])
    assert store.calls(key=seven)[0].decided_by == store.caller.name
    session.run_pending({"refund": refund})
    assert refunded == [7]
    assert "It was never paid." in str(session.view())
