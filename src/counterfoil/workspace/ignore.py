"""Git's rules for what is ignored, matched in linear time."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import re2
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from counterfoil.values import valid_unicode
from counterfoil.workspace.text.file_text import decode

_QUIET = re2.Options()
_QUIET.log_errors = False
_RULES_PER_SET = 200  # far more would outgrow an automaton's memory


class Rules(NamedTuple):
    """Lines of an ignore file, all tried at once. Their paths start after `start` characters."""

    start: int
    patterns: re2.Set
    lines: list[str]


def rules_in(directory: str, data: bytes) -> list[Rules]:
    """Those of the ignore file that holds `data`. `directory` is spelled as the paths to test will be."""
    start = len(directory.rstrip("/")) + 1 if directory else 0
    return [Rules(start, *each) for each in _compiled(data)]


@lru_cache(maxsize=256)
def _compiled(data: bytes) -> list[tuple[re2.Set, list[str]]]:
    text = decode(data)
    sets: list[tuple[re2.Set, list[str]]] = []
    for line in text.plain.split("\n") if text else ():
        line = line if line.endswith("\\ ") else line.rstrip(" ")
        if line.startswith("#") or not (source := _regex(line.removeprefix("!"))):
            continue
        if not sets or len(sets[-1][1]) == _RULES_PER_SET:
            sets.append((re2.Set.SearchSet(_QUIET), []))
        try:
            sets[-1][0].Add(source)
        except re2.error:
            continue
        sets[-1][1].append(line)
    for patterns, _ in sets:
        patterns.Compile()
    return sets


def is_ignored(rules: Sequence[Rules], path: str, is_directory: bool) -> bool:
    """The last line that names the path decides."""
    for start, patterns, lines in reversed(rules):
        for at in sorted(patterns.Match(valid_unicode(path[start:]) + "\x00") or (), reverse=True):
            if is_directory or not lines[at].endswith("/"):
                return not lines[at].startswith("!")
    return False


def matcher(pattern: str) -> Callable[[str], object] | None:
    """A test of paths against one pattern, or None if that is not valid."""
    try:
        search = re2.compile(source, _QUIET).search if (source := _regex(pattern)) else None
    except re2.error:
        return None
    return search and (lambda path: search(valid_unicode(path) + "\x00"))


def _regex(pattern: str) -> str | None:
    """For whether the pattern names a path itself, not just a directory above it."""
    pattern = valid_unicode(pattern).removesuffix("/")
    # pathspec's patterns also match all that lies below. A last character that no name has stops that.
    marked = pattern + "/*" if pattern.endswith("/**") else pattern
    try:
        source, _ = GitIgnoreSpecPattern.pattern_to_regex(re.sub(r"^[#!]", r"\\\g<0>", marked) + "\x00")
    except ValueError:
        return None
    return source if pattern else None
