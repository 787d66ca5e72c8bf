"""Editing JSON, with or without comments, so that every byte outside the edit stays.

`remove` undoes `add` exactly, but for the space inside a container that was empty, which `inside` reads
and `set_inside` puts back.
"""

import json
import re
from typing import Any, NamedTuple

Key = str | int
Keys = tuple[Key, ...]

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]++|\\.)*+"|(//[^\r\n]*|/\*.*?\*/|\A\ufeff)', re.DOTALL)
_SPACE = " \t\r\n"
_BETWEEN = re.compile(r"[ \t\r\n:,]*")
_INDENT = re.compile(r"[\r\n]([ \t]*)\Z")
_decode_at = json.JSONDecoder().raw_decode


class _Item(NamedTuple):
    key: Key
    start: int  # of its key, if it has one
    value_start: int
    end: int


class JsonText:
    def __init__(self, text: str) -> None:
        """Raises ValueError, which names the line."""
        self._become(text)

    def _become(self, text: str) -> None:
        self.text = text
        self._line_comments: list[range] = []
        self._plain = _STRING_OR_COMMENT.sub(self._blanked, text)  # plain JSON, with the same offsets
        self.is_blank = not self._plain.strip(_SPACE)
        self.value = {} if self.is_blank else json.loads(self._plain)

    def _blanked(self, found: re.Match[str]) -> str:
        if found[0].startswith("//"):
            self._line_comments.append(range(found.start() + 1, found.end() + 1))
        return re.sub(r"[^\r\n]", " ", found[1]) if found[1] else found[0]

    def has_comments(self, keys: Keys = ()) -> bool:
        """In the container at `keys`, or anywhere."""
        start, end = self._container(keys)[:2] if keys else (self.text.startswith("\ufeff"), len(self.text))
        return self._plain[start:end] != self.text[start:end]

    def get(self, keys: Keys) -> Any:
        """None if it is absent."""
        value = self.value
        for key in keys:
            try:
                value = None if isinstance(value, str) else value[key]
            except (LookupError, TypeError):
                return None
        return value

    def add(self, keys: Keys, key: str | None, value: Any) -> None:
        """Append to the object or, without a `key`, the list at `keys`, laid out like its neighbours."""
        start, end, items = self._container(keys)
        at = self._back(end - 1)  # past any comment after the last item
        if items:
            margin = _INDENT.search(self.text, max(items[-1].start - 200, 0), items[-1].start)
            indent = margin[1] if margin else None
            if indent is None and self._ends_line(at):
                indent = self._indent_at(start) + self._step
        else:
            indent = self._indent_at(start) + self._step
        item = ("" if key is None else f"{json.dumps(key)}: ") + self._spelled(value, indent)
        added = f" {item}" if indent is None else f"{self.newline}{indent}{item}"
        if items:
            last = items[-1].end
            self._splice(last, at, f",{self.text[last:at]}{added}")
        else:
            self._splice(at, end - 1, f"{added}{self.newline}{self._indent_at(start)}")

    def replace(self, keys: Keys, value: Any) -> None:
        item = self._item(keys)
        self._splice(item.value_start, item.end, self._spelled(value, self._indent_at(item.start)))

    def remove(self, keys: Keys) -> None:
        item, items = self._item(keys), self._container(keys[:-1])[2]
        start = self._back(item.start)
        before, after = self.text[:start], self.text[item.end :]
        if item != items[-1]:
            comma = self._plain.index(",", item.end) - item.end
            after = after[:comma] + after[comma + 1 :]
        elif len(items) > 1:
            comma = self._plain.rindex(",", 0, item.start)
            before = before[:comma] + before[comma + 1 :]
        if self._ends_line(start) and not after.lstrip(" \t").startswith(("\r", "\n")):
            before += self.text[start : item.start]
        self._become(before + after)

    def inside(self, keys: Keys) -> str:
        """The space before a container's closing bracket."""
        end = self._container(keys)[1] - 1
        return self.text[self._back(end) : end]

    def set_inside(self, keys: Keys, space: str) -> None:
        end = self._container(keys)[1] - 1
        if space.startswith(("\r", "\n")) or not self._ends_line(self._back(end)):
            self._splice(self._back(end), end, space)

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    @property
    def _step(self) -> str:
        found = re.search(r'\n([ \t]+)"', self.text)
        return found[1] if found else "  "

    def _indent_at(self, offset: int) -> str:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _spelled(self, value: Any, indent: str | None) -> str:
        if indent is None:
            return json.dumps(value)
        return json.dumps(value, indent=self._step).replace("\n", self.newline + indent)

    def _splice(self, start: int, end: int, new: str) -> None:
        self._become(self.text[:start] + new + self.text[end:])

    def _item(self, keys: Keys) -> _Item:
        """Of two with one key the last counts, as in the hosts."""
        return [item for item in self._container(keys[:-1])[2] if item.key == keys[-1]][-1]

    def _container(self, keys: Keys) -> tuple[int, int, list[_Item]]:
        start = self._item(keys).value_start if keys else self._skip(0)
        items: list[_Item] = []
        at = self._skip(start + 1)
        while self._plain[at] not in "]}":
            key, value_start = len(items), at
            if self._plain[start] == "{":
                key, key_end = _decode_at(self._plain, at)
                value_start = self._skip(key_end)
            items.append(_Item(key, at, value_start, _decode_at(self._plain, value_start)[1]))
            at = self._skip(items[-1].end)
        return start, at + 1, items

    def _back(self, at: int) -> int:
        """The end of the last token or comment before `at`."""
        at = len(self.text[:at].rstrip(_SPACE))
        return next((comment[-1] for comment in self._line_comments if at in comment), at)

    def _ends_line(self, at: int) -> bool:
        """Whether anything put there would be part of a comment."""
        return any(at in comment for comment in self._line_comments)

    def _skip(self, at: int) -> int:
        found = _BETWEEN.match(self._plain, at)
        assert found
        return found.end()
