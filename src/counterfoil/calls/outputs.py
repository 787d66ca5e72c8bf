"""A tool's value on its way into an event, and back."""

import json
import reprlib
from contextlib import ExitStack, suppress
from typing import IO, Any, Literal, NamedTuple, Self

from msgspec.structs import replace

from counterfoil.artifacts.catalog import BINARY, HANDLE, JSON, Catalog, Data, Draft
from counterfoil.calls.wording import NOTICE_CHARS, clipped
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Output
from counterfoil.values import (
    Content,
    is_recall,
    pack,
    plain,
    strict,
    strict_json,
    to_bytes,
    to_text,
    unpack,
    valid_unicode,
)

_LARGEST_INLINE_VALUE_BYTES = 256 * 1024
_TOO_LONG = "[A number too long to show.]"  # Python prints no integer of over 4,300 digits


class Illustrated(str):
    """A result whose value is this text, and of which the model sees these content blocks."""

    blocks: list[Any]


class Stub(NamedTuple):
    handle: str
    text: str


class Outputs:
    """Turns one call's results into `Output`s, and holds their artifacts until `publish`."""

    def __init__(self, catalog: Catalog, inline_chars: int, *, tool: str, **source: Any) -> None:
        self._catalog, self._inline_chars, self._tool, self._source = catalog, inline_chars, tool, source
        self._drafts: list[Draft] = []
        self._parts: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._parts = []
        if self._drafts:
            with ExitStack() as closing:
                while self._drafts:
                    closing.push(self._drafts.pop())

    def publish(self, tx: Transaction) -> None:
        for draft in sorted(self._drafts, key=lambda draft: draft.body.sha256):  # one order for all lockers
            draft.publish(tx)

    @property
    def hashes(self) -> list[bytes]:
        return [draft.body.sha256 for draft in self._drafts]

    def is_large(self, text: str) -> bool:
        if len(text) <= self._inline_chars:
            return False
        # Behind another stub a recalled page could never be read. It may arrive escaped inside JSON.
        is_page = is_recall(self._tool) and HANDLE.search(text, 0, 1_000)
        return not (is_page and len(text) <= 2 * self._catalog.limits.recall_chars)

    def attach(self, data: Data, max_chars: int | None = None, **details: Any) -> Stub:
        stub = self._stub(data, max_chars, **details)
        self._parts.append(stub.handle)
        return stub

    def _draft(self, data: Data, **details: Any) -> Draft:
        draft = self._catalog.draft(data, tool=self._tool, **{"kind": "result", **self._source, **details})
        self._drafts.append(draft)
        return draft

    def _stub(self, data: Data, max_chars: int | None = None, **details: Any) -> Stub:
        from counterfoil.artifacts.stubs.stub import stub_for

        draft = self._draft(data, **details)
        room = self._catalog.limits.stub_chars - NOTICE_CHARS
        return Stub(draft.handle, stub_for(draft.artifact, draft.body, min(max_chars or room, room)))

    def of(self, value: Any, content: Content | None = None) -> Output:
        """The model sees `content`, which is text or provider's blocks, or else the value itself."""
        if content is None and isinstance(value, Illustrated):
            content = value.blocks
        if content is None or (content is value and isinstance(value, str)):
            output = self._of_value(self._storable(value))
        else:
            output = self._with_value(self._of_content(self._storable(content)), self._storable(value))
        return replace(output, parts=list(self._parts)) if self._parts else output

    def of_file(self, file: IO[bytes]) -> Output:
        """A text of any size, which is never all in memory."""
        start = file.read(self._inline_chars + 1)
        if len(start) <= self._inline_chars:
            return self.of(start)
        file.seek(0)
        handle, stub = self._stub(file)
        return Output(text=stub, handle=handle, form="bytes", parts=list(self._parts))

    def start_of(self, value: Any, chars: int) -> str:
        value = self._storable(value)
        try:
            return clipped(value if isinstance(value, str) else reprlib.repr(value), chars)
        except ValueError:
            return _TOO_LONG

    def _storable(self, value: Any) -> Any:
        try:
            return plain(value, self._catalog.limits.json_depth, "the result")
        except Exception:  # too deep, circular, or an object whose own methods raise
            with suppress(Exception):
                return json.dumps(value)
            return reprlib.repr(value)

    def _of_value(self, value: Any) -> Output:
        if isinstance(value, str):
            return self._of_text(value, "text", value, shown=valid_unicode(value))
        if isinstance(value, bytes):
            return self._of_bytes(value)
        try:
            try:
                text = json.dumps(value, ensure_ascii=False)
            except TypeError:  # it holds bytes
                return self._with_value(self._of_content(strict_json(value)), value)
        except ValueError:
            return self._with_value(Output(text=_TOO_LONG), value)
        return self._of_text(text, "json", value, shown=None, content_type=JSON)

    def _of_text(
        self, text: str, form: Literal["text", "json"], value: Any, shown: str | None, **details: Any
    ) -> Output:
        if self.is_large(text):
            handle, stub = self._stub(text, **details)
            return Output(text=stub, handle=handle, form=form)
        shown = strict_json(value) if shown is None else shown
        return Output(text=text, form=form) if shown == text else self._with_value(Output(text=shown), value)

    def _of_bytes(self, data: bytes) -> Output:
        if len(data) <= self._inline_chars:
            with suppress(UnicodeDecodeError):
                return Output(text=data.decode(), form="bytes")
        handle, stub = self._stub(data)
        return Output(text=stub, handle=handle, form="bytes")

    def _of_content(self, content: Content) -> Output:
        blocks = None if isinstance(content, str) else content
        text = content if isinstance(content, str) else "\n".join(b["text"] for b in content if _is_text(b))
        if not self.is_large(text):
            return Output(text=valid_unicode(text), blocks=strict(blocks))
        handle, stub = self._stub(text)
        if blocks is not None:
            first = next(block for block in blocks if _is_text(block))
            kept = [block for block in blocks if block is first or not _is_text(block)]
            blocks = strict([{**block, "text": stub} if block is first else block for block in kept])
        return Output(text=stub, handle=handle, blocks=blocks)

    def _with_value(self, output: Output, value: Any) -> Output:
        packed = pack(value)
        if len(packed) <= _LARGEST_INLINE_VALUE_BYTES:
            return replace(output, form="packed", value=value)
        draft = self._draft(packed, content_type=BINARY, kind="value")
        return replace(output, form="packed", value_handle=draft.handle)


def _is_text(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(block.get("text"), str)


def value_of(catalog: Catalog, output: Output) -> Any:
    if output.code == "not_stored":
        raise CounterfoilError("not_stored", "The call ended, but its result could not be stored.")
    if output.code == "deleted":
        raise CounterfoilError("deleted", output.text)
    if output.form == "packed":
        return unpack(catalog.open(output.value_handle)[1].read()) if output.value_handle else output.value
    whole = catalog.open(output.handle)[1].read() if output.handle else to_bytes(output.text)
    if output.form == "bytes":
        return whole
    return json.loads(to_text(whole)) if output.form == "json" else to_text(whole)


def prefixed(output: Output, notice: str) -> Output:
    """The output as a model should see it with a notice before it."""
    blocks = output.blocks
    if blocks is not None:
        like = next((block["type"] for block in blocks if _is_text(block) and "type" in block), "text")
        blocks = [{"type": like, "text": notice}, *blocks]
    return replace(output, text=f"{notice}\n{output.text}", blocks=blocks, fields=None)
