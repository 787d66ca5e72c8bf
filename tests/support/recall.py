"""Stubs and replies for a text, without a store."""

from datetime import UTC, datetime

from counterfoil.artifacts.bodies.chunks import cut
from counterfoil.artifacts.bodies.read import MemoryBody
from counterfoil.artifacts.catalog import Artifact
from counterfoil.artifacts.recall.tool import recall
from counterfoil.artifacts.stubs.stub import stub_for
from counterfoil.limits import Limits
from counterfoil.values import to_bytes

HANDLE = "cf_abcdefghij234"


class Stored:
    """Every stub and reply is checked for its bound, its handle and valid Unicode."""

    def __init__(self, data, content_type="text/plain", **limits):
        self.limits = Limits(**limits)
        self.body = body = MemoryBody(cut([to_bytes(data) if isinstance(data, str) else data]))
        self.artifact = Artifact(
            handle=HANDLE,
            size=body.size_bytes,
            chars=body.chars,
            lines=body.lines,
            sha256=body.sha256.hex(),
            content_type=content_type,
            created=datetime.now(UTC),
        )

    def stub(self, max_chars=4_000):
        return _checked(stub_for(self.artifact, self.body, max_chars), max_chars)

    def recall(self, **options):
        return _checked(recall(self.artifact, self.body, options, self.limits), self.limits.recall_chars)

    def replies(self, **options):
        """Go on as each reply says, to the end."""
        replies = [self.recall(**options)]
        while (offset := replies[-1].next_offset) is not None:
            assert f"offset={offset}." in first_line(replies[-1])
            assert offset > options.get("offset", 0)
            options["offset"] = offset
            replies.append(self.recall(**options))
        return replies


def _checked(text, max_chars):
    assert len(text) <= max_chars
    assert HANDLE in first_line(text)
    text.encode()
    return text


def first_line(reply):
    return reply.partition("\n")[0]


def page(reply):
    return reply.partition("\n")[2]


def numbered_log(lines, **replaced):
    """A log in which `line_7="text"` replaces line 7."""
    return "".join(replaced.get(f"line_{n}", f"step {n} went well") + "\n" for n in range(1, lines + 1))
