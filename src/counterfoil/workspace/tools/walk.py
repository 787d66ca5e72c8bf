"""The files under a directory, nearest first, without those that git would ignore."""

import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from counterfoil.errors import CounterfoilError
from counterfoil.workspace.ignore import Rules, is_ignored, matcher, rules_in
from counterfoil.workspace.mounts.paths import within
from counterfoil.workspace.mounts.storage import Entry
from counterfoil.workspace.mounts.table import MountTable, Place
from counterfoil.workspace.replies import Refusal

_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_ALTERNATIVES = 100


def walk(table: MountTable, start: Place, glob: str | None) -> Iterator[tuple[Place, bool]]:
    """Each place that was looked at, and whether it is a file that is wanted. Links are not followed."""
    wanted = _glob(glob)
    queue = deque([(start, _inherited_rules(table, start))])
    while queue:
        directory, rules = queue.popleft()
        try:
            entries = _entries(table, directory)
        except Refusal as refusal:
            if directory is start and refusal.code == "not_a_directory":
                message = f"{start.shown} is not a directory. Name one, or read a file with read_file."
                raise Refusal("invalid_input", "not_a_directory", message) from None
            if directory is start or refusal.reply.retryable:
                raise table.hiding_the_store(refusal, directory) from refusal.__cause__
            continue
        if ".git" in entries:
            rules = _rules_in(table, directory.path, ".git/info/exclude")  # a repository has its own rules
        if ".gitignore" in entries:
            rules = rules + _rules_in(table, directory.path, ".gitignore")
        for name in sorted(entries.keys() - {".git"}):
            place = table.place(posixpath.join(directory.path, name))
            is_directory = entries[name].kind == "directory"
            if is_ignored(rules, place.path, is_directory):
                continue
            if is_directory:
                queue.append((place, rules if place.inside else []))
            yield place, not is_directory and wanted(within(place.path, start.path) or "")


def _entries(table: MountTable, directory: Place) -> dict[str, Entry]:
    below = filter(None, (within(prefix, directory.path) for prefix in table.mounts))
    mounted = {name: Entry(name, "directory") for name in (path.split("/")[0] for path in below)}
    try:
        with table.refusing(directory.prefix):
            own = table.mounts[directory.prefix].entries(directory.inside)
            return {entry.name: entry for entry in own} | mounted
    except Refusal as refusal:
        if mounted and refusal.code == "not_found":
            return mounted
        raise


def _inherited_rules(table: MountTable, start: Place) -> list[Rules]:
    """The rules from the directories above. None apply inside an ignored one that was asked for by name."""
    rules: list[Rules] = []
    path = start.prefix
    for name in filter(None, start.inside.split("/")):
        rules += _rules_in(table, path, ".git/info/exclude") + _rules_in(table, path, ".gitignore")
        path = posixpath.join(path, name)
        if is_ignored(rules, path, True):
            rules = []
    return rules


def _rules_in(table: MountTable, directory: str, name: str) -> list[Rules]:
    content = None
    with suppress(CounterfoilError):
        content = table.read(table.place(posixpath.join(directory, name)))
    return rules_in(directory, content.data) if content and not content.is_link else []


def _glob(glob: str | None) -> Callable[[str], bool]:
    if not glob:
        return lambda path: True
    tests = [matcher(each + "**" if each.endswith("/") else each) for each in _expanded(glob)]
    if not all(tests):
        message = f"{glob[:80]!a} is not a glob. Give one such as *.py or src/**/*.{{ts,tsx}}."
        raise Refusal("invalid_input", "bad_glob", message)
    return lambda path: any(test(path) for test in tests if test)


def _expanded(glob: str) -> list[str]:
    globs = ["/" + glob[2:] if glob.startswith("./") else glob]
    done: list[str] = []
    while globs:
        each = globs.pop()
        if len(globs) + len(done) > _MOST_ALTERNATIVES:
            raise Refusal("invalid_input", "bad_glob", "The glob has too many alternatives. Split it.")
        if found := _ALTERNATIVES.search(each):
            globs += [each[: found.start()] + choice + each[found.end() :] for choice in found[1].split(",")]
        else:
            done.append(each)
    return done
