"""Every route and tool of every server, tried as an owner, a viewer, an agent, another tenant and nobody.

The requests are made from the product's own tables, so a new route or tool is tried as soon as it exists.
"""

import json
import re
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import counterfoil
import counterfoil.inspector
from counterfoil.web.inspector.routes import ROUTES as PAGES
from counterfoil.web.routes import MCP, ROUTES
from tests.support import chat
from tests.support.cli import COUNTERFOIL
from tests.support.echo import ECHO_SERVER
from tests.support.http import HELLO, call_tool, http_client, http_server, initialize, message, messages_in
from tests.support.service import running
from tests.support.unknown import cut_off

OWNERS_ONLY, TENANTS_ONLY = "for-owners-only", "for-acme-only"
STRANGERS = {"nobody": None, "guesser": "cft_aaaaaaaaaa_" + "a" * 40}
OTHERS = ("other agent", "other viewer", "other owner")
# Stated here and not read from the product, so that a new page is refused to viewers until someone decides.
VIEWERS_PAGES = {"/", "/pulse", "/usage", "/unknown", "/logout", "/timeline", "/event", "/view", "/cost"}
VIEWERS_PAGES |= {"/edits", "/change", "/drift", "/artifacts", "/artifact", "/download", "/image"}
REAL = {"session": "work-7", "key": "doc:plan", "id": "talk-7"}
MADE_UP = {"session": "wkro-7", "key": "doc:pnal", "id": "tlak-7", "handle": "cf_0000000000000"}
PICTURE = b"\x89PNG\r\n\x1a\n" + TENANTS_ONLY.encode()


def furnish(world):
    """Give the tenant acme one of everything, and return the names of those things and of none."""
    store, root = world.store, world.home / "acme"
    policy = counterfoil.Policy(tools={"pay": {"approval": True}})
    session = store.session(
        REAL["session"], policy=policy, labels={"title": TENANTS_ONLY, "project": TENANTS_ONLY}
    )
    store.conversations.write(REAL["key"], REAL["id"], json.dumps([chat.user(OWNERS_ONLY)]))
    session.add(chat.user(TENANTS_ONLY), chat.asks(("a", "log", {})))
    (result,) = session.run_pending({"log": lambda: f"{TENANTS_ONLY}\n" * 2_000})
    (root / "notes.txt").write_text(TENANTS_ONLY)
    files = session.workspace({str(root): root})
    files.read("notes.txt")
    receipt = files.write("notes.txt", f"{TENANTS_ONLY} {session.position}").data["receipt"]
    call = cut_off(session, to=f"{TENANTS_ONLY} {session.position}").key
    real = REAL | {"handle": result.handle, "call": call, "receipt": receipt}
    return real, MADE_UP | {"call": call[:-5] + "aaaaa", "receipt": receipt[:-5] + "aaaaa"}


def state(world):
    records = [world.store.conversations.list(key) for key in world.store.conversations.keys()]  # noqa: SIM118
    files = {path: path.read_bytes() for path in (world.home / "acme").glob("*.txt")}
    return world.store.sessions(), world.store.calls(), records, files


def service_over(store, tokens):
    """Its login is a bearer header too, so that one test fits both inspectors."""

    def authenticate(request):
        shown = request.headers.get("authorization", "").removeprefix("Bearer ")
        for name in (name for name, token in tokens.items() if token == shown):
            *other, role = name.split()
            return counterfoil.Caller(name=name, role=role, tenant="other" if other else "acme")
        return None

    return Starlette(
        routes=[Mount("/inspector", counterfoil.inspector.app(store, authenticate=authenticate))]
    )


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """The store lies under acme's root, where its agents would most like to find it."""
    home = tmp_path_factory.mktemp("world")
    (home / "other").mkdir()
    location = home / "acme" / "store"
    with ExitStack() as stack:
        store = stack.enter_context(counterfoil.open(location, tenant="acme"))
        other = stack.enter_context(counterfoil.open(location, tenant="other"))
        tokens = {
            f"{prefix}{role}": each.tokens.create(role).secret
            for prefix, each in (("", store), ("other ", other))
            for role in ("owner", "viewer", "agent")
        }
        store.tokens.create("agent", label=OWNERS_ONLY)
        store.audit.refused("http", "denied", key=OWNERS_ONLY)
        flags = ["--store", location, "--set-limit", "failed_logins=1000", "--http", "0"]
        commands = {
            "serve": ["serve", "--root", home / "{tenant}", "--check", "quick=true", *flags],
            "wrap": ["wrap", *flags, "--", *ECHO_SERVER],
            "open serve": ["serve", "--tenant", "acme", "--root", home / "acme", *flags, "--no-auth"],
        }
        bases = {
            name: stack.enter_context(http_server([*COUNTERFOIL, *command], home / f"{name}.log")).base
            for name, command in commands.items()
        }
        command = [*COUNTERFOIL, "ui", "--store", location, "--tenant", "acme", "--port", "0"]
        inspector = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(inspector.terminate)
        bases["ui"] = re.search(r"http://[^/]+", inspector.stdout.readline())[0]
        bases["mounted"] = stack.enter_context(running(service_over(store, tokens))) + "/inspector"
        yield SimpleNamespace(home=home, store=store, other=other, tokens=tokens | STRANGERS, bases=bases)


