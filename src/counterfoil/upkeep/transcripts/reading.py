"""Reading a file as a transcript, whichever kind it is."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from counterfoil.context.formats import format_named
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB, Limits
from counterfoil.upkeep import user_files
from counterfoil.upkeep.progress import Progress
from counterfoil.upkeep.transcripts import claude_code, codex, messages
from counterfoil.upkeep.transcripts.log import Log
from counterfoil.upkeep.transcripts.omissions import Omissions
from counterfoil.upkeep.transcripts.scanning import text_of, values_in

WHAT_TO_GIVE = "Give a Claude Code or Codex log, or OpenAI or Anthropic messages as JSON or JSON Lines."


def read(
    file: user_files.File,
    format: str | None,
    limits: Limits,
    omissions: Omissions,
    progress: Progress | None = None,
) -> Log:
    if format is not None:
        format_named(format)
    records = _records(text_of(_bytes_of(file, limits), omissions), omissions, progress)
    before = []
    for line, record in records:  # the first record that only one kind of file has decides
        before.append((line, record))
        for reader in (claude_code, codex):
            if "role" not in record and reader.recognises(record):
                log: Log = reader.read(chain(before, records), omissions)
                if format not in (None, log.format):
                    raise CounterfoilError(
                        "format_mismatch",
                        f"The file is a {log.source} log, which holds {log.format} messages, not {format}. "
                        "Leave the format out.",
                    )
                return log
        if "role" in record:
            break
    return messages.read(chain(before, records), omissions, format)


def _bytes_of(file: user_files.File, limits: Limits) -> bytes:
    pieces, size = [], 0
    with user_files.reading(file) as stream:
        while piece := stream.read(MIB):
            pieces.append(piece.encode("utf-8", "surrogatepass") if isinstance(piece, str) else piece)
            if (size := size + len(piece)) > limits.session_bytes:
                raise CounterfoilError(
                    "too_large",
                    f"{user_files.called(file)} is over the limit of {limits.session_bytes:,} bytes for one "
                    "transcript. Nothing was imported. Split it, or raise Limits.session_bytes.",
                )
    return b"".join(pieces)


def _records(
    text: str, omissions: Omissions, progress: Progress | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = text.count("\n") + 1 if progress else 0
    for line, value in values_in(text, omissions):
        if progress:
            progress(line, lines)
        for record in value if isinstance(value, list) else [value]:
            if isinstance(record, dict):
                yield line, record
            else:
                omissions.no_message(line, None)


def no_messages(file: user_files.File, omissions: Omissions) -> CounterfoilError:
    met = omissions.first_few() if omissions.listed() else "it is empty"
    return CounterfoilError(
        "bad_transcript",
        f"{user_files.called(file)} holds no messages ({met}). Nothing was imported. {WHAT_TO_GIVE}",
    )
