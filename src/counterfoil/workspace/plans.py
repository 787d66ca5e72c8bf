"""What each kind of edit asks for, and what it would make of the files as they are. Nothing here writes."""

import posixpath
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

from counterfoil.artifacts.text import counted
from counterfoil.outcomes import action
from counterfoil.values import digest
from counterfoil.workspace import diffs
from counterfoil.workspace.commits import Plan
from counterfoil.workspace.matching import Miss, Overgrown, Replacement, Revision
from counterfoil.workspace.mounts import Content
from counterfoil.workspace.paths import joined, within
from counterfoil.workspace.replies import Refusal, listed
from counterfoil.workspace.table import Change, MountTable, Place
from counterfoil.workspace.text import Text, decode, overwritten
from counterfoil.workspace.trees import Tree

Files = Mapping[Place, Content | None]

_NAMES_SHOWN = 10


@dataclass(frozen=True)
class Proposal:
    """`arguments` are canonical: the same however the call spelled its paths and defaults."""

    tool: str
    arguments: object
    places: Sequence[Place]
    must_read: Sequence[Place]
    plan: Callable[[Files], Plan]
    carried: Sequence[Place] = ()  # these move with their directory, and need no read

    @cached_property
    def fingerprint(self) -> bytes:
        return digest(self.tool, self.arguments)


class Misses(Exception):
    """For each file, the first of its replacements that failed to match."""

    def __init__(self, found: Mapping[Place, tuple[str, str]]) -> None:
        self.found = found  # a code and a sentence


Vet = Callable[[str, str, str], None]  # refuses new text, given the path and the text that was there


def writing(place: Place, content: str | bytes, vet: Vet) -> Proposal:
    def plan(files: Files) -> Plan:
        before = files[place]
        old = decode(before.data) if before else None
        if isinstance(content, bytes):
            vet(content.decode("latin-1"), place.shown, before.data.decode("latin-1") if before else "")
            data, new = content, None
        else:
            if before and old is None:
                raise _binary(place)
            vet(content, place.shown, old.plain if old else "")
            new = overwritten(old, content, place.shown)
            data = new.encode()
        rows = [f"{'Wrote' if before else 'Created'} {place.shown} ({counted(len(data), 'byte')})."]
        if before and before.data == data:
            rows = [f"{place.shown} already holds this content."]
        elif old and new:
            rows += diffs.between(old.plain, new.plain)
        return Plan([Change(place, before, Content(data))], diffs.shortened(rows))

    # The content goes in by its hash, which is far cheaper than its canonical form.
    given = Content(content if isinstance(content, bytes) else content.encode("utf-8", "surrogatepass"))
    return Proposal(
        "write_file", [place.path, given.sha256, isinstance(content, str)], [place], [place], plan
    )


def appending(place: Place, content: str | bytes, key: str | None, vet: Vet) -> Proposal:
    def plan(files: Files) -> Plan:
        before = files[place]
        if isinstance(content, bytes):
            vet(content.decode("latin-1"), place.shown, "")
            data = (before.data if before else b"") + content
        else:
            old = _text(place, before or Content(b""))
            vet(content, place.shown, "")
            old.encoding.admit(content, place.shown)
            data = old.encoding.encode(old.raw + old.with_own_endings(content, len(old.raw), len(old.raw)))
        return Plan([Change(place, before, Content(data))], f"Appended to {place.shown}.")

    # A log may well get the same line twice, so only a key makes an append a retry.
    return Proposal("append", [place.path, content, key or secrets.token_hex()], [place], [], plan)


def editing(edits: Sequence[tuple[Place, Replacement]], vet: Vet, most_bytes: int) -> Proposal:
    by_place: dict[Place, list[tuple[int, Replacement]]] = {}
    for number, (place, replacement) in enumerate(edits, 1):
        by_place.setdefault(place, []).append((number, replacement))

    def plan(files: Files) -> Plan:
        revisions, misses = {}, {}
        for place, replacements in by_place.items():
            revision = revisions[place] = Revision(_text(place, files[place]), most_bytes)
            for number, replacement in replacements:
                vet(replacement.new, place.shown, revision.text.plain)
                revision.text.encoding.admit(replacement.new, place.shown)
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
            Change(place, files[place], Content(each.text.encode())) for place, each in revisions.items()
        ]
        return Plan(changes, _edit_summary(revisions))

    arguments = {place.path: [astuple(each) for _, each in numbered] for place, numbered in by_place.items()}
    return Proposal("edit_files", arguments, list(by_place), list(by_place), plan)


def _edit_summary(revisions: Mapping[Place, Revision]) -> str:
    names = listed((place.shown for place in revisions), _NAMES_SHOWN)
    places = sum(revision.places for revision in revisions.values())
    rows = []
    for place, revision in revisions.items():
        rows += [f"--- {place.shown}"] * (len(revisions) > 1) + revision.diff
    return f"Edited {names} ({counted(places, 'replacement')}).\n{diffs.shortened(rows)}"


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

    def plan(files: Files) -> Plan:
        arriving = [Change(new, None, _existing(old, files[old])) for old, new in moves.items()]
        if names_directory and not tree:
            raise into_directory(source, destination)
        if taken := [new.shown for new in moves.values() if files[new]]:
            message = f"{taken[0]} exists. Nothing was moved. Delete it first, or choose another name."
            raise Refusal("conflict", "already_exists", message)
        changes = arriving + [Change(old, files[old], None) for old in moves]
        summary = f"Moved {source.shown}{_extent(tree)} to {destination.shown}."
        return Plan(changes, summary, details=tree.details if tree else {})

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

    def plan(files: Files) -> Plan:
        changes = [Change(each, _existing(each, files[each]), None) for each in places]
        is_link = not tree and _existing(place, files[place]).is_link
        what = f"the link {place.shown}, not its target" if is_link else place.shown + _extent(tree)
        return Plan(changes, f"Deleted {what}.", details=tree.details if tree else {})

    return Proposal("delete_file", [place.path], places, places, plan)


def _extent(tree: Tree | None) -> str:
    return f" ({counted(len(tree.files), 'file')})" if tree else ""


def _existing(place: Place, content: Content | None) -> Content:
    if content is None:
        message = f"{place.shown} does not exist. Nothing was written. list_files shows what does."
        raise Refusal("not_found", "not_found", message, next_action=action("list_files", path="."))
    return content


def _text(place: Place, content: Content | None) -> Text:
    text = decode(_existing(place, content).data)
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
