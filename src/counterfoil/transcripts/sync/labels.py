"""What a log says of its session as a whole."""

from collections.abc import Iterable

from counterfoil.ledger import labels
from counterfoil.ledger.events import Labelled
from counterfoil.ledger.journal import Writer
from counterfoil.system.projects import project_of
from counterfoil.transcripts.readers.base import Reader
from counterfoil.transcripts.readers.entries import Entry, Prompt
from counterfoil.values import valid_unicode

_LONGEST_CHARS = 500


def label(writer: Writer, reader: Reader, entries: Iterable[Entry]) -> None:
    """The branch is the latest. The others stay as they were first given, by a log, a hook or the owner."""
    has = labels.of_session(writer.tx, writer.journal.id)
    news = {"host": None if "host" in has else reader.host}
    if "project" not in has and (directory := reader.about.directory) and "\0" not in directory:
        directory = valid_unicode(directory)
        news["project"] = project_of(directory) if directory.startswith("/") else directory  # or Windows's
    if "title" not in has:
        news["title"] = next(
            (entry.title for entry in entries if isinstance(entry, Prompt) and entry.title), None
        )
    if reader.branch != has.get("branch"):
        news["branch"] = reader.branch
    if given := {
        name: valid_unicode(value[:_LONGEST_CHARS]) for name, value in sorted(news.items()) if value
    }:
        writer.append(Labelled(labels=given))
