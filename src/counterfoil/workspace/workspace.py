"""The public object: a session's files, as methods for a program and as tools for a model."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from counterfoil.artifacts.recall_request import parse_request
from counterfoil.workspace import pages, plans, tools
from counterfoil.workspace.calling import Arguments, Caller, Function
from counterfoil.workspace.checks import Checks
from counterfoil.workspace.commits import Committer
from counterfoil.workspace.editor import Editor
from counterfoil.workspace.events import FileRead
from counterfoil.workspace.history import History
from counterfoil.workspace.marks import refuse_copied_marks
from counterfoil.workspace.matching import Replacement
from counterfoil.workspace.mounts import Content, hash_of
from counterfoil.workspace.replies import Refusal, Reply
from counterfoil.workspace.session_files import SessionFiles
from counterfoil.workspace.table import Location, MountTable, Place
from counterfoil.workspace.tools import Arguments as ParsedCall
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
        self._files, self._ledger, self._journal, self._table = files, ledger, journal, table
        self._committer = Committer(ledger, journal, table)
        self._checks = Checks(
            ledger, journal, dict(checks or {}), allow_commands, table.locations[table.home]
        )
        self._editor = Editor(ledger, journal, table, self._committer, self._checks)
        self._undoer = Undoer(ledger, journal, table, self._committer)
        self._caller = Caller(files.begin, self._dispatch, self._editor.retried, ledger.limits.json_depth)
        self._committer.recover()

    def read(self, path: Location) -> bytes:
        """The file's bytes. The session may then change the file, for as long as nobody else does."""
        return self._read(self._find(path)).data

    def list(self, path: Location = ".", glob: str | None = None) -> Paths:
        """Every file under a directory that git would not ignore."""
        return sorted(place.shown for place, is_wanted in self._walk(self._find(path), glob) if is_wanted)

    def write(
        self, path: Location, content: str | bytes, *, key: str | None = None, verify: str | None = None
    ) -> Reply:
        """Create or replace a file. Bytes are written as they are; text takes on the file's own form."""
        if not isinstance(content, str | bytes | bytearray | memoryview):
            raise tools.invalid(f"The content must be text or bytes, not {type(content).__name__}.")
        given = content if isinstance(content, str) else bytes(content)
        return self._editor.run(plans.writing(self._find(path, write=True), given, self._vet), key, verify)

    def edit(self, edits: Edits, *, key: str | None = None, verify: str | None = None) -> Reply:
        """Apply all the edits or none. Each has `path`, `old` and `new`, and may have `all` or `line`."""
        self._committer.recover()
        found = [
            (
                self._table.find(edit.path, write=True),
                Replacement(edit.old, edit.new, bool(edit.all), edit.line),
            )
            for edit in tools.parsed_edits(edits)
        ]
        if (files := len({place for place, _ in found})) > (most := self._ledger.limits.edit_files):
            message = f"One call may change {most} files, not {files}. Nothing was written. Split the call."
            raise Refusal("invalid_input", "too_many_files", message)
        return self._editor.run(plans.editing(found, self._vet), key, verify)

    def move(
        self, source: Location, destination: Location, *, key: str | None = None, verify: str | None = None
    ) -> Reply:
        """Move a file, or a link, to a path that is free."""
        places = [self._find(path, follow=False, write=True) for path in (source, destination)]
        return self._editor.run(plans.moving(*places), key, verify)

    def delete(self, path: Location, *, key: str | None = None, verify: str | None = None) -> Reply:
        """Delete a file, or a link but not its target."""
        return self._editor.run(plans.deleting(self._find(path, follow=False, write=True)), key, verify)

    def verify(self, receipt: str, check: str | None = None) -> Reply:
        """Run a receipt's check again, or another check."""
        self._table.require_writable(self._find("."))
        return self._checks.rerun(receipt, check)

    def undo(self, receipt: str | None = None, *, unseen: bool = False) -> Reply:
        """Reverse a receipt, or all the session's edits. After an `unseen` undo, the agent must read again."""
        self._committer.recover()
        return self._undoer.undo(receipt, unseen=unseen)

    def tools(self, format: Literal["mcp"] | None = None) -> Definitions:
        """Definitions of the file tools: in the session's format, or in MCP's with their annotations."""
        definitions = tools.definitions(
            writable=self._table.read_only < self._table.mounts.keys(),
            checks=self._checks.commands,
            allow_commands=self._checks.allow_commands,
        )
        if format == "mcp":
            return definitions
        define = self._files.define_tool
        return [define(tool["name"], tool["description"], tool["inputSchema"]) for tool in definitions]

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
                return pages.file_page(place, self._read(place), lines, call.offset or 0, most_chars)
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
                return self.delete(call.path, key=call.key, verify=call.verify)
            case tools.VerifyEdit():
                return self.verify(call.receipt, call.verify)
        assert isinstance(call, tools.UndoEdit)
        return self.undo(None if call.receipt == tools.WHOLE_SESSION else call.receipt)

    def _find(self, path: Location, *, follow: bool = True, write: bool = False) -> Place:
        self._committer.recover()
        return self._table.find(path, follow=follow, write=write)

    def _read(self, place: Place) -> Content:
        # Under the lock, the ledger has reads and edits of a file in the order in which they happened.
        with self._committer.locked([place]):
            content = self._table.read(place)
            if content and content.is_link:
                raise self._table.refusal(place.shown, errno.ELOOP)
            with self._journal.folded(History) as history:
                is_news = history.seen.get(place.path) != hash_of(content)
            if is_news:
                with self._journal.write() as writer:
                    writer.append(FileRead(path=place.path, sha256=hash_of(content)))
        if content is None:
            raise self._table.refusal(place.shown, errno.ENOENT)
        return content

    def _walk(self, start: Place, glob: str | None) -> Iterator[tuple[Place, bool]]:
        from counterfoil.workspace import listing  # its pattern libraries are slow to import

        return listing.walk(self._table, start, glob)

    def _vet(self, new: str, path: str, present: str) -> None:
        refuse_copied_marks(self._ledger.catalog, new, path, present)
