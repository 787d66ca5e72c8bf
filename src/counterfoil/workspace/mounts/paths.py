"""Paths as text, with `/` between names."""

import os
import posixpath
import re

_PATH_CHARS = 4096


def is_path(text: object) -> bool:
    try:
        return isinstance(text, str) and 0 < len(text) <= _PATH_CHARS and b"\x00" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False


def is_normal(path: str) -> bool:
    """Whether an absolute path has no way up in it. One from a snapshot could be anything."""
    return path.startswith("/") and "/../" not in path + "/" and "//" not in path and is_path(path)


def within(path: str, above: str) -> str | None:
    """The path relative to `above`, if it is that directory or lies under it."""
    if path == above:
        return ""
    start = above if above.endswith("/") else above + "/"
    return path[len(start) :] if path.startswith(start) else None


def joined(above: str, inside: str) -> str:
    return posixpath.join(above, inside) if inside else above


def without_credentials(url: str) -> str:
    """A URL, or a chain of them, with no user, password or query."""
    return re.sub(r"\?.*?(?=::|\s|$)", "", re.sub(r"(?<=://)[^\s?]*?@(?![^/\s]*@)", "", url))
