"""Puts stubs in place of the large parts of a tool's result, and leaves the rest as it is."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from counterfoil.mcp.protocol.results import Json, text_block
from counterfoil.values import strict_json

# Stores a text, and returns its handle and its stub.
Keep = Callable[[str], tuple[str, str]]

# Captions up to this long stay beside a stub. Longer ones are stored with it.
_CAPTION_CHARS = 1_000


class Shortening:
    """`result` is the very object that was given if nothing in it is large. `handle` is the first stub's."""

    def __init__(self, result: Json, is_large: Callable[[str], bool], keep: Keep) -> None:
        self.result = result
        self.handle: str | None = None
        self._is_large, self._keep = is_large, keep
        self._stored_text: str | None = None
        self._text_stub = ""
        self._shorten_content()
        self._shorten_structured()

    def _shorten_content(self) -> None:
        blocks = blocks_of(self.result)
        spelled = {at: text for at, block in enumerate(blocks) if (text := _as_text(block)) is not None}
        whole = "\n".join(spelled.values())
        if not self._is_large(whole):
            return
        largest = max(spelled, key=lambda at: len(spelled[at]))
        text = _own_text(blocks[largest])
        if text and len(whole) - len(text) <= _CAPTION_CHARS:
            stub = self._store_text(text)
            if blocks[largest]["type"] == "resource":  # which a host may not show its model
                blocks.insert(largest + 1, text_block(stub))
                stub = stub.partition("\n")[0]
            blocks[largest] = _with_text(blocks[largest], stub)
        else:
            first, stub = min(spelled), self._store_text(whole)
            blocks[first] = text_block(stub)
            blocks = [block for at, block in enumerate(blocks) if at == first or at not in spelled]
        self.result = {**self.result, "content": blocks}

    def _store_text(self, text: str) -> str:
        self.handle, self._text_stub = self._keep(text)
        self._stored_text = text
        return self._text_stub

    def _shorten_structured(self) -> None:
        """Some hosts show a model only the text and others only this, so each must name the handle."""
        original = self.result.get("structuredContent")
        if original is None:
            return
        structured = self._without_the_stored_text(original)
        if self._is_large(text := json.dumps(structured, ensure_ascii=False)):
            if structured is not original:
                text = json.dumps(original, ensure_ascii=False)
            structured = {
                "stub": self._text_stub if self._is_the_stored_text(original) else self._store(text)
            }
        if structured is not original:
            self.result = {**self.result, "structuredContent": structured}

    def _without_the_stored_text(self, structured: Any) -> Any:
        """Servers often repeat their text as one member, such as `content` or `result`."""
        if self._stored_text and isinstance(structured, dict):
            repeats = [name for name, value in structured.items() if value == self._stored_text]
            if len(repeats) == 1:
                return {**structured, repeats[0]: self._text_stub}
        return structured

    def _is_the_stored_text(self, structured: Any) -> bool:
        with suppress(ValueError, RecursionError):
            # As text, since in Python true equals 1.
            return json.dumps(json.loads(self._stored_text or "")) == json.dumps(structured)
        return False

    def _store(self, structured_text: str) -> str:
        handle, stub = self._keep(structured_text)
        mention = f"The structured content: {stub.splitlines()[0]}" if self.handle else stub
        self.result = {**self.result, "content": [*blocks_of(self.result), text_block(mention)]}
        self.handle = self.handle or handle
        return stub


def blocks_of(result: Json) -> list[Any]:
    content = result.get("content")
    return list(content) if isinstance(content, list) else []


def visible_text(result: Json) -> str:
    """The result as the ledger shows it to a person, and searches it."""
    texts = [_as_text(block) or _media_note(block) for block in blocks_of(result)]
    structured = result.get("structuredContent")
    return "\n".join(texts) if texts or structured is None else strict_json(structured)


def _media_note(block: Any) -> str:
    return f"[{block.get('type')}]" if isinstance(block, dict) and block.get("type") != "text" else ""


def _own_text(block: Json) -> str | None:
    holder = block.get("resource") if block.get("type") == "resource" else block
    text = holder.get("text") if isinstance(holder, dict) else None
    return text if isinstance(text, str) else None


def _with_text(block: Json, text: str) -> Json:
    if block["type"] == "resource":
        return {**block, "resource": {**block["resource"], "text": text}}
    return {**block, "text": text}


def _as_text(block: Any) -> str | None:
    """None for media. A block's other fields, such as its URI, come first as a line of JSON."""
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "resource_link":
        return json.dumps(block, ensure_ascii=False)
    if kind not in ("text", "resource") or (text := _own_text(block)) is None:
        return None
    if kind == "text" and len(block) == 2:
        return text
    return f"{json.dumps(_with_text(block, '(follows)'), ensure_ascii=False)}\n{text}"
