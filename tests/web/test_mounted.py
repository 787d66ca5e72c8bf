"""The inspector inside a team's own service, with that service's login."""

import re
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect
from starlette.exceptions import HTTPException

import counterfoil.inspector
from counterfoil import Caller
from tests.support.privacy import refused
from tests.support.service import STRIPPED, behind_a_proxy, running
from tests.support.unknown import cut_off

ADDRESSES = """() => [...document.querySelectorAll("[href], [src], form, [data-pulse]")].map(
    (each) => new URL(
    ["href", "src", "action", "data-pulse"].map((name) => each.getAttribute(name)).find(Boolean) ?? "",
    location).href)"""


@pytest.fixture(scope="module")
def service(store, home):
    with behind_a_proxy(home) as running:
        yield running


def log_in(tab, service, name):
    tab.goto(f"{service.inspector}/")
    tab.get_by_label("Your name").fill(name)
    tab.keyboard.press("Enter")
    expect(tab.get_by_label(f"Logged in as {name}@example.com")).to_be_visible()


def client(origin, **options):
    return httpx.Client(base_url=origin, trust_env=False, timeout=None, verify=False, **options)


def test_a_viewer_reaches_every_page_through_the_proxy_and_is_offered_nothing_else(tab, recorded):
    with behind_a_proxy(recorded.location) as service:
        log_in(tab, service, "val")
        failed, seen, waiting = [], set(), [tab.url, f"{service.inspector}/?q=checkout"]
        tab.on("response", lambda reply: reply.status < 400 or failed.append(reply.url))
        while waiting:
            tab.goto(waiting.pop())
            assert tab.locator("form[method=post]").count() == 0, tab.url
            for address in tab.evaluate(ADDRESSES):
                assert address.startswith((f"{service.inspector}/", "data:")), tab.url
                path = urlsplit(address).path.rpartition("/")[2]
                if path not in seen and re.fullmatch("(?!download|version|pulse)[a-z]+", path):
                    seen.add(path)
                    waiting.append(address)
        assert failed == []
        assert {"timeline", "view", "cost", "edits", "usage", "unknown", "artifacts"} <= seen

        assert tab.goto(f"{service.inspector}/audit").status == 403
        assert tab.goto(f"{service.inspector}/no/such/page").status == 404
        tab.get_by_role("link", name="Back to the sessions").click()
        expect(tab.get_by_role("heading", name="Waiting for an owner")).to_be_visible()
        assert len(failed) == 2, "the refusals alone, and not their style sheets"


def test_an_owner_settles_through_any_worker_and_the_log_names_them(tab, service, store, session):
    log_in(tab, service, "ann")
    keys = [cut_off(session, number=number).key for number in range(3)]
    expect(tab.locator("#waiting")).to_have_text("3")
    tab.get_by_role("link", name="Review").click()
    for key in keys:
        tab.locator(f"#{key}").get_by_role("button", name="It happened").click()
        expect(tab.locator(f"#{key}")).to_have_count(0)

    logged = [
        (entry.who, entry.id, entry.outcome) for entry in store.audit.entries(action="resolve", limit=3)
    ]
    assert logged[::-1] == [("user:ann@example.com", key, "ok") for key in keys]
    (cookie,) = (each for each in tab.context.cookies() if each["name"] != "staff")
    assert (cookie["path"], cookie["httpOnly"]) == (urlsplit(service.inspector).path, True)


def test_a_form_on_a_neighbouring_site_changes_nothing_even_with_the_right_value(
    tab, service, store, session
):
    log_in(tab, service, "ann")
    key = cut_off(session).key
    tab.goto(f"{service.inspector}/unknown?session={session.name}")
    form = tab.locator("form.settle").evaluate("form => { form.action = form.action; return form.outerHTML }")
    tab.goto(f"{service.worker}/login")
    tab.set_content(form)
    tab.get_by_role("button", name="It happened").click()

    expect(tab.get_by_text("The form was sent from another site.")).to_be_visible()
    (entry,) = store.audit.entries(refused=True, limit=1)
    assert (entry.who, entry.outcome) == ("user:ann@example.com", "bad_origin")
    store.resolve(key, happened=False)


