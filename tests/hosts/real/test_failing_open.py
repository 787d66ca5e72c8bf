"""Whatever is wrong with Counterfoil, the agent's calls run."""

import json
import os
import shutil
import signal
import site
import venv

from tests.support.hosts.steps import Shell, mail, meanwhile


def ran(host):
    return (host.project / "ran").read_text().split()


def mark(word):
    return Shell(f"echo {word} >> ran")


def kill_the_resident(host):
    pid = json.loads(host.counterfoil("doctor", "--json", check=False).stdout)["resident"]["pid"]
    assert pid in host.namespace.processes()
    os.kill(pid, signal.SIGKILL)
    host.wait_until(lambda: pid not in host.namespace.processes())


def complaint(host):
    done = host.counterfoil("doctor", check=False)
    assert done.returncode == 1, done.stdout
    return done.stdout + done.stderr


def test_calls_run_with_the_store_read_only_or_full_and_the_resident_process_killed(host):
    disk = host.root / "disk"
    disk.mkdir()
    host.execute("mount", "-t", "tmpfs", "-o", "size=20m", "none", disk)
    host.add_mail()
    host.set_up("--store", disk / "store")

    host.execute("mount", "-o", "remount,ro", disk)
    run = host.run(mark("read-only"), mail("ann@example.com"))
    assert "read-only" in complaint(host)
    assert not run.main[-1].notes

    def fill():
        host.execute("cp", "/dev/zero", disk / "filler", check=False)

    def make_room():
        complaints.append(complaint(host))
        host.execute("rm", disk / "filler")

    complaints = []
    host.execute("mount", "-o", "remount,rw", disk)
    host.run(
        mark("mended"),
        meanwhile(lambda: kill_the_resident(host), mark("killed")),
        meanwhile(fill, mark("full")),
        mail("bob@example.com"),
        meanwhile(make_room, mark("emptied")),
        resume=True,
    )
    assert ran(host) == ["read-only", "mended", "killed", "full", "emptied"]
    assert host.sent == ["ann@example.com", "bob@example.com"]
    assert "full" in complaints[0] or "space" in complaints[0]
    expected = {f"echo {word}": ["completed"] for word in ("mended", "killed", "emptied")}
    assert host.listed(expected).items() >= expected.items()
    host.counterfoil("check")


def install(directory):
    """Another Python with Counterfoil, which can be taken away."""
    venv.create(directory, symlinks=True)
    [packages] = directory.glob("lib/*/site-packages")
    (packages / "tests.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    return [directory / "bin/python", "-m", "counterfoil"]


def test_calls_run_with_counterfoil_gone_and_setup_mends_it_with_no_new_approval(host):
    host.execute(*install(host.root / "old"), "setup", host.name)
    host.approve()
    shutil.rmtree(host.root / "old")
    run = host.run(mark("gone"))
    assert "counterfoil setup" in complaint(host)
    assert not run.main[-1].notes

    host.counterfoil("setup", host.name)
    host.run(mark("mended"))
    assert ran(host) == ["gone", "mended"]
    assert host.statuses("echo mended") == ["completed"]
    host.counterfoil("doctor")
