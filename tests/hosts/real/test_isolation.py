"""The conditions on which the tests may run a coding agent at all."""

import os

import pytest

from tests.support import hosts, programs
from tests.support.hosts.steps import Shell


def test_a_host_has_loopback_alone_and_nothing_of_the_testers_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTERS_SECRET", "hunter2")
    with hosts.start("claude-code", tmp_path) as host:
        devices, variables = host.run(Shell("tail -n +3 /proc/net/dev | cut -d: -f1"), Shell("env")).results
    assert devices.split() == ["lo"]
    assert "hunter2" not in variables
    assert f"HOME={host.home}" in variables.splitlines()


def test_what_a_host_leaves_running_ends_with_the_test(tmp_path):
    with hosts.start("claude-code", tmp_path) as host:
        survivor = host.spawn(["sleep", "1000"])
        host.wait_until(lambda: survivor.pid in host.namespace.processes())
    assert survivor.wait() == -9


def test_without_a_namespace_no_host_is_run(tmp_path, monkeypatch):
    refusing = tmp_path / "unshare"
    refusing.write_text("#!/bin/sh\necho 'Operation not permitted' >&2; exit 1\n")
    refusing.chmod(0o755)
    monkeypatch.setattr(os, "defpath", str(tmp_path) + os.pathsep + os.defpath)
    monkeypatch.delenv(programs.NO_SKIPS, raising=False)
    with pytest.raises(pytest.skip.Exception, match="Operation not permitted"):
        hosts.start("codex", tmp_path / "here")
    monkeypatch.setenv(programs.NO_SKIPS, "1")
    with pytest.raises(programs.Missing, match="Operation not permitted"):
        hosts.start("codex", tmp_path / "ci")
