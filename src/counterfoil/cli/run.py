"""Run a command, store its output, and print the stub in its place.

Standard output and standard error are stored together, in order. The exit status is the command's.
`counterfoil cat` reads or searches what was stored.

Examples:
  counterfoil run -- pytest -q
  counterfoil run --label "nightly build" --json -- make all
"""

import os
import shlex
import sys
from collections import deque
from collections.abc import Iterator

import counterfoil
from counterfoil import Artifact, CounterfoilError, Store
from counterfoil.cli._output import note, print_json, report_error, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import chosen_in_setup
from counterfoil.system.child import Child

_HELD_BYTES = 16 * 1024 * 1024


def configure(parser: Parser) -> None:
    parser.add_argument("--label", metavar="TEXT", help="the artifact's label (default: the command)")
    parser.takes_tenant()
    parser.runs(run)
    parser.takes_command("the command and its arguments; no shell is involved")


def run(command: list[str], label: str | None, tenant: str, location: str | None, as_json: bool) -> int:
    with counterfoil.open(location or chosen_in_setup(), tenant=tenant) as store:
        try:
            child = Child(command)
        except OSError as error:
            report_error("cannot_run", f"{command[0]} cannot be run: {error.strerror}.", as_json=as_json)
            return 127 if isinstance(error, FileNotFoundError) else 126
        with child:
            output = _Output(child.output())
            stored, failure = _keep(store, output, label or shlex.join(command))
            if failure:
                output.pass_on(sys.stderr.fileno() if as_json else sys.stdout.fileno())
            status = child.wait()
        stubs = [store.artifacts.stub(artifact.handle) for artifact in stored]
    if failure:
        kept = "".join(f" An earlier part is stored as {artifact.handle}." for artifact in stored)
        report_error(failure.code, f"{failure.message} {output.fate}{kept}", as_json=as_json)
        return status or 1
    _report(stored, "\n".join(stubs), status, as_json)
    return status


class _Output:
    """A command's output, which holds on to what is not stored yet, in case storing fails."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._next: bytes | None = None
        self._held: deque[bytes] = deque()
        self._held_bytes = self._dropped_bytes = 0

    def peek(self) -> bytes:
        if not self._next:
            self._next = next(self._pieces, b"")
        return self._next

    def part(self, max_bytes: int) -> Iterator[bytes]:
        self._held.clear()
        self._held_bytes = self._dropped_bytes = 0
        while max_bytes and (ahead := self.peek()):
            piece, self._next = ahead[:max_bytes], ahead[max_bytes:]
            max_bytes -= len(piece)
            self._hold(piece)
            yield piece

    def _hold(self, piece: bytes) -> None:
        self._held.append(piece)
        self._held_bytes += len(piece)
        while self._held_bytes - self._dropped_bytes > _HELD_BYTES:
            self._dropped_bytes += len(self._held.popleft())

    def pass_on(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "wb", closefd=False) as file:
            file.writelines((*self._held, self._next or b""))
            file.writelines(self._pieces)

    @property
    def fate(self) -> str:
        lost = f", less its first {self._dropped_bytes:,} bytes" if self._dropped_bytes else ""
        return f"The command ran to its end, and its output was printed instead{lost}."


def _keep(store: Store, output: _Output, label: str) -> tuple[list[Artifact], CounterfoilError | None]:
    """Output that is too long for one artifact goes on in the next."""
    stored: list[Artifact] = []
    try:
        while not stored or output.peek():
            part = output.part(max(store.limits.artifact_bytes, 1))
            stored.append(store.artifacts.put(part, label=label, kind="output"))
    except CounterfoilError as failure:
        return stored, failure
    return stored, None


def _report(stored: list[Artifact], stub: str, status: int, as_json: bool) -> None:
    handles = [artifact.handle for artifact in stored]
    size = sum(artifact.size for artifact in stored)
    if as_json:
        print_json({"status": status, "handle": handles[0], "more": handles[1:], "size": size, "stub": stub})
        return
    say(stub)
    if size > len(stub.encode()):
        note(f"In a shell: counterfoil cat {handles[0]} [--search TEXT | --lines 1-200]")