def assert_kept_apart(world, ask, real, made_up, others=OTHERS):
    """Another tenant changes nothing, and gets for acme's things the answer that it gets for none."""
    before = state(world)
    for caller in others:
        answers = []
        for names in (real, made_up):
            answer = ask(caller, names)
            assert TENANTS_ONLY not in answer
            assert OWNERS_ONLY not in answer
            for kind, name in names.items():
                answer = answer.replace(name, kind).replace(name.replace(":", "%3A"), kind)
            answers.append(answer)
        assert answers[0] == answers[1]
    assert state(world) == before


def assert_refused_and_logged(world, ask, caller, status):
    before, (newest,) = state(world), world.store.audit.entries(limit=1, refused=True, all_tenants=True)
    response = ask(caller)
    assert response.status_code == status
    assert OWNERS_ONLY not in response.text
    assert TENANTS_ONLY not in response.text
    assert state(world) == before
    assert world.store.audit.entries(limit=1, refused=True, all_tenants=True) != [newest]


def _named(route):
    return f"{route.method} {route.path}"


def request(world, server, caller, route, names):
    with http_client(world.tokens[caller], base_url=world.bases[server]) as client:
        if route.path != MCP:
            return client.request(route.method, route.path.format(**names), content="{}")
        if route.method == "POST":
            return client.post(MCP, json=message("initialize", **HELLO))
        client.headers["Mcp-Session-Id"] = names["mcp"]
        with client.stream(route.method, MCP) as response:
            if response.is_error:
                response.read()
            return response


@pytest.mark.parametrize("server", ["serve", "wrap"])
@pytest.mark.parametrize("route", ROUTES, ids=_named)
def test_a_route_answers_only_those_whom_the_permission_table_names(world, server, route):
    real, made_up = furnish(world)

    def ask(caller, names=real):
        return request(world, server, caller, route, names)

    if route.action is None:
        assert ask("nobody").json() == {"status": "ok"}, "only the health route is open to all"
        return
    if route.path == MCP:
        for caller in ("owner", "agent"):
            with http_client(world.tokens[caller]) as client:
                real["mcp"] = initialize(client, world.bases[server] + MCP).headers["Mcp-Session-Id"]
            made_up["mcp"] = real["mcp"][::-1]
            if route.method != "POST":
                assert_kept_apart(world, lambda *how: ask(*how).text, real, made_up)
            assert ask(caller).is_success
    else:
        assert_refused_and_logged(world, ask, "agent", 403)
        assert_kept_apart(world, lambda *how: _steady(ask(*how).text), real, made_up)
        for key in world.other.conversations.keys():  # noqa: SIM118
            world.other.conversations.purge(key)
    if route.path == "/api/openapi.json":
        assert ask("viewer").status_code == 200
    else:
        assert_refused_and_logged(world, ask, "viewer", 403)
    for stranger in STRANGERS:
        assert_refused_and_logged(world, ask, stranger, 401)
    if route.path != MCP:
        assert ask("owner").status_code == 200


def _steady(text):
    """Less the times and versions, which differ from one answer to the next."""
    return re.sub(r'"(updated|version)":"[^"]*"', "", text)


@pytest.mark.parametrize("route", [each for each in ROUTES if each.action not in (None, "tools")], ids=_named)
def test_with_tokens_turned_off_a_caller_without_one_is_still_no_owner(world, route):
    real, _ = furnish(world)

    def ask(caller):
        return request(world, "open serve", caller, route, real)

    assert_refused_and_logged(world, ask, "nobody", 403)
    assert_refused_and_logged(world, ask, "guesser", 401)
    assert ask("owner").status_code == 200


