"""Choosing what to undo."""

import random
import shutil

import pytest

import counterfoil
from counterfoil.workspace.watch import scan
from tests.support.cli import cli
from tests.support.files import change, fill, refusal, rewrite_keeping_times, tree
from tests.support.watching import copy_of, run, watching


def test_the_last_command_goes_and_then_the_edit_before_it(location, root):
    fill(root, {f"src/d{n % 40}/f{n}": str(n) for n in range(2_000)})
    fill(root, {".gitignore": ".env", ".env": "KEY=1", "a": "one", "run.sh": "one"})
    (root / "run.sh").chmod(0o750), (root / ".env").chmod(0o600)
    with counterfoil.open(location, limits=counterfoil.Limits(shared_ignored_bytes=100)) as store:
        start, agent = copy_of(root), watching(store, root)
        workspace = agent.workspace({"/repo": root})
        workspace.read("a")
        workspace.edit([change("a", "one", "two")])
        edited = copy_of(root)
        run(agent, "rm -rf src; sed -i.b s/one/1/ run.sh; rm run.sh.b; echo gone > .env")
    said = cli("undo", "test", "--last", "--force", store=location).out
    assert copy_of(root) == edited
    assert "rm -rf src" in said and "Restored .env, run.sh, src/" in said and "1,994 more" in said
    cli("undo", "test", store=location)
    assert copy_of(root) == start


def test_edits_and_commands_on_one_file_are_undone_as_one(agent, root):
    start, workspace = copy_of(root), agent.workspace({"/repo": root})
    workspace.read("README")
    workspace.write("README", "1\n")
    workspace.write("new/dir/f", "x")
    run(agent, "echo 2 >> README; chmod 700 README")
    workspace.read("README")
    workspace.move("README", "moved")
    end = copy_of(root)
    undo = workspace.undo()
    assert copy_of(root) == start and len(undo.data["undone"]) == 4
    assert "no edits to undo" in workspace.call("undo_edit", {"receipt": "all"}).text
    agent.undo(undo.receipt)
    assert copy_of(root) == end


@pytest.mark.parametrize("by", ["command", "edit"])
def test_a_second_last_goes_further_back_for_one_file_too(agent, root, by):
    fill(root, {"f": "0", "g": "0"})
    workspace = agent.workspace({"/repo": root})
    workspace.read("f"), workspace.read("g")
    for n in range(1, 6):
        if by == "command":
            run(agent, f"printf {n} | tee f > g")
        else:
            workspace.edit([change(name, str(n - 1), str(n)) for name in "fg"])

    def after(**how):
        agent.undo(**how)
        return (root / "f").read_text() + (root / "g").read_text()

    assert "+4" in "".join(agent.undo(last=1, dry_run=True).data["diffs"].values())
    assert [after(last=1), after(last=2)] == ["44", "22"]
    assert [after(last=1, files="f"), after(last=1, files=[root / "f"])] == ["12", "02"]
    assert [after(last=1), after(), after()] == ["01", "00", "00"]
    assert after(to=agent.receipts()[-3].position) == "33"


def test_one_file_comes_back_with_its_directories_as_they_were(agent, root, location, monkeypatch):
    (root / "src/deep").chmod(0o700)
    start = copy_of(root)
    run(agent, "rm -r src README")
    monkeypatch.chdir(root / "node_modules")
    cli("undo", "test", "--file", "../src/deep/b.py", store=location)
    assert copy_of(root) == {path: start[path] for path in start.keys() - {"README", "src/a.py"}}
    assert "no receipt for nowhere" in cli("undo", "test", "--file", "nowhere", store=location, status=1).err
    agent.undo()
    assert copy_of(root) == start


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_sub_agents_changes_are_listed_and_undone_and_the_parent_is_told(agent, root, location):
    start = copy_of(root)
    run(agent, "echo 1 > f")
    position = agent.position
    run(child := agent.child("helper"), "echo 2 > f")
    child.child("deeper").workspace({"/p": root}).write("g", "x")
    run(agent, "echo 3 > f; echo 3 > h")
    listed = cli("undo", "test", "--list", store=location).out.splitlines()
    assert len(listed) == 5 and "Changed f.\techo 2 > f\t/helper" in listed[3]
    cli("undo", "test", "--to", position, store=location)
    assert copy_of(root) == start | {"f": (copy_of(root)["f"][0], b"1\n")}
    assert [each.undone for each in child.receipts()] == [False, True]
    assert "The user undid some of your changes. Restored f. Removed g and h." in str(agent.view())


