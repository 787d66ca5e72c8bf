"""Counterfoil's entries in one file of a host's: putting them in, and taking them out without a trace."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.hosts.base import SERVER
from counterfoil.hosts.setup import toml_text
from counterfoil.hosts.setup.json_text import JsonText, Keys
from counterfoil.system import files

MARK = "/.counterfoil/launcher"  # what names this is ours

# What a file was like, where taking our entries out cannot tell: "is_new", and the rest by its kind.
Trace = dict[str, Any]


@dataclass(frozen=True)
class File:
    """As it is, a file that is wholly ours, with this `content`."""

    path: Path
    holds: str  # in words
    content: str = field(default="", kw_only=True)

    def with_ours(self, text: str, trace: Trace) -> str:
        """Raises ValueError if the text is not what the host expects."""
        if text and MARK not in text:
            raise ValueError("Counterfoil did not write it")
        trace["is_new"] = True
        return self.content

    def without_ours(self, text: str, trace: Trace) -> str:
        if MARK not in text:
            return text
        trace["is_new"] = True
        return ""


@dataclass(frozen=True)
class JsonFile(File):
    hooks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # a handler for each event
    matchers: Mapping[str, str | None] = field(default_factory=dict)
    server: Mapping[str, Any] | None = None

    def with_ours(self, text: str, trace: Trace) -> str:
        document = JsonText(text)
        if document.is_blank:
            trace["blank"] = text
            gap = document.newline if text.strip("\ufeff \t") and not text.endswith("\n") else ""
            document = JsonText(f"{text}{gap}{{}}{document.newline}")
        _expect(document, (), dict)
        if self.server:
            _put_server(document, self.server, trace)
        if self.hooks:
            _put_hooks(document, self, trace)
        return document.text

    def without_ours(self, text: str, trace: Trace) -> str:
        document = JsonText(text)
        while found := our_hooks(document):
            _take(document, found[-1], trace)
        if _is_our_server(document.get(("mcpServers", SERVER))):
            _take(document, ("mcpServers", SERVER), trace)
        blank = trace.get("blank")
        return (
            blank
            if blank is not None and document.text.replace(blank, "", 1).strip() == "{}"
            else document.text
        )


@dataclass(frozen=True)
class TomlFile(File):
    server: Mapping[str, Any] = field(default_factory=dict)

    def with_ours(self, text: str, trace: Trace) -> str:
        present = _toml_server(toml_text.parse(text))
        if present is not None:
            _refuse_anothers(present)
            if all(present.get(key) == value for key, value in self.server.items()):
                return text
        server = {**(present or {}), **self.server}  # with any approval that the owner has added
        new = toml_text.add_table(self.without_ours(text, trace), ("mcp_servers", SERVER), server)
        try:
            toml_text.parse(new)
        except ValueError:
            raise ValueError("mcp_servers must be made of tables, as in [mcp_servers.NAME]") from None
        return new

    def without_ours(self, text: str, trace: Trace) -> str:
        if not _is_our_server(_toml_server(toml_text.parse(text))):
            return text
        new = toml_text.remove_table(text, ("mcp_servers", SERVER))
        if _toml_server(toml_text.parse(new)) is not None:
            raise ValueError(
                f"the server {SERVER} is not the table [mcp_servers.{SERVER}], so delete it by hand"
            )
        return new


def _toml_server(settings: dict[str, Any]) -> Any:
    servers = settings.get("mcp_servers")
    return servers.get(SERVER) if isinstance(servers, dict) else None


def _is_our_server(entry: Any) -> bool:
    return isinstance(entry, dict) and MARK in str(entry.get("args"))


def _refuse_anothers(entry: Any) -> None:
    if not _is_our_server(entry):
        raise ValueError(f'it has a server of your own named "{SERVER}", which needs another name')


def our_hooks(document: JsonText) -> list[Keys]:
    """Where each is: "hooks", its event, the number of its group, "hooks", and its own number."""
    events = document.get(("hooks",))
    return [
        ("hooks", event, group, "hooks", at)
        for event in (events if isinstance(events, dict) else ())
        for group, _ in _numbered(events[event])
        for at, handler in _numbered(document.get(("hooks", event, group, "hooks")))
        if isinstance(handler, dict)
        and (
            MARK in str(handler.get("command"))
            or (handler.get("server"), handler.get("tool")) == (SERVER, "hook")
        )
    ]


def _numbered(value: Any) -> list[tuple[int, Any]]:
    return list(enumerate(value)) if isinstance(value, list) else []


def _put_server(document: JsonText, server: Mapping[str, Any], trace: Trace) -> None:
    """What the owner has added to the entry, such as an approval, stays."""
    keys = ("mcpServers", SERVER)
    _expect(document, keys[:1], dict)
    if SERVER not in document.value.get("mcpServers", {}):
        _add(document, keys[:1], SERVER, server, trace)
        return
    _refuse_anothers(present := document.get(keys))
    if {**present, **server} != present:
        document.replace(keys, {**present, **server})


def _put_hooks(document: JsonText, file: JsonFile, trace: Trace) -> None:
    """Ours go last and then keep their place, since Codex knows a hook that it trusts by its position."""
    _expect(document, ("hooks",), dict)
    for event, handler in file.hooks.items():
        matcher = file.matchers.get(event)
        group = {**({"matcher": matcher} if matcher else {}), "hooks": [handler]}
        _expect(document, ("hooks", event), list)
        if not (present := [keys for keys in our_hooks(document) if keys[1] == event]):
            _add(document, ("hooks", event), None, group, trace)
        elif len(document.get(present[0][:4])) == 1 and document.get(present[0][:3]) != group:
            document.replace(present[0][:3], group)
        elif document.get(present[0]) != handler:
            document.replace(present[0], handler)
        for double in reversed(present[1:]):
            _take(document, double, trace)
    for outdated in reversed([keys for keys in our_hooks(document) if keys[1] not in file.hooks]):
        _take(document, outdated, trace)


def _expect(document: JsonText, keys: Keys, kind: type) -> None:
    is_there = not keys or keys[-1] in (document.get(keys[:-1]) or ())
    if is_there and not isinstance(document.get(keys), kind):
        what = f'"{".".join(map(str, keys))}"' if keys else "its content"
        raise ValueError(f"{what} is not {'an object' if kind is dict else 'a list'}")


def _add(document: JsonText, keys: Keys, key: str | None, value: Any, trace: Trace) -> None:
    """The container at `keys` is made if it is absent, and noted if it is there and empty."""
    if document.get(keys) is None:
        trace.get("empty", {}).pop(json.dumps(keys), None)
        _add(document, keys[:-1], str(keys[-1]), [value] if key is None else {key: value}, trace)
        return
    if not document.get(keys):
        trace.setdefault("empty", {})[json.dumps(keys)] = document.inside(keys)
    document.add(keys, key, value)


def _take(document: JsonText, keys: Keys, trace: Trace) -> None:
    """With each container that this empties, up to one that was there before or holds a comment."""
    document.remove(keys)
    parent = keys[:-1]
    if document.get(parent):
        return
    if (space := trace.get("empty", {}).get(json.dumps(parent))) is not None or not parent:
        document.set_inside(parent, space or "")
    elif not document.has_comments(parent[:-1] if len(parent) == 4 else parent):
        _take(document, parent[:-1] if len(parent) == 4 else parent, trace)  # a group goes with its last hook


@dataclass(frozen=True)
class Edit:
    """None stands for a file that is absent."""

    file: File
    before: str | None
    after: str | None

    @property
    def action(self) -> str:
        if self.before == self.after:
            return "unchanged"
        return "created" if self.before is None else "deleted" if self.after is None else "changed"


def plan(file: File, trace: Trace, *, remove: bool = False) -> Edit:
    """Refuses a file that cannot be understood or written. It changes nothing but `trace`."""
    with _naming(file.path):
        before = read(file.path)
        if not remove:
            if before is None:
                trace.clear()
                trace["is_new"] = True
            after: str | None = file.with_ours(before or "", trace)
        else:
            after = before and file.without_ours(before, trace)
            if after == "" and trace.get("is_new"):
                after = None
        if after != before:
            _require_writable(Path(os.path.realpath(file.path)))
    return Edit(file, before, after)


def read(path: Path) -> str | None:
    """Bytes that are not UTF-8, as in an old comment, are written back as they came."""
    try:
        text = path.read_bytes().decode("utf-8", "surrogateescape")
    except FileNotFoundError:
        return None
    if "\0" in text:
        raise ValueError("it is not UTF-8, and may be UTF-16")
    return text


def _require_writable(target: Path) -> None:
    directory = next(parent for parent in target.parents if parent.exists())
    for path in (directory, target):
        if path.exists() and not os.access(path, os.W_OK):
            raise CounterfoilError("read_only", f"{path} is read-only, so it was left alone.")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, OSError) as error:
        if isinstance(error, json.JSONDecodeError):
            cause = f"it is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg})"
        elif isinstance(error, OSError):
            cause = error.strerror or str(error)
        else:
            cause = (
                f"it is not valid TOML ({error})" if isinstance(error, toml_text.Malformed) else str(error)
            )
        code = "io_error" if isinstance(error, OSError) else "bad_settings"
        raise CounterfoilError(code, f"{path} was left alone: {cause}.") from error


def apply(edit: Edit, *, mode: int | None) -> bool:
    """False if the file has changed since the edit was planned: hosts write their settings as they run."""
    with _naming(edit.file.path):
        return edit.before == edit.after or write(edit.file.path, edit.after, mode=mode, over=edit)


def write(path: Path, text: str | None, *, mode: int | None, over: Edit | None = None) -> bool:
    """All or nothing, and through a link. With `over`, a file that exists keeps its mode and owner."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(0o777 if mode is None else files.PRIVATE_DIRECTORY, parents=True, exist_ok=True)
    directory, staged = files.open_directory(target.parent), f".counterfoil-{secrets.token_hex(6)}"
    like = os.open(target, os.O_RDONLY) if over and target.exists() else None
    try:
        if text is not None:
            files.create_file(
                directory, staged, text.encode("utf-8", "surrogateescape"), mode=mode, like=like
            )
        if over and read(target) != over.before:
            return False
        if text is None:
            files.remove(directory, target.name)
        else:
            files.rename(directory, staged, target.name)
        files.sync(directory)
        return True
    finally:
        with suppress(OSError):
            files.remove(directory, staged)
        for descriptor in filter(None, (directory, like)):
            os.close(descriptor)
