"""The file tools as a model knows them: their arguments, descriptions and annotations."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec

from counterfoil.workspace.mounts.table import MountTable
from counterfoil.workspace.replies import Refusal, listed

T = TypeVar("T", bound="Arguments")


class Arguments(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """Null counts as left out, since strict schemas make a model send every field."""


class ReadFile(Arguments, kw_only=True):
    path: str
    lines: Any = None
    offset: Annotated[int, msgspec.Meta(ge=0)] | None = None
    encoding: str | None = None


class ListFiles(Arguments, kw_only=True):
    path: str | None = None
    glob: str | None = None


class Changing(Arguments, kw_only=True):
    key: str | None = None
    verify: str | None = None


class WriteFile(Changing, kw_only=True):
    path: str
    content: str
    encoding: str | None = None


class Edit(Arguments, kw_only=True):
    path: Any  # a program may give a Path
    old: str
    new: str
    all: bool | None = None
    line: Annotated[int, msgspec.Meta(ge=1)] | None = None
    encoding: str | None = None


class EditFiles(Changing, kw_only=True):
    edits: Any
    encoding: str | None = None


class MoveFile(Changing, kw_only=True):
    source: str
    destination: str


class DeleteFile(Changing, kw_only=True):
    path: str
    recursive: bool | None = None


class VerifyEdit(Arguments, kw_only=True):
    receipt: str
    verify: str | None = None


class UndoEdit(Arguments, kw_only=True):
    receipt: str


class CheckDrift(Arguments, kw_only=True):
    pass


ARGUMENTS: dict[str, type[Arguments]] = {
    "read_file": ReadFile,
    "list_files": ListFiles,
    "write_file": WriteFile,
    "edit_files": EditFiles,
    "move_file": MoveFile,
    "delete_file": DeleteFile,
    "verify_edit": VerifyEdit,
    "undo_edit": UndoEdit,
    "check_drift": CheckDrift,
}
READING = ("read_file", "list_files", "check_drift")
WHOLE_SESSION = "all"

# What a model that must fill every field puts in one that it does not want.
_UNSET = {"line": (0, "0", ""), **dict.fromkeys(("lines", "offset", "all", "recursive"), ("",))}

_DESCRIPTIONS = {
    "read_file": "Read a text file, a page at a time. Reading any page lets you edit the file.",
    "list_files": "List the files under a directory, leaving out what .gitignore does.",
    "write_file": "Create a file, or replace the content of one that you have read whole. Safe to retry.",
    "edit_files": (
        "Replace exact text in files that you have read. Edits apply in order, all or none. Safe to retry."
    ),
    "move_file": "Move or rename a file that you have read, or a directory. Safe to retry.",
    "delete_file": "Delete a file that you have read. Safe to retry.",
    "verify_edit": "Run the check of an earlier edit again, without repeating the edit.",
    "undo_edit": "Reverse an edit, unless its files have changed since.",
    "check_drift": "List the files that others have changed since you last read or wrote them.",
}
_FIELDS: dict[str, tuple[str, str | None]] = {
    "lines": ("string", 'From 1: "120-180", "120-" (onwards) or "-50" (the last 50).'),
    "offset": ("integer", "The character to start at, within a very long line."),
    "glob": ("string", "Such as *.py or src/**/*.{ts,tsx}."),
    "old": ("string", "The text to replace, exactly. It must be unique, unless `all` or `line` is set."),
    "all": ("boolean", "Replace every match."),
    "line": ("integer", "The line on which `old` starts, as the file was before this call."),
    "encoding": ("string", "Such as shift_jis. Only where a reply asks for it."),
    "recursive": ("boolean", "Delete a directory, all of whose files you have read."),
    "key": ("string", "Your own name for this change. It is never applied twice under one key."),
}


def definitions(table: MountTable, checks: Mapping[str, str], allow_commands: bool) -> list[dict[str, Any]]:
    """In MCP's form. Only what can work is offered: no check, no `verify`."""
    fields = _FIELDS | {"verify": _verify_field(checks, allow_commands)}
    writable = table.read_only < table.mounts.keys()
    can_check = bool(checks) or allow_commands
    names = [name for name in (ARGUMENTS if writable else READING) if can_check or name != "verify_edit"]
    tools = []
    for name in names:
        schema = _schema(ARGUMENTS[name], fields, without=() if can_check else ("verify",))
        if name == "undo_edit":
            schema["properties"]["receipt"]["description"] = (
                f'"{WHOLE_SESSION}" is every edit of this session.'
            )
        annotations = _annotations(name, can_check)
        tools.append(
            {
                "name": name,
                "description": _DESCRIPTIONS[name],
                "inputSchema": schema,
                "annotations": annotations,
            }
        )
    return tools


