import importlib
import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

from counterfoil.db.migrations import MIGRATIONS
from counterfoil.ledger.events import KINDS

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
MOST_WORDS = 27_000


def examples(page):
    """A guide's programs run in its terminal session, in tests/guides."""
    return page.parent.name != "guides" and re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        for title in re.findall(r"(?m)^#+ (.*)", prose)
    }


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_STORE", str(tmp_path / "default"))
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    (tmp_path / "examples.py").write_text("\n".join(examples(page)))
    ran = subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if page not in readme] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in ROOT.glob("docs/**/*.md")) <= MOST_WORDS


def test_the_format_names_every_kind_of_event_and_every_table():
    for module in ROOT.glob("src/counterfoil/*/events.py"):
        importlib.import_module(f"counterfoil.{module.parent.name}.events")
    tables = re.findall(r"CREATE TABLE (\w+)", " ".join(itertools.chain(*MIGRATIONS)))
    text = (ROOT / "docs/format.md").read_text()
    assert [name for name in (*KINDS, *tables) if f"`{name}`" not in text] == []
