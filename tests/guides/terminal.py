"""Plays a guide: saves its programs, types its commands at a terminal, and compares what they print.

In a `console` block a line that starts with `$ ` is a command, and `...` stands for any lines. Times and
random names may differ, and a later command gets the real name in place of the guide's. A `python` block
whose first line is a comment with a file's name is saved as that file.
"""

import os
import pty
import re
import shlex
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

GUIDES = Path(__file__).parents[2] / "docs/guides"

_NAME = re.compile(r"\b(?:call-|edit-|cf_)[a-z0-9]{10,}\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
_TIME = r"\d{4}-\d\d-\d\d|\b\d\d:\d\d(?::\d\d)?|\b[\d.]+ ?m?s\b|<1 ms|just now"
_VARIES = re.compile(rf"{_TIME}|\d+(?= events|  \d\d:\d\d)")  # and positions, since hooks race with a log
_ESCAPES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


class Terminal:
    """`spawn(words, **options)` starts a process in `directory`, with the reader's environment."""

    def __init__(self, spawn, directory, home):
        self.spawn, self.directory, self.home = spawn, directory, home
        self.names, self.variables = {}, home / "variables.sh"
        self.variables.write_text("export NO_COLOR=1\n")

    def play(self, guide, **stand_ins):
        """A stand-in gets the words of each command of its name, and returns what that printed."""
        blocks = re.findall(r"(?ms)^```(console|python)\n(.*?)^```", (GUIDES / guide).read_text())
        faults = []
        for kind, block in blocks:
            if named := kind == "python" and re.match(r"# (\w+\.py)\n", block):
                (self.directory / named[1]).write_text(block)
            for command, expected in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
                command = _NAME.sub(lambda name: self.names.get(name[0], name[0]), command)
                stand_in = stand_ins.get(command.split()[0])
                printed = stand_in(shlex.split(command)) if stand_in else self.type(command)
                if not self._agrees(expected, printed):
                    faults.append(f"$ {command}\n{printed}")
        assert not faults, "The guide shows something else for:\n" + "\n".join(faults)

    def type(self, command):
        state = shlex.quote(str(self.variables))
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (50, 100))
        words = ["bash", "-c", f". {state}\n{command}\nexport -p > {state}"]
        process = self.spawn(words, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs)
        os.close(theirs)
        printed = b""
        with os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):  # its end is an error on Linux
            while more := screen.read(65536):
                printed += more
        process.wait()
        shown = printed.decode().replace(str(self.directory), "/home/you/shop")
        return _left_on_screen(shown.replace(str(self.home), "/home/you"))

    def _agrees(self, expected, printed):
        parts = [_pattern(part) for part in re.split(r"(?m)^ *\.\.\.\n", expected)]
        if found := re.fullmatch(r"\s*" + r".*?".join(parts), printed, re.DOTALL):
            self.names |= dict(zip(_NAME.findall(expected), found.groups(), strict=True))
        return found


def _pattern(text):
    """The width of a column depends on what varies, so any white space will do."""
    pieces = re.split(f"({_NAME.pattern}|{_VARIES.pattern})", text)
    pattern = ""
    for literal, varying in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        pattern += r"\s*".join(map(re.escape, re.split(r"\s+", literal)))
        if varying:
            pattern += f"({_NAME.pattern})" if _NAME.fullmatch(varying) else f"(?:{_VARIES.pattern})"
    return pattern


def _left_on_screen(output):
    """A progress bar goes back up its line, and erases it."""
    output = re.sub(r"(?s)\x1b\[\?25l.*?\x1b\[\?25h(?:\r\x1b\[1A\x1b\[2K)*", "", output.replace("\r\n", "\n"))
    return _ESCAPES.sub("", output).replace("\r", "")