def test_a_dry_run_shows_the_diff_and_writes_nothing(agent, root, location):
    run(agent, "echo z > src/a.py; printf '\\0' > README; chmod +x src/deep/b.py; printf '\\033[2J' > new")
    before, position = copy_of(root), agent.position
    said = cli("undo", "test", "--dry-run", store=location).out
    assert "-z\n+a\n" in said and "It is binary" in said and "to -rw-r--r--" in said and "\x1b" not in said
    assert "Would restore README, src/a.py and src/deep/b.py.\nWould remove new." in said
    assert (copy_of(root), agent.position) == (before, position)
    assert "-a\n+z" in agent.diffs(agent.receipts()[0].id)[f"{root}/src/a.py"]


def test_a_persons_file_keeps_its_directory_and_a_persons_mode_stays(agent, root):
    run(agent, "mkdir made; echo x > made/f; echo x > README")
    fill(root, {"made/theirs": "y"})
    (root / "README").chmod(0o700)
    agent.undo()
    assert tree(root / "made") == {"theirs": b"y"}
    assert copy_of(root)["README"] == ("-rwx------", b"read me\n")


@pytest.mark.parametrize(
    ("command", "only_copy", "named"),
    [
        ("mv node_modules vendor", "vendor/x/i.js", "vendor/"),
        ("mv src lib", "lib/data/rows", "lib/data/"),
        ("mv .git history", "history/HEAD", "history/"),
    ],
)
def test_what_was_moved_out_of_an_uncovered_place_is_not_removed(agent, root, command, only_copy, named):
    fill(root, {".gitignore": "node_modules/\n/src/data/\n", "src/data/rows": "x", ".git/HEAD": "x"})
    run(agent, command)
    reply = agent.undo()
    assert (root / only_copy).read_text() == "x" and (root / "src/a.py").exists()
    assert f"{root}/{named}" in reply.data["uncovered"]


def test_a_directory_that_is_made_as_an_ignored_one_goes_is_removed(agent, root):
    run(agent, "rm -r node_modules; mkdir a b; echo x > a/f; echo x > b/f")
    agent.undo()
    assert not (root / "a").exists() and not (root / "b").exists()


def test_a_directory_that_holds_a_persons_file_is_not_said_to_be_removed(agent, root):
    run(agent, "mkdir -p out/used out/empty")
    fill(root, {"out/used/theirs": "x"})
    assert agent.undo().data["removed"] == [f"{root}/out/empty/"]
    assert (root / "out/used/theirs").exists()


def test_an_undo_follows_no_link_and_removes_nothing_that_is_in_its_way(agent, root, tmp_path):
    run(agent, "rm src/deep/b.py")
    run(agent, "rm README; mkdir README")
    (root / "src/deep").rmdir()
    (root / "src/deep").symlink_to(outside := fill(tmp_path / "outside", {}))
    fill(root, {"README/theirs": "x"})
    before = copy_of(root)
    for receipt in agent.receipts():
        assert refusal(agent.undo, receipt.id, force=True) == "changed_after_edit"
    assert (copy_of(root), tree(outside)) == (before, {})


