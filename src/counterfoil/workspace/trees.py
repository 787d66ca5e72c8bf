"""A directory that is moved or deleted whole."""

from dataclasses import dataclass
from typing import Any

from counterfoil.workspace.paths import joined
from counterfoil.workspace.replies import Refusal
from counterfoil.workspace.table import MountTable, Place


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
