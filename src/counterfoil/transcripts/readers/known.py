"""The readers, by their hosts' names."""

from pathlib import Path

from counterfoil.transcripts.readers.base import About, Reader, Record
from counterfoil.transcripts.readers.claude_code import ClaudeCode
from counterfoil.transcripts.readers.codex import Codex
from counterfoil.transcripts.readers.gemini import Gemini
from counterfoil.transcripts.readers.opencode import Opencode

READERS: dict[str, type[Reader]] = {reader.host: reader for reader in (ClaudeCode, Codex, Gemini, Opencode)}

LOGS = "a log of Claude Code, Codex, Gemini CLI or opencode"


def recognised(record: Record, path: Path | None) -> tuple[type[Reader], About] | None:
    for reader in READERS.values():
        if about := reader.recognises(record, path):
            return reader, about
    return None