def test_over_plain_http_a_form_needs_its_own_origin_and_value(service, store, session):
    form, own = {"call": cut_off(session).key, "happened": "no"}, service.inspector.partition(STRIPPED)[0]
    with client(service.inspector, cookies={"staff": "ann"}) as ann:
        assert ann.post("/settle", data={**form, "csrf": ""}).status_code == 403
        csrf = re.search(r'name="csrf" value="(.+?)"', ann.get("/unknown").text)[1]
        cookie = {"Cookie": f"staff=ann; counterfoil_csrf={csrf}"}
        for value, headers, status in [
            ("0" * 64, {"Origin": own}, 403),
            ("", {"Origin": own, "Authorization": "Bearer made-from-the-cookie"}, 403),
            (csrf, {"Origin": service.worker}, 403),
            (csrf, {"Origin": "null"}, 403),
            (csrf, {"Origin": own}, 303),
        ]:
            assert store.calls(key=form["call"])[0].status == "unknown"
            assert (
                ann.post("/settle", data={**form, "csrf": value}, headers=cookie | headers).status_code
                == status
            )


def test_only_a_valid_caller_gets_in_and_a_mistake_goes_to_the_log(store, session, caplog):
    def authenticate(request):
        if (who := request.query_params["who"]) == "refused":
            raise HTTPException(401, "Who are you?", {"WWW-Authenticate": "Basic"})
        return {
            "nobody": None,
            "true": True,
            "text": "owner",
            "keeper": Caller(name="kim", role="keeper", tenant="default"),
            "agent": Caller(name="bot", role="agent", tenant="default"),
            "owner": Caller(name="ann", role="owner", tenant="default"),
        }[who]

    statuses = {"refused": 401, "nobody": 403, "agent": 403, "owner": 200}
    statuses |= dict.fromkeys(("true", "text", "keeper", "crash"), 500)
    with (
        running(counterfoil.inspector.app(store, authenticate=authenticate)) as origin,
        client(origin) as web,
    ):
        token = store.tokens.create("owner").secret  # which means nothing here
        for who, status in statuses.items():
            reply = web.get("/", params={"who": who, "token": token})
            assert (reply.status_code, session.name in reply.text) == (status, status == 200), who
            assert 'name="token"' not in reply.text
    assert "`authenticate` must return" in caplog.text


@pytest.mark.parametrize(
    ("told", "path", "answer"),
    [
        ({"root_path": "/proxy/ops", "app_root_path": "/proxy"}, "/proxy/ops/usage", (200, None)),
        ({"root_path": "/proxy/ops", "app_root_path": "/proxy"}, "/ops/usage", (200, None)),
        ({"root_path": "/ops"}, "/usage", (200, None)),
        ({"root_path": "/us"}, "/usage", (200, None)),
        ({"root_path": "/ops"}, "/ops?q=cents", (307, "./ops/?q=cents")),
    ],
)
def test_each_way_in_which_a_router_tells_of_the_prefix_is_understood(store, told, path, answer):
    ann = Caller(name="ann", role="viewer", tenant="default")
    inspector = counterfoil.inspector.app(counterfoil.aio.Store(store), authenticate=lambda request: ann)

    async def router(scope, receive, send):
        await inspector(scope | told, receive, send)

    with running(router) as origin, client(origin) as web:
        reply = web.get(path)
    assert (reply.status_code, reply.headers.get("location")) == answer


def test_only_whoever_opened_the_store_can_mount_it(store):
    with refused("denied"):
        counterfoil.inspector.app(store.as_agent(), authenticate=lambda request: None)
    with refused("invalid_input"):
        counterfoil.inspector.app(store.location, authenticate=lambda request: None)
