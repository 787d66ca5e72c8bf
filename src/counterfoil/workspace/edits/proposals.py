"""What each kind of edit asks for, and what it would make of the files as they are. Nothing here writes."""

import posixpath
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

from counterfoil.artifacts.bodies.read import counted
from counterfoil.outcomes import action
from counterfoil.values import digest
from counterfoil.workspace.edits.commit import EditPlan
from counterfoil.workspace.mounts.paths import joined, within
from counterfoil.workspace.mounts.storage import Content
from counterfoil.workspace.mounts.table import FileSwap, MountTable, Place
from counterfoil.workspace.replies import Refusal, listed
from counterfoil.workspace.text import diff
from counterfoil.workspace.text.file_text import FileText, decode, overwritten
from counterfoil.workspace.text.match import Miss, Overgrown, Replacement, Revision

Files = Mapping[Place, Content | None]

_NAMES_SHOWN = 10


@dataclass(frozen=True)
class Tree:
    """`details` are the fields of the intent that say what goes besides the files."""

    files: list[Place]
    details: dict[str, Any]


def tree_at(table: MountTable, top: Place, most_files: int) -> Tree | None:
    """None unless it is a directory. What a nested mount holds or hides is no part of it."""
    files: list[Place] = []
    directories = [top]
    for directory in directories:
        try:
            with table.refusing(top.prefix):
                entries = sorted(
                    table.mounts[top.prefix].entries(directory.inside), key=lambda entry: entry.name
                )
        except Refusal as refusal:
            if directory is top and refusal.code in ("not_found", "not_a_directory", "bad_link"):
                return None
            if refusal.code != "not_found":
                raise
            continue
        for entry in entries:
            if (place := table.place(joined(directory.path, entry.name))).prefix == top.prefix:
                (directories if entry.kind == "directory" else files).append(place)
        if len(files) > most_files:
            raise too_many_files(most_files, f"{top.shown} holds more")
    if not files:
        return None
    return Tree(files, {"removes": [table.location_of(each) for each in directories], "drops": top.path})


def is_directory(table: MountTable, place: Place) -> bool:
    try:
        table.read(place)
    except Refusal as refusal:
        return refusal.code == "is_directory"
    return False


def too_many_files(most: int, instead: str) -> Refusal:
    message = f"One call may change {most} files, and {instead}. Nothing was written. Split the call."
    return Refusal("invalid_input", "too_many_files", message)


@dataclass(frozen=True)
class Proposal:
    """`arguments` are canonical: the same however the call spelled its paths and defaults."""

    tool: str
    arguments: object
    places: Sequence[Place]
    must_read: Sequence[Place]
    plan: Callable[[Files], EditPlan]
    carried: Sequence[Place] = ()  # these move with their directory, and need no read

    @cached_property
    def fingerprint(self) -> bytes:
        return digest(self.tool, self.arguments)


class Misses(Exception):
    """For each file, the first of its replacements that failed to match."""

    def __init__(self, found: Mapping[Place, tuple[str, str]]) -> None:
        self.found = found  # a code and a sentence


Vet = Callable[[str, str, str], None]  # refuses new text, given the path and the text that was there


def writing(place: Place, content: str | bytes, encoding: str | None, vet: Vet) -> Proposal:
    def plan(files: Files) -> EditPlan:
        before = files[place]
        old = decode(before.data if before else b"", encoding)
        if isinstance(content, bytes):
            vet(content.decode("latin-1"), place.shown, before.data.decode("latin-1") if before else "")
            data, new = content, None
        else:
            if old is None:
                raise _binary(place)
            vet(content, place.shown, old.plain)
            new = overwritten(old, content, place.shown)
            data = old.bytes_of(new.raw)
        rows = [f"{'Wrote' if before else 'Created'} {place.shown} ({counted(len(data), 'byte')})."]
        if before and before.data == data:
            rows = [f"{place.shown} already holds this content."]
        elif before and old and new:
            rows += diff.between(old.plain, new.plain)
        return EditPlan([FileSwap(place, before, Content(data))], diff.shortened(rows))

    # The content goes in by its hash, which is far cheaper than its canonical form.
    given = Content(content if isinstance(content, bytes) else content.encode("utf-8", "surrogatepass"))
    arguments = [place.path, given.sha256, isinstance(content, str), *filter(None, [encoding])]
    return Proposal("write_file", arguments, [place], [place], plan)


def appending(
    place: Place, content: str | bytes, key: str | None, encoding: str | None, vet: Vet
) -> Proposal:
    def plan(files: Files) -> EditPlan:
        before = files[place]
        if isinstance(content, bytes):
            vet(content.decode("latin-1"), place.shown, "")
            data = (before.data if before else b"") + content
        else:
            old = _text(place, before or Content(b""), encoding)
            vet(content, place.shown, "")
            old.admit("", content, place.shown)
            data = old.bytes_of(old.raw + old.with_own_endings(content, len(old.raw), len(old.raw)))
        return EditPlan([FileSwap(place, before, Content(data))], f"Appended to {place.shown}.")

    # A log may well get the same line twice, so only a key makes an append a retry.
    return Proposal("append", [place.path, content, key or secrets.token_hex()], [place], [], plan)


