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
from tests.release import surface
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


def test_every_help_has_an_example_explains_each_argument_and_fits_a_narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    helps = {"": cli("help").out}
    for name, parser in surface.commands():
        helps[name] = parser.format_help()
        assert [action.dest for action in parser._actions if not (action.help or action.choices)] == []
    for name, text in helps.items():
        about, _, examples = text.partition("Examples:")
        assert f"counterfoil {name}" in examples
        assert [line for line in about.splitlines() if len(line) > 80] == []


def test_help_before_a_command_gives_its_help():
    assert cli("help", "token", "list").out == cli("token", "list", "--help").out


def test_a_mistyped_store_never_answers_as_if_all_were_fine(tmp_path):
    assert "no_store" in cli("token", "revoke", "abc", store=tmp_path / "typo", status=1).err
    assert "a new one was made" in cli("conversations", "purge", "doc:a", store=tmp_path / "typo").err
    assert cli("conversations", "purge", "doc:a", store=tmp_path / "typo").err == ""


def test_a_refused_file_names_the_flag_that_helps(location, tmp_path):
    (file := tmp_path / "run.json").write_text('[{"role": "user", "content": "Go."}]')
    assert (
        "--set-limit" in cli("import", file, "--set-limit", "session_bytes=9", store=location, status=1).err
    )
    cli("import", file, store=location)
    snapshot = cli("snapshot", "run", "-", store=location).stdout
    assert "--session" in cli("restore", "-", stdin=snapshot, store=location, status=1).err
    small = ("--session", "b", "--set-limit", "snapshot_bytes=9")
    assert "too_large" in cli("restore", "-", *small, stdin=snapshot, store=location, status=1).err


def test_the_manual_names_every_command():
    manual = (Path(__file__).parents[2] / "docs/reference/command-line.md").read_text()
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
