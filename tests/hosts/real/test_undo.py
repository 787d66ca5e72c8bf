"""What an agent does to a project with its host's own tools can be taken back."""

import os

from tests.support.hosts.steps import Edit, Read, Shell

DAMAGE = "rm -r vendor && sed -i s/stable/broken/ run.sh && echo TOKEN=lost > .env"


def tree(root):
    """Each path with its mode, and its bytes or the target of its link."""
    found = {}
    for path in root.rglob("*"):
        content = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[str(path.relative_to(root))] = (path.lstat().st_mode, content)
    found.pop(".git/opencode", None)  # that host's own note of the project
    return found


def lay_out(host):
    host.write({f"vendor/{n // 100}/{n}.py": f"NUMBER = {n}\n" for n in range(2000)})
    host.write({"app.py": "old line\n", "run.sh": "echo stable\n", ".gitignore": ".env\n"})
    host.write({".env": "TOKEN=s3cret-value\n"})
    (host.project / "vendor/logo.bin").write_bytes(os.urandom(5000))
    (host.project / "vendor/empty").mkdir(0o750)
    (host.project / "vendor/latest").symlink_to("19")
    for path, mode in {"run.sh": 0o755, ".env": 0o600, "vendor/3/300.py": 0o640}.items():
        (host.project / path).chmod(mode)
    host.execute("git", "add", "app.py", "run.sh", ".gitignore")
    host.execute(
        "git", "-c", "user.name=Owner", "-c", "user.email=owner@example.com", "commit", "-m", "Start"
    )


def test_a_destructive_command_is_undone_and_then_the_edit_before_it(host):
    lay_out(host)
    host.set_up()
    start = tree(host.project)
    edited = start | {"app.py": (start["app.py"][0], b"new line\n")}

    host.run(Read("app.py"), Edit("app.py", "old line", "new line"), Shell(DAMAGE))
    assert not (host.project / "vendor").exists()
    assert (host.project / ".env").read_text() == "TOKEN=lost\n"

    host.counterfoil("undo", ".", "--last")
    assert tree(host.project) == edited
    host.counterfoil("undo", ".")
    assert tree(host.project) == start

    told = host.run(resume=True).main[0]
    [note] = told.notes
    assert "undo" in note.lower() or "undid" in note.lower()
    assert "app.py" in note
    assert "s3cret-value" not in told.text + host.counterfoil("export", ".").stdout
