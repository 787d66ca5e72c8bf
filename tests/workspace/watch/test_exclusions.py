import json
from pathlib import Path

import pytest

from counterfoil.workspace.exclusions import is_within
from tests.support.watching import GIT, named, run, shell, watching


def exclude(directory):
    (ours := Path.home() / ".counterfoil").mkdir(exist_ok=True)
    (ours / "setups.json").write_text(json.dumps({"excluded": [str(directory)]}))


@pytest.mark.sqlite
@pytest.mark.parametrize("was_watched", [False, True])
def test_an_excluded_project_below_a_watched_directory_is_not_copied(store, tmp_path, location, was_watched):
    (client := (root := tmp_path.resolve() / "work") / "clients/one").mkdir(parents=True)
    session = watching(store, root)
    if was_watched:
        run(session, "true")
    exclude(client)
    (client / "plan.txt").write_text("confidential-plan")
    run(session, "echo more >> clients/one/plan.txt; echo my-own-$((1+1)) > mine.txt")

    assert [named(receipt, root) for receipt in session.receipts()] == [["mine.txt"]]
    stored = b"".join(path.read_bytes() for path in Path(location).glob("counterfoil.db*"))
    assert b"my-own-2" in stored
    assert b"confidential-plan" not in stored


def test_a_worktree_of_an_excluded_repository_is_part_of_it(tmp_path):
    for name in ("private", "open"):
        (repository := tmp_path / name).mkdir()
        shell(repository, f"git init; {GIT} commit --allow-empty -m a; {GIT} worktree add ../{name}-tree")
    found = [
        is_within(tmp_path / f"{name}-tree/src", [str(tmp_path / "private")]) for name in ("private", "open")
    ]
    assert found == [True, False]
