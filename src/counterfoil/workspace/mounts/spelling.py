"""Names that are spelled otherwise and mean the same file, or that look the same and mean another."""

import os
import posixpath
import unicodedata
from contextlib import suppress

from counterfoil.workspace.mounts.paths import within

_PLAIN = str.maketrans("‘’ʼ“”‐‑‒–—−", "'''\"\"------")


def real_path(path: str | os.PathLike[str], *, follow: bool = True, known: str = "/") -> str:
    """Without links, and with each name as its directory lists it. `known` is spelled so already.

    A volume may ignore case or accents' forms, so that `.GIT` is `.git`. `follow` is about the last name.
    """
    parent, name = posixpath.split(path)
    real = os.path.realpath(path) if follow else posixpath.join(os.path.realpath(parent), name)
    spelled = known if within(real, known) is not None else "/"
    for name in filter(None, real[len(spelled) :].split("/")):
        spelled = posixpath.join(spelled, as_listed(spelled, name))
    return spelled


def as_listed(directory: str, name: str) -> str:
    is_plain = name.isascii() and (name.isdecimal() or not os.path.lexists(f"{directory}/{name.swapcase()}"))
    if is_plain:  # which spares most volumes the listing
        return name
    with suppress(OSError):
        found = os.lstat(f"{directory}/{name}")
        with os.scandir(directory) as listing:
            entries = list(listing)
        if all(entry.name != name for entry in entries):
            alike = [entry for entry in entries if folded(entry.name) == folded(name)]
            # The inode also finds a short name, such as GIT~1.
            alike += [entry for entry in entries if entry.inode() == found.st_ino]
            return alike[0].name if alike else name
    return name


def folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def as_typed(name: str) -> str:
    """What someone who sees the name would type."""
    if name.isascii():
        return name
    seen = (each for each in unicodedata.normalize("NFC", name) if unicodedata.category(each) != "Cf")
    return "".join(" " if each.isspace() else each for each in seen).translate(_PLAIN)
