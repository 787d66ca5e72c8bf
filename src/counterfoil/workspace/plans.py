"""What each kind of edit asks for, and what it would make of the files as they are. Nothing here writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

from counterfoil.artifacts.text import counted
from counterfoil.values import digest
from counterfoil.workspace import diffs
from counterfoil.workspace.commits import Plan
from counterfoil.workspace.matching import Miss, Replacement, Revision
from counterfoil.workspace.mounts import Content
from counterfoil.workspace.replies import Refusal, action, listed
from counterfoil.workspace.table import Change, Place
from counterfoil.workspace.text import Text, decode, overwritten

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


def editing(edits: Sequence[tuple[Place, Replacement]], vet: Vet) -> Proposal:
    by_place: dict[Place, list[tuple[int, Replacement]]] = {}
    for number, (place, replacement) in enumerate(edits, 1):
        by_place.setdefault(place, []).append((number, replacement))

    def plan(files: Files) -> Plan:
        revisions, misses = {}, {}
        for place, replacements in by_place.items():
            revision = revisions[place] = Revision(_text(place, files[place]))
            for number, replacement in replacements:
                vet(replacement.new, place.shown, revision.text.plain)
                revision.text.encoding.admit(replacement.new, place.shown)
                try:
                    revision.apply(replacement)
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


def moving(source: Place, destination: Place) -> Proposal:
    if source == destination:
        message = f"{source.shown} is both the source and the destination. Name another destination."
        raise Refusal("invalid_input", "invalid_arguments", message)

    def plan(files: Files) -> Plan:
        content = _existing(source, files[source])
        if files[destination]:
            message = (
                f"{destination.shown} exists. Nothing was moved. Delete it first, or choose another name."
            )
            raise Refusal("conflict", "already_exists", message)
        changes = [Change(destination, None, content), Change(source, content, None)]
        return Plan(changes, f"Moved {source.shown} to {destination.shown}.")

    return Proposal("move_file", [source.path, destination.path], [source, destination], [source], plan)


def deleting(place: Place) -> Proposal:
    def plan(files: Files) -> Plan:
        content = _existing(place, files[place])
        what = f"the link {place.shown}, not its target" if content.is_link else place.shown
        return Plan([Change(place, content, None)], f"Deleted {what}.")

    return Proposal("delete_file", [place.path], [place], [place], plan)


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


def _binary(place: Place) -> Refusal:
    message = (
        f"{place.shown} is binary, so it cannot be changed as text. Nothing was written. Use another tool."
    )
    return Refusal("invalid_input", "binary_file", message)