def _verify_field(checks: Mapping[str, str], allow_commands: bool) -> tuple[str, str]:
    choices = [*checks, *["a shell command"] * allow_commands]
    return "string", f"A check to run on the result: {' or '.join(choices)}."


def _schema(
    kind: type[Arguments], fields: Mapping[str, tuple[str, str | None]], without: tuple[str, ...] = ()
) -> dict[str, Any]:
    declared = _fields_of(kind)
    properties: dict[str, Any] = {}
    for field in declared:
        if field.name == "edits":
            properties["edits"] = {"type": "array", "items": _schema(Edit, fields)}
        elif field.name not in without:
            json_type, description = fields.get(field.name, ("string", None))
            properties[field.name] = {"type": json_type} | (
                {"description": description} if description else {}
            )
    required = [field.name for field in declared if field.required]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _fields_of(kind: type[Arguments]) -> list[msgspec.structs.FieldInfo]:
    return sorted(msgspec.structs.fields(kind), key=lambda field: not field.required)


def _annotations(name: str, can_check: bool) -> dict[str, bool]:
    if name in READING:
        return {"readOnlyHint": True, "openWorldHint": False}
    return {
        "readOnlyHint": False,
        "destructiveHint": True,
        # An insert that comes again after the window is a new edit, and a check may do anything.
        "idempotentHint": name not in ("edit_files", "verify_edit"),
        "openWorldHint": can_check and name != "undo_edit",
    }


def parsed_call(tool: str, arguments: Mapping[str, Any]) -> Arguments:
    if tool not in ARGUMENTS:
        message = f"There is no file tool {str(tool)[:80]!a}. There are {listed(ARGUMENTS)}."
        raise Refusal("invalid_input", "unknown_tool", message)
    return _parsed(arguments, ARGUMENTS[tool], f"The arguments of {tool}")


def parsed_edits(edits: Any) -> list[Edit]:
    if isinstance(edits := _unquoted(edits), Mapping):
        edits = [edits]
    if not isinstance(edits, list | tuple) or not edits:
        raise invalid("`edits` must be a list of one edit or more, each with `path`, `old` and `new`.")
    parsed = [_parsed(_unquoted(edit), Edit, f"The fields of edit {n}") for n, edit in enumerate(edits, 1)]
    for number, edit in enumerate(parsed, 1):
        if not edit.old:
            raise invalid(
                f"`old` is empty in edit {number}. To insert, put a neighbouring line in both `old` and "
                "`new`. To create a file, use write_file."
            )
        if edit.old == edit.new:
            raise invalid(f"`old` and `new` are the same in edit {number}. Put the changed text in `new`.")
    return parsed


def _unquoted(value: Any) -> Any:
    """Some models send what is nested as JSON text."""
    with suppress(ValueError, RecursionError):
        return json.loads(value, strict=False) if isinstance(value, str) else value
    return value


def _parsed(value: Any, kind: type[T], what: str) -> T:
    if isinstance(value, Mapping):
        value = {name: None if each in _UNSET.get(name, ()) else each for name, each in value.items()}
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        fields = listed(field.name for field in _fields_of(kind))
        raise invalid(f"{what} are not valid: {str(error)[:200]}. Use {fields}.") from None


def require_text(**optional: object) -> None:
    for name, value in optional.items():
        if not isinstance(value, str | None):
            raise invalid(f"`{name}` must be text, not {type(value).__name__}.")


def invalid(problem: str) -> Refusal:
    return Refusal("invalid_input", "invalid_arguments", f"{problem} Nothing was done.")