@pytest.mark.parametrize(
    ("how", "code"),
    [
        ({"last": 0}, "invalid_input"),
        ({"last": "1"}, "invalid_input"),
        ({"last": 1, "to": 1}, "invalid_input"),
        ({"to": 10**6}, "out_of_range"),
        ({"receipt": "edit-none"}, "not_found"),
        ({"files": [7]}, "invalid_input"),
        ({"keep": "typo"}, "not_found"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(agent, root, how, code):
    run(agent, "rm README")
    assert refusal(agent.undo, **how) == code
    assert not (root / "README").exists()


def test_an_undo_that_keeps_every_change_does_not_say_that_there_are_none(agent, root):
    run(agent, "rm README")
    assert agent.undo(keep="README").text.startswith("None of this session's edits fits the request.")
    agent.undo()
    assert agent.undo().text.startswith("This session has no edits to undo.")


def mess_up(root, chance):
    """One random change, of any kind."""
    paths = sorted(root.rglob("*"))
    files = [path for path in paths if path.is_file() and not path.is_symlink()]
    directories = [root, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    target = chance.choice(directories) / chance.choice("abcd")
    kind = chance.choice(["write", "write", "same size", "directory", "link", "remove", "move", "mode"])
    if kind == "same size" and files:
        file = chance.choice(files)
        return rewrite_keeping_times(file, chance.randbytes(file.stat().st_size))
    if kind == "mode" and (some := files + directories[1:]):
        return chance.choice(some).chmod(chance.choice([0o700, 0o750, 0o755]))
    shutil.rmtree(target) if target in directories else target.unlink(missing_ok=True)
    if kind == "write":
        target.write_bytes(chance.randbytes(chance.randrange(9)))
    elif kind == "directory":
        target.mkdir()
    elif kind == "link":
        target.symlink_to(chance.choice(["none", "../none"]))
    elif kind == "move" and (movable := [p for p in sorted(root.rglob("*")) if not target.is_relative_to(p)]):
        chance.choice(movable).rename(target)
    return None


def differing(before, after):
    return {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


@pytest.mark.parametrize("with_events", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_undoing_to_any_point_agrees_with_plain_copies(store, root, seed, with_events, monkeypatch):
    if not with_events:
        monkeypatch.setattr(scan, "_events_for", lambda tree: None)
    chance, agent = random.Random(seed), watching(store, fill(root, {"a/b/c": "1", "a/d": "2", "b": "3"}))
    history, exact = [], 0  # of whose step it was, the position before it, and copies before and after
    for step in range(120):
        who, position, before = (
            chance.choice(["agent"] * 4 + ["person", "undo"]),
            agent.position,
            copy_of(root),
        )
        if who == "agent":
            agent.call("sh", lambda: [mess_up(root, chance) for _ in range(chance.randint(1, 3))])
        elif who == "person":
            files = [path for path in sorted(root.rglob("*")) if path.is_file() and not path.is_symlink()]
            chance.choice([*files, *(root / f"own{step}",) * 6]).write_text(f"a person's {step}")
        elif history:
            since = history[-chance.randint(1, 8) :]
            exact += check_undo(
                agent, root, [each for each in history if each[1] >= since[0][1]], (seed, step)
            )
        history.append((who, position, before, copy_of(root)))
    assert exact >= 8
    assert store.check().problems == []


def check_undo(agent, root, since, where):
    now, original, contested, persons = copy_of(root), {}, False, set()
    for who, _, before, after in since:
        changed = differing(before, after)
        if who == "person":
            contested, persons = contested or bool(changed & original.keys()), persons | changed
        else:
            original, persons = {path: before.get(path) for path in changed} | original, persons - changed
    try:
        agent.undo(to=since[0][1], force=True)
    except counterfoil.CounterfoilError as error:
        assert (contested, error.code, copy_of(root)) == (True, "changed_after_edit", now), where
    assert not persons & differing(now, copy_of(root)), where
    if not contested:
        assert copy_of(root) == {path: state for path, state in (now | original).items() if state}, where
    return not contested
