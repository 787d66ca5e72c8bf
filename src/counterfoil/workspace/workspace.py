"""The public object: a session's files, as methods for a program and as tools for a model."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from counterfoil.artifacts.recall_request import parse_request
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace import pages, plans, tools
from counterfoil.workspace.calling import Arguments, Caller, Function
from counterfoil.workspace.checks import Checks, check_commands
from counterfoil.workspace.commits import Committer
from counterfoil.workspace.editor import Editor
from counterfoil.workspace.marks import refuse_copied_marks
from counterfoil.workspace.matching import Replacement
from counterfoil.workspace.mounts import Content
from counterfoil.workspace.opening import Mounts, attach
from counterfoil.workspace.reading import Reader
from counterfoil.workspace.replies import Refusal, Reply
from counterfoil.workspace.session_files import SessionFiles
from counterfoil.workspace.table import Location, MountTable, Place
from counterfoil.workspace.tools import Arguments as ParsedCall
from counterfoil.workspace.trees import is_directory, too_many_files, tree_at
from counterfoil.workspace.undo import Undoer

Edits = Sequence[Mapping[str, Any]]
Paths = list[str]
Definitions = list[dict[str, Any]]


class Workspace:
    """Get one from `session.workspace(...)`. It is safe to share between threads.

    A method raises `CounterfoilError` where `call` would answer with a refusal. A check that fails is no
    refusal, since the edit stands: the reply's `status` is then `completed_with_issues`.
    """

    def __init__(
        self, files: SessionFiles, table: MountTable, checks: Mapping[str, str] | None, allow_commands: bool
    ) -> None:
        ledger, journal = files.ledger, files.journal
        self._files, self._ledger, self._table = files, ledger, table
        directory = check_commands(table, checks or {}, allow_commands)
        self._checks = Checks(ledger, journal, dict(checks or {}), allow_commands, directory)
        self._committer = Committer(ledger, journal, table)
        self._reader = Reader(ledger, journal, table, uses_pins=files.on_drift != "off")
        self._editor = Editor(ledger, journal, table, self._committer, self._reader, self._checks)
        self._undoer = Undoer(ledger, journal, table, self._committer, self._reader)
        self._caller = Caller(files, self._dispatch, self._editor.retried)
        self._committer.recover()

    @property
    def caveats(self) -> dict[str, str]:
        """By prefix, the guarantee that a mount cannot give."""
        return {prefix: storage.caveat for prefix, storage in self._table.mounts.items() if storage.caveat}

    def read(self, path: Location) -> bytes:
        """The file's bytes. The session may then change the file, for as long as nobody else does."""
        return self._read(self._find(path), path).data

    def list(self, path: Location = ".", glob: str | None = None) -> Paths:
        """Every file under a directory that git would not ignore."""
        return sorted(place.shown for place, is_wanted in self._walk(self._find(path), glob) if is_wanted)

    def write(
        self, path: Location, content: str | bytes, *, key: str | None = None, verify: str | None = None
    ) -> Reply:
        """Create or replace a file. Bytes are written as they are; text takes on the file's own form."""
        proposal = plans.writing(self._find(path, write=True), self._content(content), self._vet)
        return self._editor.run(proposal, key, verify)

    def append(
        self, path: Location, content: str | bytes, *, key: str | None = None, verify: str | None = None
    ) -> Reply:
        """Add to the end of a file, which need not exist or have been read. Only a `key` makes it a retry."""
        proposal = plans.appending(self._find(path, write=True), self._content(content), key, self._vet)
        return self._editor.run(proposal, key, verify)

    def edit(self, edits: Edits, *, key: str | None = None, verify: str | None = None) -> Reply:
        """Apply all the edits or none. Each has `path`, `old` and `new`, and may have `all` or `line`."""
        self._begin()
        found, places = [], set()
        for edit in tools.parsed_edits(edits):
            places.add(place := self._table.find(edit.path, write=True))
            found.append((place, Replacement(edit.old, edit.new, bool(edit.all), edit.line)))
            if len(places) > self._ledger.limits.edit_files:
                raise too_many_files(self._ledger.limits.edit_files, "this one names more")
        return self._editor.run(
            plans.editing(found, self._vet, self._ledger.limits.edit_file_bytes), key, verify
        )

    def move(
        self, source: Location, destination: Location, *, key: str | None = None, verify: str | None = None
    ) -> Reply:
        """Move a file, a link or a directory's files to paths that are free."""
        old, new = (self._find(path, follow=False, write=True) for path in (source, destination))
        tree = tree_at(self._table, old, self._ledger.limits.edit_files)
        proposal = plans.moving(old, new, tree, self._table, names_directory=str(destination).endswith("/"))
        try:
            return self._editor.run(proposal, key, verify)
        except Refusal as refusal:
            if refusal.code != "is_directory" or tree:
                raise
        if is_directory(self._table, old):
            raise Refusal(
                "invalid_input", "is_directory", f"{old.shown} is a directory with no file to move."
            )
        raise plans.into_directory(old, new)

    def delete(
        self, path: Location, *, recursive: bool = False, key: str | None = None, verify: str | None = None
    ) -> Reply:
        """Delete a file, a link but not its target, or with `recursive` a directory."""
        place = self._find(path, follow=False, write=True)
        tree = tree_at(self._table, place, self._ledger.limits.edit_files) if recursive else None
        try:
            return self._editor.run(plans.deleting(place, tree), key, verify)
        except Refusal as refusal:
            if refusal.code != "is_directory":
                raise
        advice = "It holds no file to delete." if recursive else "Set `recursive` to delete its files."
        raise Refusal("invalid_input", "is_directory", f"{place.shown} is a directory. {advice}")

    def verify(self, receipt: str, verify: str | None = None) -> Reply:
        """Run a receipt's check again, or the check that `verify` names."""
        self._begin()
        if self._table.read_only == self._table.mounts.keys():
            self._table.require_writable(self._table.find("."))
        tools.require_text(verify=verify)
        return self._checks.rerun(receipt, verify)

    def undo(self, receipt: str | None = None, *, unseen: bool = False) -> Reply:
        """Reverse a receipt, or all the session's edits. An `unseen` undo is drift to the agent."""
        self._committer.recover()
        if unseen:
            with self._files.audited("undo", receipt):
                return self._undoer.undo(receipt, unseen=True)
        self._files.admit()
        return self._undoer.undo(receipt, unseen=False)

    def tools(self, format: Literal["mcp"] | None = None) -> Definitions:
        """Definitions of the file tools: in the session's format, or in MCP's with their annotations."""
        definitions = tools.definitions(self._table, self._checks.commands, self._checks.allow_commands)
        if format == "mcp":
            return definitions
        if format is not None:
            raise tools.invalid(f'Give no format, for the session\'s own, or "mcp", and not {format!r}.')
        return [
            self._files.define_tool(tool["name"], tool["description"], tool["inputSchema"])
            for tool in definitions
        ]

    def functions(self) -> dict[str, Callable[..., str]]:
        """The file tools for `Session.run_pending`."""
        return {tool["name"]: Function(self._caller, tool["name"]) for tool in self.tools("mcp")}

    def call(
        self, tool: str, arguments: Arguments = None, *, id: str | None = None, key: str | None = None
    ) -> Reply:
        """Record and answer a model's call of a file tool. A refusal is a reply too, and is not raised.

        `id` and `key` identify the call as they do for `Session.call`.
        """
        return self._caller.call(tool, arguments, id, key)

    def _dispatch(self, call: ParsedCall) -> Reply:
        most_chars = self._ledger.limits.recall_chars
        match call:
            case tools.ReadFile():
                lines, place = parse_request({"lines": call.lines}).lines, self._find(call.path)
                content = self._read(place, call.path)
                return pages.file_page(place, content, lines, call.offset or 0, most_chars)
            case tools.ListFiles():
                place = self._find(call.path or ".")
                return pages.listing_page(place, self._walk(place, call.glob), most_chars)
            case tools.WriteFile():
                return self.write(call.path, call.content, key=call.key, verify=call.verify)
            case tools.EditFiles():
                return self.edit(call.edits, key=call.key, verify=call.verify)
            case tools.MoveFile():
                return self.move(call.source, call.destination, key=call.key, verify=call.verify)
            case tools.DeleteFile():
                return self.delete(
                    call.path, recursive=bool(call.recursive), key=call.key, verify=call.verify
                )
            case tools.CheckDrift():
                return pages.drift_page(self._table, self._files.survey(self._table).complete(), most_chars)
            case tools.VerifyEdit():
                return self.verify(call.receipt, call.verify)
        assert isinstance(call, tools.UndoEdit)
        return self.undo(None if call.receipt == tools.WHOLE_SESSION else call.receipt)

    def _begin(self) -> None:
        self._committer.recover()
        self._files.admit()

    def _find(self, path: Location, *, follow: bool = True, write: bool = False) -> Place:
        self._begin()
        if write and follow and str(path).endswith("/"):
            raise tools.invalid(
                f"{str(path)[:200]!a} names a directory. Write a file in it, and it is created."
            )
        return self._table.find(path, follow=follow, write=write)

    def _content(self, content: object) -> str | bytes:
        if not isinstance(content, str | bytes | bytearray | memoryview):
            raise tools.invalid(f"The content must be text or bytes, not {type(content).__name__}.")
        if len(content) > 2 * self._ledger.limits.edit_file_bytes:  # before any copy of it is made
            raise self._table.refusal("The content", errno.EFBIG)
        return content if isinstance(content, str) else bytes(content)

    def _read(self, place: Place, path: Location) -> Content:
        try:
            with self._committer.locked([place]):
                return self._reader.read(place, self._table.link_to(place, path))
        except Refusal as refusal:
            raise self._table.hiding_the_store(refusal, place) from refusal.__cause__

    def _walk(self, start: Place, glob: str | None) -> Iterator[tuple[Place, bool]]:
        from counterfoil.workspace import listing  # its pattern libraries are slow to import

        tools.require_text(glob=glob)
        return listing.walk(self._table, start, glob)

    def _vet(self, new: str, path: str, present: str) -> None:
        refuse_copied_marks(self._ledger.catalog, new, path, present)


def file_tools(
    ledger: Ledger, mounts: Mounts, read_only: bool, checks: Mapping[str, str] | None, allow_commands: bool
) -> Definitions:
    """What `Workspace.tools("mcp")` would give, with the same refusals of bad settings."""
    table = MountTable(attach(ledger, mounts), ledger.limits, read_only=read_only)
    check_commands(table, checks or {}, allow_commands)
    return tools.definitions(table, checks or {}, allow_commands)
