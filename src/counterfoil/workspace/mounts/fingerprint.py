"""What is remembered of a file's bytes. Every session needs this, though few have a mount."""

from typing import NamedTuple


class Fingerprint(NamedTuple):
    """The hash decides. A backend's `token` for the bytes saves a download, and a `revision` pins them."""

    sha256: str
    token: str | None = None
    revision: str | None = None
