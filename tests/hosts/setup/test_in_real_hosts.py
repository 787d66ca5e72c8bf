"""The choices of `setup` that depend on how each real host merges its settings and passes variables on."""

import pytest

from tests.support import hosts
from tests.support.hosts.steps import Shell


def commands(host, *options):
    calls = host.report("calls", *options)
    return sorted(call["arguments"]["command"] for call in calls if "command" in call["arguments"])


@pytest.mark.parametrize("name", hosts.HOSTS)
def test_a_projects_setup_beside_the_users_records_each_call_once_in_the_projects_store(name, tmp_path):
    with hosts.start(name, tmp_path) as host:
        host.counterfoil("setup", name)
        host.set_up("--project", "--store", tmp_path / "own")
        host.run(Shell("echo a"), Shell("echo a"))
        assert commands(host, "--store", tmp_path / "own") == commands(host) == ["echo a", "echo a"]
        assert host.report("sessions", "--store", host.home / ".local/state/counterfoil") == []
        assert host.report("doctor")["ok"]


@pytest.mark.parametrize("name", ["claude-code", "codex"])  # whose hooks go through the server
def test_a_projects_setup_works_alone_and_can_be_paused_and_removed(name, tmp_path):
    with hosts.start(name, tmp_path) as host:
        host.set_up("--project")
        host.run(Shell("echo on"))
        host.env["COUNTERFOIL_OFF"] = "1"
        assert "paused" in host.run(Shell("echo paused")).results[0]
        del host.env["COUNTERFOIL_OFF"]
        host.counterfoil("setup", "--remove", "--project")
        host.run(Shell("echo removed"))
        assert commands(host) == ["echo on"]
        assert [path.name for path in host.project.iterdir()] == [".git"]
