"""What the model is told after a pause, and what it can find after a compaction."""

from tests.support.hosts.steps import Compact, Edit, Read, Shell, mail, recall


def test_the_resumed_model_is_told_once_which_of_the_files_that_it_read_have_changed(host):
    host.write(dict.fromkeys(["changed.txt", "deleted.txt", "same.txt", "own.txt", "unread.txt"], "first\n"))
    host.set_up()
    host.run(
        *map(Read, ["changed.txt", "deleted.txt", "same.txt", "own.txt"]),
        Edit("own.txt", "first", "second"),
        Shell("echo third >> own.txt"),
    )
    host.write({"changed.txt": "other\n", "unread.txt": "other\n", "same.txt": "first\n"})
    (host.project / "deleted.txt").unlink()

    [note] = host.run(resume=True).main[0].notes
    assert "changed.txt" in note and "deleted.txt" in note
    assert not any(name in note for name in ("same.txt", "own.txt", "unread.txt"))
    assert host.run(resume=True).main[-1].notes == [note]


def test_a_line_from_before_a_compaction_is_found_with_recall(host):
    host.write({"ports.txt": "The staging server listens on port 48213.\n"})
    host.add_mail()
    host.set_up()
    host.run(Shell("tr a-z A-Z < ports.txt"), mail("ann@example.com"))
    search = recall(search="STAGING SERVER")
    run = host.run(Shell("true"), Compact(), Shell("true"), search, resume=True)

    before_the_search = run.main[-2]
    assert "48213" not in before_the_search.text
    assert "PORT 48213" in run.result(search)
    [briefing] = before_the_search.notes
    assert "ann@example.com" in briefing and "recall" in briefing
    assert len(briefing) <= 2000
    assert len(host.report("sessions")) == 1
