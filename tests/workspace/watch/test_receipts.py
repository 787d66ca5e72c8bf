"""What a look finds, and whose doing it is said to be."""

import logging
import os
import threading

import pytest

import counterfoil
from counterfoil.workspace.watch import scan, trees
from counterfoil.workspace.watch.watcher import Watcher
from tests.support.cli import cli
from tests.support.crashes import die, in_child
from tests.support.files import fill, kinds, refusal, rewrite_keeping_times
from tests.support.watching import GIT, copy_of, named, run, shell, watching

COMMANDS = {
    "rm -rf src": ["src/a.py", "src/deep/b.py"],
    "sed -i.bak s/a/z/ src/a.py": ["src/a.py", "src/a.py.bak"],
    "chmod 750 README; chmod 700 src": ["README", "src/"],
    "ln -s nowhere/ link; rm README; ln -s src README": ["README", "link"],
    "mkdir -p empty/nested": ["empty/nested/"],
    "printf '\\0\\377' > README; : > blank": ["README", "blank"],
    "mv src lib": ["lib/a.py", "lib/deep/b.py", "src/a.py", "src/deep/b.py"],
    "rm -r src README; echo x > src; mkdir README; echo y > README/f": [
        *("README", "README/f", "src", "src/a.py", "src/deep/b.py")
    ],
    "rm -r src/deep; ln -s .. src/deep": ["src/deep", "src/deep/b.py"],
    "mkdir ro; echo x > ro/f; chmod 444 ro/f; chmod 555 ro": ["ro/f"],
    "echo x > \"$(printf 'a\\nb \\033[2J')\"": ["a\nb \x1b[2J"],
    "echo src >> .gitignore; echo z > src/a.py": [".gitignore", "src/a.py"],
    "rm .gitignore": [".gitignore"],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_receipt_names_what_changed_and_its_undo_can_be_undone(agent, root, command):
    run(agent, "true")
    before = copy_of(root)
    call = run(agent, command)
    after, [receipt] = copy_of(root), agent.receipts()
    assert (named(receipt, root), receipt.command, receipt.tool) == (COMMANDS[command], command, "sh")
    assert (receipt.uncertain, receipt.meanwhile, receipt.uncovered) == (None, [], [])
    assert next(agent.events(kinds=["tree_changed"])).data["call"] == call.key
    assert agent.drift() == []
    undo = agent.undo(last=1)
    assert copy_of(root) == before
    agent.undo(undo.receipt)
    assert copy_of(root) == after
    assert [each.undone for each in agent.receipts()] == [False, True, False]


def test_a_name_that_is_not_utf8_comes_back(agent, root, location):
    try:
        fill(root, {os.fsdecode(b"caf\xe9/n\xff"): "x"})
    except OSError:
        pytest.skip("This volume takes only UTF-8 names.")
    before = copy_of(root)
    run(agent, "rm -r caf*")
    for how in (["--list"], ["--list", "--json"], ["--dry-run"], []):
        cli("undo", "test", *how, store=location)
    assert copy_of(root) == before


def test_a_command_that_changes_nothing_leaves_no_receipt_and_a_replay_takes_no_look(agent, root):
    for command in ("cat README", "touch README", "cp -p README c; mv c README", "mkfifo pipe", "true"):
        run(agent, command)
    for _ in range(2):
        agent.call("sh", lambda: None, key="once")
        fill(root, {"README": os.urandom(4)})
    assert agent.receipts() == []


def test_a_failed_command_has_its_receipt(agent, root):
    assert agent.call("sh", lambda: shell(root, "rm README; false")).status == "failed"
    assert [named(each, root) for each in agent.receipts()] == [["README"]]


def test_a_rewrite_is_seen_though_its_times_cannot_show_it(agent, root, monkeypatch):
    """On a volume with coarse times even the time of the change stays the same."""
    now_ns = scan.time.time_ns() // 10**9 * 10**9
    monkeypatch.setattr(scan, "_status_of", lambda s: (s.st_mode, s.st_ino, s.st_size, now_ns, now_ns))
    monkeypatch.setattr(scan.time, "time_ns", lambda: now_ns + 10**9)
    for text in (b"1\n", b"2\n", b"3\n"):
        agent.call("sh", lambda text=text: rewrite_keeping_times(root / "src/a.py", text))
    agent.undo(last=2)
    assert (root / "src/a.py").read_bytes() == b"1\n"


@pytest.mark.parametrize("with_events", [True, False])
def test_changes_are_seen_in_a_tree_that_has_long_been_still(agent, root, monkeypatch, with_events):
    """Then no file is read and no directory listed, unless its status says so."""
    monkeypatch.setattr(scan, "_TICKS_NS", -(10**12))
    if not with_events:
        monkeypatch.setattr(scan, "_events_for", lambda tree: None)
    for command, changed in {
        "touch src/deep/new": ["src/deep/new"],
        "touch -r src/a.py src/deep/new; echo z > src/a.py; touch -r src/deep/new src/a.py": ["src/a.py"],
        "mv src/deep/new src/deep/old; touch -r src src/deep": ["src/deep/new", "src/deep/old"],
        "rm src/deep/old": ["src/deep/old"],
    }.items():
        run(agent, "true")
        run(agent, f"sleep 0.02; {command}")  # past a tick of the kernel's clock
        assert named(agent.receipts()[0], root) == changed


def test_a_write_through_another_name_of_a_file_is_seen_under_both(agent, root):
    os.link(root / "README", root / "src/deep/same")
    run(agent, "true")
    run(agent, "echo more >> src/deep/same")
    assert named(agent.receipts()[0], root) == ["README", "src/deep/same"]


def test_what_a_person_changes_between_calls_is_drift_and_stays(agent, root):
    run(agent, "echo 1 > made; echo 1 > other")
    assert agent.drift() == []
    fill(root, {"README": "a person's", "theirs": "new", "other": "2"})
    run(agent, "rm src/a.py")
    assert kinds(agent.drift()) == {f"{root}/other": "modified"}
    expected = copy_of(root)
    for force in (False, True):
        assert refusal(agent.undo, force=force) == "changed_after_edit"
    assert copy_of(root) == expected
    agent.undo(keep=root / "other")
    assert set(copy_of(root)) == set(expected) - {"made"} | {"src/a.py"}
    assert [(root / name).read_text() for name in ("README", "theirs", "other")] == ["a person's", "new", "2"]


def test_a_sessions_own_command_is_no_drift_and_hides_none(agent, root):
    workspace = agent.workspace({"/repo": root})
    workspace.read("README"), workspace.read("src/a.py")
    fill(root, {"README": "a person's\n"})
    run(agent, "echo 1 >> README; echo 1 >> src/a.py")
    assert kinds(agent.drift()) == {"/repo/README": "modified"}
    assert refusal(workspace.write, "src/a.py", "x") == "file_changed"


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_calls_that_overlap_say_so_and_are_undone_together(agent, root):
    before = copy_of(root)
    with agent.begin("sh", {"n": 1}) as first:
        shell(root, "echo 1 > f")
        second = run(agent, "echo 2 > f")
        shell(root, "echo 3 > f")
        first.complete("")
    assert [each.meanwhile for each in agent.receipts()] == [[second.key], [first.key]]
    assert "meanwhile" in agent.receipts()[0].summary
    assert len(agent.undo(last=1).data["undone"]) == 2
    assert copy_of(root) == before


@pytest.mark.parametrize("where", [".", "src"])
def test_what_another_agent_may_have_done_needs_force(store, agent, root, where):
    with watching(store, root / where, "other").begin("sh") as other:
        run(agent, "rm src/a.py")
        other.complete("")
    assert agent.receipts()[0].meanwhile == [other.key]
    assert refusal(agent.undo) == "uncertain"
    agent.undo(force=True)
    assert (root / "src/a.py").exists()


def test_another_agents_edit_during_a_call_is_said_to_have_happened_meanwhile(store, agent, root):
    workspace = store.session("other").workspace({"/repo": root})
    with agent.begin("sh") as call:
        workspace.write("theirs", "x")
        call.complete("")
    assert agent.receipts()[0].meanwhile == [store.session("other").receipts()[0].id]
    assert refusal(agent.undo) == "uncertain"


def test_an_undo_is_not_blamed_on_a_call_that_is_under_way(agent, root):
    run(agent, "rm README")
    with agent.begin("sh") as running:
        shell(root, "echo 1 > f")
        assert "still running" in agent.undo(last=1).text
        running.complete("")
    assert named(agent.receipts()[0], root) == ["f"]


@pytest.mark.parametrize("next_look", ["call", "another session's call", "list", "undo"])
def test_a_killed_call_gets_an_uncertain_receipt_at_the_next_look(location, store, agent, root, next_look):
    def killed():
        with counterfoil.open(location) as own:
            own.session("test").call("sh", lambda: (shell(root, "rm README"), die()))

    in_child(killed)
    fill(root, {"overnight": "a person's"})
    if next_look == "list":
        assert "uncertain" in cli("undo", "test", "--list", store=location).out
    elif next_look != "undo":
        run(agent if next_look == "call" else watching(store, root, "other"), "true")
    refused = cli("undo", "test", "--last", store=location, status=1).err
    assert "cut off" in refused and "README and overnight" in refused and "--force" in refused
    cli("undo", "test", "--last", "--force", "--keep", "overnight", store=location)
    assert (root / "README").exists() and (root / "overnight").exists()


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_the_looks_of_a_hook_may_come_in_different_processes(location, session, root):
    def hook(method, *arguments, **options):
        def work():
            with counterfoil.open(location) as own:
                getattr(Watcher(own._ledger, own._ledger.get("test")), method)(*arguments, **options)

        assert in_child(work) == 0

    fill(root, {})
    endings = [("after", {}), ("after", {"doubt": "it waited at a prompt"}), ("after", {"background": True})]
    for number, (method, options) in enumerate([*endings, ("drop", {})]):
        with session.begin("Bash", {"n": number}) as call:
            hook("before", call.key, root)
            fill(root, {f"f{number}": "x"})
            hook("before", call.key, root)  # a gateway saw it too
            hook(method, call.key, **options)
            call.complete("")
    hook("settle")
    assert [(named(each, root), each.uncertain) for each in session.receipts()[::-1]] == [
        (["f0"], None),
        (["f1"], "it waited at a prompt"),
        (["f2"], "its command went on in the background"),
    ]


def test_a_call_that_took_long_is_uncertain(location, root):
    with counterfoil.open(location, limits=counterfoil.Limits(watch_certain_seconds=0)) as store:
        run(agent := watching(store, root), "echo 1 > f; sleep 0.01")
        assert "took" in agent.receipts()[0].uncertain and refusal(agent.undo) == "uncertain"


def test_what_changes_while_a_call_awaits_approval_is_not_its_doing(agent, root):
    with agent.begin("sh", id="asked") as attempt:
        attempt.suspend()
    fill(root, {"saved": "a person's"})
    agent.call("sh", lambda: shell(root, "rm README"), id="asked")
    assert [named(each, root) for each in agent.receipts()] == [["README"]]


def test_all_that_is_not_covered_is_named_and_git_is_never_written(location, root):
    fill(
        root, {"big": "x" * 2_000, "f": "1", "node_modules/i": "", "dist/o": "", ".gitignore": "node_*\ndist"}
    )
    shell(root, f"git init -qb main; git add f; {GIT} commit -qm one; git pack-refs --all")
    with counterfoil.open(location, limits=counterfoil.Limits(edit_file_bytes=1_000)) as store:
        run(agent := watching(store, root), f"rm -r big node_modules; echo 2 > f; {GIT} commit -qam two")
        assert agent.receipts()[0].uncovered == [f"{root}/big", f"{root}/node_modules/"]
        git = copy_of(root / ".git")
        text = agent.undo().text
    assert (copy_of(root / ".git"), (root / "f").read_text()) == (git, "1")
    assert "NOT restored, being ignored, too large or git's own: big and node_modules/." in text
    assert "HEAD has moved, from main at " in text
    assert f"Never covered: .git/ and dist/, and anything outside {root}." in text


def test_with_nothing_to_undo_the_owner_still_hears_what_is_never_covered(agent):
    run(agent, "rm -r node_modules/x")
    assert "Never covered: node_modules/" in agent.undo(last=1).text


def test_an_env_file_is_not_shown_though_nothing_ignores_it(store, root):
    run(agent := watching(store, fill(root, {".env.local": "made-up-key"})), "rm .env.local")
    [receipt] = agent.receipts()
    assert receipt.files[0].before == "" and "made-up-key" not in repr(agent.diffs(receipt.id))
    agent.undo()
    assert (root / ".env.local").read_text() == "made-up-key"


def test_a_hard_reset_is_undone(agent, root):
    shell(root, f"git init -q; git add .; {GIT} commit -qm one; echo unsaved >> README")
    run(agent, "git reset -q --hard")
    assert "HEAD" not in agent.undo().text
    assert (root / "README").read_text() == "read me\nunsaved\n"


def test_a_directory_of_a_repository_heeds_the_rules_above_it(store, agent, root, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(fill(tmp_path / "config", {"git/ignore": ".idea"})))
    shell(root, "git init -q; echo own/ > .git/info/exclude")
    run(
        inner := watching(store, root / "src", "inner"),
        "mkdir own node_modules .idea; touch own/f node_modules/f .idea/f g",
    )
    assert named(inner.receipts()[0], root) == ["src/g"]


def test_the_store_in_the_watched_directory_is_left_out_and_the_directory_itself_comes_back(tmp_path, root):
    with counterfoil.open(root / "store") as store:
        run(agent := watching(store, fill(root, {"project/f": "1"})), "rm -r project")
        assert named(agent.receipts()[0], root) == ["project/f"]
        agent.undo()
        run(inner := watching(store, root / "project", "inner"), "rm -r ../project")
        inner.undo()
    assert (root / "project/f").read_text() == "1"


@pytest.mark.parametrize(
    ("limit", "words"), [({"watch_files": 3}, "3 files"), ({"watch_bytes": 3}, "3 bytes"), ({}, "home")]
)
def test_a_home_or_an_enormous_tree_gets_one_notice(location, root, monkeypatch, caplog, limit, words):
    fill(root, dict.fromkeys("abcdef", "x"))
    if not limit:
        monkeypatch.setenv("HOME", str(root))
    with (
        counterfoil.open(location, limits=counterfoil.Limits(**limit)) as store,
        caplog.at_level(logging.WARNING),
    ):
        run(agent := watching(store, root), "rm a")
        run(agent, "rm b")
        [notice] = caplog.messages
        assert words in notice and notice in agent.undo().text and agent.receipts() == []


def test_a_tree_that_outgrows_the_limit_during_a_call_says_so(location, root):
    with counterfoil.open(location, limits=counterfoil.Limits(watch_files=3)) as store:
        run(agent := watching(store, root), "touch a b c d")
        assert "NOT restored: whatever" in agent.undo(last=1).text


def test_a_command_waits_for_the_first_look_only_so_long_and_is_not_passed_over(location, agent, root):
    run(agent, "rm README")
    with counterfoil.open(location, limits=counterfoil.Limits(watch_wait_seconds=0.05)) as store:
        key = trees.Tree(store._ledger, str(root)).key
        with trees.locked(store._ledger, [key], float("inf")):
            run(store.session("test"), "rm -r src")
    assert "Not watched" in agent.receipts()[0].summary
    assert "watch_wait_seconds" in agent.undo(last=1).text and not (root / "README").exists()
    agent.undo(last=1)
    assert (root / "README").exists()


def test_the_first_look_starts_with_the_session(store, agent, root):
    from counterfoil.workspace.watch.upkeep import room

    others = set(threading.enumerate())
    agent.view()
    for thread in set(threading.enumerate()) - others:
        if "prepare" in thread.name:
            thread.join()
    assert room(store._ledger).directories == [str(root)]


def test_a_look_reads_none_of_the_sessions_events(location, agent, root):
    run(agent, "rm README")
    with agent.begin("other") as call, counterfoil.open(location) as hook:
        journal = hook._ledger.get("test")
        with hook._ledger.db.write() as tx:
            tx.run("UPDATE events SET checksum = 0")
        watcher = Watcher(hook._ledger, journal)
        watcher.before(call.key, root)
        fill(root, {"f": "x"})
        assert watcher.after(call.key)
        call.complete("")


@pytest.mark.parametrize("watch", ["", 7, b"/tmp", "a\0b"])
def test_a_watch_that_is_no_path_is_refused(watch):
    assert refusal(counterfoil.ToolPolicy, watch=watch) == "bad_policy"