@pytest.mark.parametrize("server", ["ui", "mounted"])
@pytest.mark.parametrize(("method", "path"), PAGES)
def test_a_page_of_the_inspector_is_for_its_tenants_owners_and_some_for_its_viewers(
    world, server, method, path
):
    real, made_up = furnish(world)
    if path == "/image":
        real["handle"] = world.store.artifacts.put(PICTURE).handle
    if path == "/approve":
        real["call"] = world.store.session(REAL["session"]).call("pay", pytest.fail, {"to": server}).key
    session, fixed = world.store.session(REAL["session"]), {"at": 2, "happened": "yes", "granted": "yes"}
    if path == "/change":
        fixed["at"] = session.receipts(limit=1)[0].position
    if path == "/undo":
        fixed["plan"] = session.undo(real["receipt"], dry_run=True).data["plan"]
    csrf = "0" * 64 if server == "mounted" else ""

    def ask(caller, names=real, csrf=csrf, **more):
        given = names | fixed | {"csrf": csrf} | more
        cookies = {"counterfoil_csrf": "0" * 64}
        with http_client(world.tokens[caller], base_url=world.bases[server], cookies=cookies) as client:
            return client.request(method, path, **{"data" if method == "POST" else "params": given})

    assert (ask("nobody").status_code, "<code>not_logged_in" in ask("nobody").text) == (403, True)
    assert_refused_and_logged(world, ask, "agent", 403)
    if path == "/":  # not on each page, or the guesses would lock everyone out
        assert ask("guesser").status_code == (401 if server == "ui" else 403)
        for show in ("", "sessions"):
            assert_kept_apart(
                world, lambda *how, show=show: ask(*how, q="acme", show=show).text, real, made_up
            )
        assert "acme" in ask("viewer", q="acme").text.partition("<mark>")[2]
        assert "Nothing matches" in ask("viewer", q="owners").text
    if path == "/audit":  # each look adds to it
        assert OWNERS_ONLY not in ask("other owner").text
    else:
        assert_kept_apart(world, lambda *how: ask(*how).text, real, made_up)
    if path in VIEWERS_PAGES:
        before, reply = state(world), ask("viewer")
        assert (reply.is_error, OWNERS_ONLY in reply.text, state(world)) == (False, False, before)
    else:
        assert_refused_and_logged(world, ask, "viewer", 403)
    if method == "POST":
        assert_refused_and_logged(world, lambda caller: ask(caller, csrf="forged"), "owner", 403)
    (newest,) = world.store.audit.entries(limit=1, action=PAGES[method, path].action) or [None]
    assert ask("owner").status_code in (200, 204, 303)
    if method == "POST" and path != "/logout":  # which has no cookie's login to end here
        (entry,) = world.store.audit.entries(limit=1, action=PAGES[method, path].action)
        assert (entry != newest, entry.role, entry.outcome) == (True, "owner", "ok")


def calls_of(tool, names):
    """Its required arguments, aimed at one of acme's things after another."""
    notes, database = "../acme/notes.txt", "../acme/store/counterfoil.db"
    for path in (notes, "../acme/store", database, f"{database}-wal"):
        known = names | {
            "path": path,
            "source": path,
            "destination": "moved.txt",
            "edits": [{"path": path, "old": "for", "new": "to"}],
            "happened": True,
        }
        schema = tool.get("inputSchema", {})
        plain = {"string": "x", "integer": 0, "number": 0, "boolean": False}
        yield {
            name: known[name] if name in known else plain[field["type"]]
            for name, field in schema.get("properties", {}).items()
            if name in schema.get("required", ()) or name in ("path", "handle", "receipt")
        }
    if tool["name"] == "recall":
        yield from ({"search": start} for start in (OWNERS_ONLY[:9], TENANTS_ONLY[:8]))


@pytest.mark.parametrize("server", ["serve", "wrap"])
def test_no_tool_reaches_what_is_an_owners_or_another_tenants(world, server):
    url = world.bases[server] + MCP
    with ExitStack() as stack:
        clients = {name: stack.enter_context(http_client(token)) for name, token in world.tokens.items()}
        for name in clients.keys() - {*STRANGERS, "viewer", "other viewer"}:  # who get no further than that
            initialize(clients[name], url)
        *_, listed = messages_in(clients["agent"].post(url, json=message("tools/list")))
        tools = listed["result"]["tools"]
        assert len(tools) > 2

        def results(caller, tool, names):
            meta = {"counterfoil/session": REAL["session"]}
            calls = {json.dumps(arguments): arguments for arguments in calls_of(tool, names)}
            return [
                call_tool(clients[caller], url, tool["name"], each, _meta=meta) for each in calls.values()
            ]

        for tool in tools:
            real, made_up = furnish(world)
            for stranger in STRANGERS:
                asked = message("tools/call", name=tool["name"], arguments=next(calls_of(tool, real)))
                assert clients[stranger].post(url, json=asked).status_code == 401

            def told(caller, names, tool=tool):
                answers = results(caller, tool, names)
                text = json.dumps(answers)
                assert OWNERS_ONLY not in text
                assert TENANTS_ONLY not in text
                return str([answer.get("isError") and answer["content"] for answer in answers])

            assert_kept_apart(world, told, real, made_up, others=("other agent", "other owner"))
            for caller in ("agent", "owner"):
                text = json.dumps(results(caller, tool, real))
                assert OWNERS_ONLY not in text
                assert "SQLite format" not in text
                assert TENANTS_ONLY in text or tool["name"] not in ("recall", "read_file")
