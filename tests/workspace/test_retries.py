import threading
from concurrent.futures import ThreadPoolExecutor

import counterfoil
from counterfoil import Limits
from tests.support.chat import asks, assert_valid, results_in
from tests.support.crashes import exit_status, forked
from tests.support.files import change, edit, fill, refusal, tree

INSERT = change("f", "a\n", "a\nb\n")


def test_a_retried_insert_replays_and_writes_nothing_even_after_a_read(workspace, given, root):
    given({"f": "a\n"})
    first = edit(workspace, INSERT)
    written = (root / "f").stat()
    workspace.read("f")
    again = edit(workspace, {**INSERT, "path": "/repo/./f", "all": False})
    assert (first.replayed, again.replayed, again.receipt) == (False, True, first.receipt)
    assert (again.status, again.data["applied"]) == ("completed", False)
    assert "Already applied" in again.text
    assert (tree(root), (root / "f").stat().st_ino) == ({"f": b"a\nb\n"}, written.st_ino)


def test_every_kind_of_edit_replays(workspace, given, root):
    given({"a": "1", "b": "2", "d/x": "3", "e/y": "4"})
    for tool, arguments in [
        ("write_file", {"path": "new/c", "content": "5"}),
        ("move_file", {"source": "a", "destination": "z"}),
        ("delete_file", {"path": "b"}),
        ("move_file", {"source": "d", "destination": "moved"}),
        ("delete_file", {"path": "e", "recursive": True}),
    ]:
        assert [workspace.call(tool, arguments).replayed for _ in range(2)] == [False, True], tool
    assert tree(root) == {"new/c": b"5", "z": b"1", "moved/x": b"3"}


def test_a_directory_with_new_files_is_deleted_anew(workspace, given, root):
    given({"d/x": "1"})
    workspace.delete("d", recursive=True)
    workspace.write("d/y", "2")
    assert not workspace.delete("d", recursive=True).replayed
    assert tree(root) == {}


def test_a_retry_after_an_unseen_change_is_a_conflict_and_after_a_read_a_new_edit(workspace, given, root):
    given({"f": "a\n"})
    first = edit(workspace, INSERT)
    (root / "f").write_text("a\n")
    retry = edit(workspace, INSERT)
    assert (retry.status, retry.code, retry.required_reads) == ("conflict", "changed_after_edit", ["f"])
    assert retry.data["prior_applied"] and tree(root) == {"f": b"a\n"}
    workspace.read("f")
    anew = edit(workspace, INSERT)
    assert not anew.replayed and first.receipt in anew.text


def test_there_and_back_and_there_again_works(workspace, given, root):
    given({"f": "A"})
    for old, new in ("AB", "BA", "AB", "BA"):
        assert workspace.edit([change("f", old, new)]).data["applied"]
        assert tree(root) == {"f": new.encode()}


def test_the_window_closes_and_a_key_never_does(location, root):
    fill(root, {"f": "a\n"})
    with counterfoil.open(location, limits=Limits(retry_window_seconds=0)) as store:
        workspace = store.session("s").workspace({"/repo": root})
        workspace.read("f")
        assert [workspace.edit([INSERT], key=key).replayed for key in ("k", "k", None, "k")] == [
            False,
            True,
        ] * 2
        assert refusal(workspace.edit, [change("f", "a", "c")], key="k") == "identity_mismatch"
        assert tree(root) == {"f": b"a\nb\nb\n"}
        (root / "f").write_text("a\n")
        assert refusal(workspace.edit, [INSERT], key="k") == "changed_after_edit"
        workspace.read("f")
        assert [edit(workspace, change("f", "?", "!")).data["attempt"] for _ in "123"] == [1, 1, 1]


def test_a_models_key_counts_in_its_session_and_a_programs_across_them(store, root):
    fill(root, {"f": "a\n"})
    one, two = (store.session(name).workspace({"/repo": root}) for name in "12")
    for workspace in (one, two):
        workspace.read("f")
        assert not edit(workspace, INSERT, key="step-1").replayed
    arguments = {"path": "g", "content": "x"}
    assert [each.call("write_file", arguments, key="job").replayed for each in (one, two)] == [False, True]
    assert two.call("write_file", {"path": "g", "content": "y"}, key="job").code == "identity_mismatch"
    (root / "g").write_text("later")
    assert one.call("write_file", arguments, key="job").code == "changed_after_edit"


def test_only_a_key_makes_an_append_a_retry(workspace, root):
    fill(root, {"log": b"one\r\n"})
    for key in (None, None, "k", "k"):
        workspace.append("log", "line\n", key=key)
    assert tree(root) == {"log": b"one\r\n" + b"line\r\n" * 3}
    assert refusal(workspace.write, "log", "") == "needs_read"


def test_identical_edits_in_flight_run_once_and_all_get_the_result(workspace, given, root):
    given({"f": "a\n"})
    together = threading.Barrier(8)

    def send(_):
        together.wait()
        return edit(workspace, INSERT)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(send, range(8)))
    assert sorted(reply.replayed for reply in replies) == [False] + [True] * 7
    assert len({reply.receipt for reply in replies}) == 1
    assert tree(root) == {"f": b"a\nb\n"}


def test_two_processes_apply_200_edits_of_one_file_once_each(tmp_path, root):
    fill(root, {"f": "end\n"})

    def work(name):
        with counterfoil.open(tmp_path / "store") as store:
            workspace = store.session(name).workspace({"/repo": root})
            for number in range(100):
                while (reply := edit(workspace, change("f", "end\n", f"{name}{number}\nend\n"))).is_error:
                    assert reply.code in ("needs_read", "file_changed"), reply
                    workspace.read("f")

    workers = [forked(lambda name=name: work(name)) for name in "ab"]
    assert [exit_status(worker) for worker in workers] == [0, 0]
    lines = (root / "f").read_text().split()
    assert sorted(lines) == sorted(["end", *(f"{name}{number}" for name in "ab" for number in range(100))])
    assert list(tree(root)) == ["f"]


def test_run_pending_answers_a_models_file_calls_in_order(session, workspace, root):
    fill(root, {"f": "a\n"})
    editing = ("edit_files", {"edits": [INSERT]})
    session.add(asks(("1", *editing), ("2", "read_file", {"path": "f"}), ("3", *editing)))
    results = session.run_pending(workspace.functions())
    assert [result.status for result in results] == ["failed", "completed", "completed"]
    assert_valid(session.view())
    assert "You have not read f" in results_in(session.view())[0]
    assert [tool["function"]["name"] for tool in workspace.tools()] == list(workspace.functions())


def test_a_call_under_a_providers_id_answers_its_message_once(session, workspace, given, root):
    given({"f": "a\n"})
    session.add(asks(("call_0", "edit_files", {"edits": [INSERT]})))
    first, again = (workspace.call("edit_files", {"edits": [INSERT]}, id="call_0") for _ in range(2))
    assert results_in(session.view()) == [first.text]
    assert (again.replayed, again.receipt, tree(root)) == (True, first.receipt, {"f": b"a\nb\n"})
