"""The logs that a host wrote without Counterfoil come in as what happened."""

from tests.support.hosts.steps import Agent, Compact, Edit, Read, Say, Shell, mail


def test_a_hosts_own_log_comes_in_with_the_calls_and_statuses_that_its_model_made(host):
    host.write({"app.py": "old line\n"})
    host.add_mail()
    host.run(
        Shell("echo works"),
        Shell("echo breaks; exit 3"),
        Read("app.py"),
        Edit("app.py", "old line", "new line"),
        mail("ann@example.com"),
        Agent([Shell("echo child")]),
        Say("The first part is done."),
        prompt="Mend the flaky checkout.",
    )
    host.counterfoil("sync")
    host.run(
        Shell("echo early"),
        Compact(),
        Shell("touch reached; sleep 100"),
        resume=True,
        kill_when=(host.project / "reached").exists,
    )
    host.run(Shell("echo late"), resume=True)
    logs = {log: log.read_bytes() for log in host.logs()}
    host.counterfoil("sync")

    expected = {
        "echo works": ["completed"],
        "echo breaks": ["failed"],
        "app.py": ["completed", "completed"],
        "ann@example.com": ["completed"],
        "echo child": ["completed"],
        "echo early": ["completed"],
        "touch reached": ["unknown"],
        "echo late": ["completed"],
    }
    listed = host.listed(["exec ", *expected])
    if host.name == "codex":  # its scripts are calls too, and of a killed command it logs only the script
        assert listed.pop("exec ").count("unknown") == 1
        del expected["touch reached"]
    assert {text: listed.get(text) for text in expected} == expected
    assert {log: log.read_bytes() for log in host.logs()} == logs
    parent, child = sorted(host.report("sessions"), key=lambda session: bool(session["parent"]))
    assert child["parent"] == parent["name"]
    assert parent["labels"].items() >= {"host": host.name, "project": str(host.project)}.items()
    assert "Mend the flaky checkout." in parent["labels"]["title"]
    assert host.report("resolve") == []
    host.counterfoil("check")
    assert "The first part is done." in host.counterfoil("export", "--history", parent["name"]).stdout
