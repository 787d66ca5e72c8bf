"""What holds for every command, and the demo."""

import argparse
import importlib
import pkgutil
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import counterfoil.cli
from counterfoil.cli._parser import Parser
from tests.support.cli import COUNTERFOIL, cli

MODULES = [found.name for found in pkgutil.iter_modules(counterfoil.cli.__path__) if found.name[0] != "_"]


@pytest.mark.parametrize("name", MODULES)
def test_a_commands_help_has_examples_that_it_accepts(name, monkeypatch):
    def untyped(parser, *flags, type=None, **settings):
        """An example's directories and variables are its reader's, so only its form is checked."""
        return argparse.ArgumentParser.add_argument(parser, *flags, **settings)

    monkeypatch.setattr(Parser, "add_argument", untyped)
    module, command = importlib.import_module(f"counterfoil.cli.{name}"), name.rstrip("_")
    parser = Parser(prog=command, description=module.__doc__)
    module.configure(parser)

    examples = parser.format_help().partition("Examples:")[2].replace("\\\n", "")
    found = re.findall(rf"counterfoil {command}\b(.*)", examples)
    assert found
    for example in found:
        words = shlex.split(example.rstrip(")"), comments=True)
        ends = [at for at, word in enumerate(words) if word in ("|", ">", "<", "&")]
        assert "location" in parser.parse(words[: min(ends, default=None)])[1]


def test_the_overview_names_every_command():
    assert set(re.findall(r"^  (\w+)  +\w", cli("--help").out, re.MULTILINE)) == {
        n.rstrip("_") for n in MODULES
    }


def test_the_manual_names_every_command():
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    assert [name for name in MODULES if not re.search(rf"`{name.rstrip('_')}[ `]", manual)] == []


def test_a_mistyped_command_is_wrong_usage_and_gets_a_suggestion():
    assert "did you mean 'sessions'" in cli("sesions", status=2).err


@pytest.mark.parametrize(("command", "status"), [("scrub <&-", 1), ("check >&- 2>&-", 0)])
def test_a_closed_stream_counts_as_an_empty_one(tmp_path, command, status):
    line = f"{shlex.join(COUNTERFOIL)} {command} --store {shlex.quote(str(tmp_path))}"
    done = subprocess.run(["sh", "-c", line], capture_output=True, text=True)
    assert done.returncode == status
    assert "Traceback" not in done.stderr


def test_the_demo_makes_a_sound_store_of_its_own_and_can_be_played_again(tmp_path):
    played = cli("demo", store=tmp_path / "mine", env={"TMPDIR": str(tmp_path)}).out
    assert "kill -9" in played
    assert "ok: Three runs: one refund, one email." in played
    assert not (tmp_path / "mine").exists()

    location = re.findall(r"--store (\S+)", played)[-1]
    cli("demo", "--store", location, env={"TMPDIR": str(tmp_path)})
    assert cli("check", "--json", store=location).json["ok"]
