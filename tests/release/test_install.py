"""Counterfoil as a user gets it: installed with no extras, and run outside the checkout."""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from mcp import Client, StdioServerParameters

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=Path(sys.executable).parent) or "uv"


def run(*command, cwd):
    ran = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def wheel(home):
    run(UV, "build", "--wheel", "--out-dir", home, cwd=ROOT)
    return next(home.glob("*.whl"))


def git_url(home):
    """A repository of its own, so that what is tested is the tree as it stands, committed or not."""
    source = home / "source"
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for step in (("init",), ("add", "."), ("commit", "--message", "Test")):
        run(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


async def read_through_wrap_and_serve(program, home):
    serve = [program, "serve", "--store", "inner", "--root", "."]
    server = StdioServerParameters(command=program, args=["wrap", "--store", "outer", "--", *serve], cwd=home)
    async with Client(server) as client:
        return (await client.call_tool("read_file", {"path": "note.txt"})).content[0].text


@pytest.mark.parametrize("source", [pytest.param(wheel, marks=pytest.mark.soak), git_url])
def test_demo_wrap_serve_and_ui_run_from_a_plain_install(source, tmp_path):
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--python", "env", source(tmp_path), cwd=tmp_path)
    program = str(tmp_path / "env/bin/counterfoil")
    (tmp_path / "note.txt").write_text("Installed.")

    assert "counterfoil ui" in run(program, "demo", "--store", "demo", cwd=tmp_path)
    assert "Installed." in asyncio.run(read_through_wrap_and_serve(program, tmp_path))
    command = [program, "ui", "--store", "demo", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = next(found[0] for line in ui.stdout if (found := re.search(r"http://\S+", line)))
            with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
                page = browser.get(link)
                assert "demo-" in page.text
                assert browser.get(page.url.join("/inspector.css")).status_code == 200
        finally:
            ui.terminate()
