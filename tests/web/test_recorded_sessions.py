"""The sessions that the real hosts and the adapters made, and what their agents changed, in a browser."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import counterfoil
from tests.support import hosts
from tests.support.cli import cli
from tests.support.files import fill
from tests.support.watching import copy_of, run, watching
from tests.web.recorded import ADAPTERS, FAILING, FILES, PROMPT, SECRET, TIDYING

SPOKEN = ".timeline > li:has(.speech, .signpost, .card:not(.minor) > details)"
KILLED_IN_A_CALL = """
import os, sys, counterfoil
_, store, root = sys.argv
session = counterfoil.open(store).session("killed", policy=counterfoil.Policy(tools={"sh": {"watch": root}}))
os.chdir(root)
session.call("sh", lambda: (os.system("echo two | tee a b"), os._exit(9)))
"""


def row(page, text):
    return page.locator(SPOKEN, has_text=text)


def file_diff(page, name):
    return page.locator(".file-diff", has=page.locator("summary", has_text=name))


@pytest.mark.parametrize("host", hosts.HOSTS)
def test_a_hosts_session_reads_as_its_conversation_and_leads_to_its_diffs(page, shared, recorded, host):
    page.goto(shared.url("/timeline", session=recorded.sessions[host]))
    expect(page.locator("h1")).to_have_text(PROMPT)
    lived = [PROMPT, FAILING, "cart.py", "cart.py", TIDYING, "sub-agent", "keeps its cents"]
    expect(page.locator(SPOKEN)).to_contain_text(lived)
    expect(page.locator(".timeline .ask")).to_have_count(0)
    expect(row(page, FAILING).locator(".pill")).to_have_text("exit 3")
    expect(row(page, TIDYING).locator(".chip")).to_have_text([".env", "notes/todo.txt"])

    page.locator(".chip", has_text="cart.py").first.click()
    expect(page.locator(".diff em")).to_have_text(", 2")
    page.get_by_role("link", name="All the changes").click()
    expect(page.locator("article", has_text="a sub-agent").locator(".added code")).to_have_text("checked")
    expect(file_diff(page, ".env").last).to_contain_text("its content is not shown")
    assert SECRET not in page.content()


def test_show_prints_a_hosts_conversation_in_its_order_with_each_call_once(recorded):
    shown = cli("show", recorded.sessions["claude-code"], store=recorded.location).out
    lived = [f"{PROMPT}  claude-code", f" {PROMPT}\n", "exit status 3", f"$ {FAILING}", "Changed: cart.py"]
    places = [shown.index(text) for text in (*lived, "sub-agent", "keeps its cents", "compacted by the host")]
    assert places == sorted(places) and shown.count(FAILING) == 1


def test_a_parent_leads_to_its_sub_agent_and_fork_and_back_and_shows_what_waits(page, shared, recorded):
    parent = shared.url("/timeline", session=recorded.sessions["claude-code"])
    page.goto(parent)
    expect(page.locator("#unsettled")).to_contain_text("Nobody knows whether Bash, in a sub-agent, took")
    expect(page.locator(".timeline > li")).to_contain_text(["echo early", "compacted", "rounding was mended"])

    page.locator(".signpost", has_text="unknown").click()
    expect(row(page, "sleep 100").locator(".pill")).to_have_text("unknown")
    page.locator(".lineage a").click()
    expect(page.locator(".focus .signpost")).to_contain_text("unknown")

    page.goto(parent)
    page.locator(".signpost", has_text="fork").click()
    expect(page.locator(SPOKEN)).to_contain_text([PROMPT, "Is there another way?", "Use decimals."])
    page.locator(".signpost", has_text="fork").click()
    expect(page.locator(".timeline")).to_contain_text("Now ship it.")


def test_every_hit_of_a_search_opens_at_a_row_with_its_word_marked(page, shared, recorded):
    with counterfoil.open(recorded.location) as store:
        sessions = [recorded.sessions[host] for host in ("claude-code", "codex")]
        hits = [hit for name in sessions for hit in store.search("test_total", session=name)]
    assert {hit.kind for hit in hits} == {"call", "result"}
    for hit in hits:
        page.goto(shared.url("/timeline", session=hit.session, at=hit.position, mark="test_total"))
        expect(page.locator(".focus .inside mark").first).to_be_in_viewport()


def test_the_cost_of_a_log_is_what_it_reports_as_usage_and_replay_count_it(page, shared, recorded):
    name = recorded.sessions["claude-code"]
    total = json.loads(cli("usage", "--session", name, "--json", store=recorded.location).out)["total"]
    page.goto(shared.url("/cost", session=name))
    tiles = page.locator("#reported dt + dd")
    expect(tiles.nth(0)).to_have_text(f"${total['dollars']:,.2f}")
    expect(tiles.nth(1)).to_have_text(str(total["requests"]))
    expect(page.locator(".section h2")).to_have_text(["Reported by the provider", "Estimated by Counterfoil"])

    with counterfoil.open(recorded.location) as store:
        replay, *_ = counterfoil.replay(store.session(name), {"default": counterfoil.Policy()})
    expect(page.locator(".source")).to_contain_text(f"as much as {replay.reported_cost:,.0f} tokens")


def test_what_a_hosts_model_saw_is_what_its_log_holds(page, shared, recorded):
    page.goto(shared.url("/view", session=recorded.sessions["claude-code"]))
    expect(page.locator(".source")).to_contain_text("what Claude Code's log holds")
    expect(page.locator(".history")).to_contain_text("The rounding was mended.")
    expect(page.locator(".history")).not_to_contain_text("The host compacted")


@pytest.mark.parametrize("framework", ADAPTERS)
def test_an_adapters_session_shows_its_agent_and_none_of_the_adapters_notes(page, shared, framework):
    page.goto(shared.url("/timeline", session=framework))
    rows = ["charged twice", "Instructions and tools", "find_order", "refund", "payment is back"]
    expect(page.locator(".timeline > [id]")).to_have_count(len(rows))
    for text in rows:
        expect(page.locator(".timeline")).to_contain_text(text)

    page.get_by_role("link", name="What it saw").click()
    page.get_by_text("Instructions and tools").click()
    expect(page.locator(".tools summary")).to_contain_text(["find_order", "refund", "recall"])


def test_an_undo_shows_what_it_will_do_and_does_only_that(page, shared, recorded):
    project = Path(recorded.projects["gemini"])
    page.goto(shared.url("/edits", session=recorded.sessions["gemini"]))
    before = copy_of(project)
    page.get_by_role("button", name="Undo everything").click()
    expect(page.locator(".file-diff .pill")).to_have_text(["to restore"] * 3 + ["to remove"])
    assert copy_of(project) == before and SECRET not in page.content()

    (project / "report.txt").unlink()  # which leaves an undo that is possible, and is not the one shown
    before = copy_of(project)
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was undone")
    expect(page.locator(".file-diff .pill")).to_have_text(["to restore"] * 3)
    assert copy_of(project) == before

    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("status")).to_contain_text("Undone.")
    assert {path: (project / path).read_text() for path in FILES} == FILES


def test_an_undo_leaves_out_later_work_and_asks_before_it_takes_back_a_doubt(page, inspector, home, tmp_path):
    root = fill(tmp_path, {"a": "one\n", "b": "one\n"})
    with counterfoil.open(home, limits=counterfoil.Limits(watch_certain_seconds=0)) as store:
        run(watching(store, root, "doubtful"), "echo two | tee a b; sleep 0.01")
        (root / "b").write_text("mine\n")
        page.goto(inspector.url("/edits", session="doubtful"))
        page.get_by_role("button", name="Undo…").click()
        expect(page.locator(".plan")).to_contain_text("/b changed afterwards")
        page.get_by_role("link", name="Undo the other files").click()
        expect(page.locator(".plan")).to_contain_text("/b will be left as it is")
        page.get_by_role("checkbox").check()
        page.get_by_role("button", name="Undo").click()
        expect(page.get_by_role("status")).to_contain_text("Undone.")
        assert [(root / name).read_text() for name in "ab"] == ["one\n", "mine\n"]
        assert [entry.outcome for entry in store.audit.entries(action="undo", limit=1)] == ["ok"]


def test_a_link_to_an_undo_writes_nothing_until_its_preview_is_asked_for(page, inspector, home, tmp_path):
    root = fill(tmp_path, {"a": "one\n", "b": "one\n"})
    assert subprocess.run([sys.executable, "-c", KILLED_IN_A_CALL, home, root]).returncode == 9
    with counterfoil.open(home) as store:
        page.goto(inspector.url("/undo", session="killed", ticket="guessed"))
        assert store.session("killed").receipts() == []
        page.get_by_role("button", name="Preview").click()
        expect(page.locator(".file-diff .pill")).to_have_text(["to restore"] * 2)
        assert store.audit.entries(limit=1)[0].action == "undo.preview"

    page.get_by_role("link", name="Cancel").click()
    file_diff(page, f"{root}/b").get_by_role("button", name="Undo this file").click()
    expect(page.locator(".plan")).to_contain_text("restore 1 file")


def test_an_edits_diff_shows_what_changed_however_small_or_large(page, inspector, store, tmp_path):
    lines = [f"line {n % 10}\n" for n in range(2_600)]
    files = {
        "far.txt": ("".join(lines), "".join([*lines[:5], "top\n", *lines[5:-5], "bottom\n", *lines[-5:]])),
        "rewritten.txt": (
            "".join(f"old {n}\n" for n in range(400)),
            "".join(f"new {n}\n" for n in range(400)),
        ),
        "endings.txt": ("a\nb\n", "a\r\nb\r\n"),
        "marked.txt": ("a\n", "\ufeffa\n"),
        "long.txt": ("x" * 5_000 + " yes\n", "x" * 5_000 + " no\n"),
    }
    root = fill(tmp_path, {"here.txt": "same\n", **{name: old for name, (old, _) in files.items()}})
    session = watching(store, root, "edited")
    session.call("sh", lambda: [(root / name).write_bytes(new.encode()) for name, (_, new) in files.items()])
    workspace = session.workspace({"/repo": root})
    workspace.read("here.txt")
    workspace.move("here.txt", "there.txt")
    page.goto(inspector.url("/edits", session="edited"))

    expect(file_diff(page, "far.txt").locator(":is(.added, .removed) code")).to_have_text(["top", "bottom"])
    for kind in ("added", "removed"):
        expect(file_diff(page, "rewritten.txt").locator(f".{kind}")).to_have_count(400)
    expect(file_diff(page, "endings.txt").locator(".diff")).to_have_text(
        "Its lines now end in CRLF. They ended in LF."
    )
    expect(file_diff(page, "marked.txt").locator(".diff")).to_contain_text("now UTF-8 with a byte-order mark")
    expect(file_diff(page, "long.txt").locator("em")).to_have_text(["yes", "no"])
    expect(file_diff(page, "here.txt")).to_contain_text("/repo/here.txt → /repo/there.txt moved")


def test_a_check_that_failed_stays_failed_when_a_later_edit_mends_it(page, inspector, session, tmp_path):
    workspace = session.workspace({"/repo": tmp_path}, checks={"tests": "grep -q mended a.txt"})
    first = workspace.write("a.txt", "broken\n", verify="tests").receipt
    workspace.write("a.txt", "mended\n")
    workspace.verify(first, "tests")
    page.goto(inspector.url("/edits", session=session.name))
    expect(page.locator(f"#{first} .check .pill")).to_have_text(["failed", "passed"])
    expect(page.locator(f"#{first} .check").last).to_contain_text("after later changes")


def test_drift_is_true_after_a_scrub_after_an_accept_and_with_a_mount_gone(page, inspector, store, tmp_path):
    secret = "sk-live-0123456789"
    kept, gone = (fill(tmp_path / name, {"a.txt": "one\n"}) for name in ("kept", "gone"))
    session = store.session("drifted")
    workspace = session.workspace({"/kept": kept, "/gone": gone})
    workspace.read("/kept/a.txt"), workspace.read("/gone/a.txt")
    session.call("print", lambda: secret)
    (kept / "a.txt").write_text(f"one\n{secret}\n")
    assert f"the file {kept}/a.txt, which still holds it" in store.scrub(secret).beyond

    gone.rename(tmp_path / "moved")
    page.goto(inspector.url("/drift", session="drifted"))
    expect(page.get_by_role("alert")).to_contain_text("The mount /gone cannot be reached")
    expect(page.locator("article h2")).to_have_text("/kept/a.txt")
    assert secret not in page.content()
    page.get_by_role("link", name="Show the diffs").click()
    expect(page.locator(".added code")).to_have_text(secret)
    viewer = {"Authorization": f"Bearer {store.tokens.create('viewer').secret}"}
    with inspector.client() as client:
        seen = client.get(page.url, headers=viewer).raise_for_status().text
    assert "/kept/a.txt" in seen and secret not in seen

    (tmp_path / "moved").rename(gone)
    session.accept_drift()
    page.reload()
    expect(page.locator(".card.list")).to_contain_text("which the agent has not read since. /kept/a.txt")
    expect(page.locator(".empty")).to_contain_text("any other file")