def editing(
    edits: Sequence[tuple[Place, Replacement]], encodings: Mapping[Place, str], vet: Vet, most_bytes: int
) -> Proposal:
    by_place: dict[Place, list[tuple[int, Replacement]]] = {}
    for number, (place, replacement) in enumerate(edits, 1):
        by_place.setdefault(place, []).append((number, replacement))

    def plan(files: Files) -> EditPlan:
        texts, revisions, misses = {}, {}, {}
        for place, replacements in by_place.items():
            text = texts[place] = _text(place, files[place], encodings.get(place))
            revision = revisions[place] = Revision(text, most_bytes)
            for number, replacement in replacements:
                vet(replacement.new, place.shown, revision.text.plain)
                text.admit(replacement.old, replacement.new, place.shown)
                try:
                    revision.apply(replacement)
                except Overgrown:
                    raise too_large(place, most_bytes) from None
                except Miss as miss:
                    which = f"edit {number}" if len(edits) > 1 else ""
                    misses[place] = (
                        miss.code,
                        f"{place.shown}{which and ', '}{which}: `old` {miss.explanation}",
                    )
                    break
        if misses:
            raise Misses(misses)
        changes = [
            FileSwap(place, files[place], Content(texts[place].bytes_of(each.text.raw)))
            for place, each in revisions.items()
        ]
        return EditPlan(changes, _edit_summary(revisions))

    arguments = {place.path: [astuple(each) for _, each in numbered] for place, numbered in by_place.items()}
    for place, encoding in encodings.items():
        arguments[place.path].append((encoding,))
    return Proposal("edit_files", arguments, list(by_place), list(by_place), plan)


def _edit_summary(revisions: Mapping[Place, Revision]) -> str:
    names = listed((place.shown for place in revisions), _NAMES_SHOWN)
    places = sum(revision.places for revision in revisions.values())
    rows = []
    for place, revision in revisions.items():
        rows += [f"--- {place.shown}"] * (len(revisions) > 1) + revision.diff
    return f"Edited {names} ({counted(places, 'replacement')}).\n{diff.shortened(rows)}"


def moving(
    source: Place, destination: Place, tree: Tree | None, table: MountTable, *, names_directory: bool
) -> Proposal:
    if within(destination.path, source.path) is not None:
        message = f"{source.shown} cannot be moved onto or into itself. Name another destination."
        raise Refusal("invalid_input", "invalid_arguments", message)
    moves = {source: destination}
    if tree:
        paths = [joined(destination.path, within(file.path, source.path) or "") for file in tree.files]
        moves = dict(
            zip(tree.files, (table.find(path, follow=False, write=True) for path in paths), strict=True)
        )

    def plan(files: Files) -> EditPlan:
        arriving = [FileSwap(new, None, _existing(old, files[old])) for old, new in moves.items()]
        if names_directory and not tree:
            raise into_directory(source, destination)
        if taken := [new.shown for new in moves.values() if files[new]]:
            message = f"{taken[0]} exists. Nothing was moved. Delete it first, or choose another name."
            raise Refusal("conflict", "already_exists", message)
        changes = arriving + [FileSwap(old, files[old], None) for old in moves]
        summary = f"Moved {source.shown}{_extent(tree)} to {destination.shown}."
        return EditPlan(changes, summary, details=tree.details if tree else {})

    must_read, carried = ([], tree.files) if tree else ([source], [])
    return Proposal(
        "move_file", [source.path, destination.path], [*moves, *moves.values()], must_read, plan, carried
    )


def into_directory(source: Place, directory: Place) -> Refusal:
    whole = posixpath.normpath(posixpath.join(directory.shown, posixpath.basename(source.path)))
    return Refusal(
        "invalid_input",
        "is_directory",
        f"{directory.shown} names a directory. Nothing was moved. Give the whole new path, such as {whole}.",
        next_action=action("move_file", source=source.shown, destination=whole),
    )


def deleting(place: Place, tree: Tree | None) -> Proposal:
    places = tree.files if tree else [place]

    def plan(files: Files) -> EditPlan:
        changes = [FileSwap(each, _existing(each, files[each]), None) for each in places]
        is_link = not tree and _existing(place, files[place]).is_link
        what = f"the link {place.shown}, not its target" if is_link else place.shown + _extent(tree)
        return EditPlan(changes, f"Deleted {what}.", details=tree.details if tree else {})

    return Proposal("delete_file", [place.path], places, places, plan)


def _extent(tree: Tree | None) -> str:
    return f" ({counted(len(tree.files), 'file')})" if tree else ""


def _existing(place: Place, content: Content | None) -> Content:
    if content is None:
        message = f"{place.shown} does not exist. Nothing was written. list_files shows what does."
        raise Refusal("not_found", "not_found", message, next_action=action("list_files", path="."))
    return content


def _text(place: Place, content: Content | None, encoding: str | None) -> FileText:
    text = decode(_existing(place, content).data, encoding)
    if text is None:
        raise _binary(place)
    return text


def too_large(place: Place, most_bytes: int) -> Refusal:
    message = f"{place.shown} would be over the limit of {most_bytes:,} bytes. Nothing was written. Split it."
    return Refusal("invalid_input", "too_large", message)


def _binary(place: Place) -> Refusal:
    message = (
        f"{place.shown} is binary, so it cannot be changed as text. Nothing was written. Use another tool."
    )
    return Refusal("invalid_input", "binary_file", message)
