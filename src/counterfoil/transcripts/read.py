"""Reading a whole file as a transcript, whichever kind it is."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from counterfoil.errors import CounterfoilError
from counterfoil.formats import format_named
from counterfoil.formats.base import has_role
from counterfoil.limits import Limits
from counterfoil.transcripts import places
from counterfoil.transcripts.json_records import records_in, text_of
from counterfoil.transcripts.log import Log, Omissions
from counterfoil.transcripts.readers import bare_messages, opencode_storage
from counterfoil.transcripts.readers.bare_messages import READABLE as READABLE
from counterfoil.transcripts.readers.base import About, Reader
from counterfoil.transcripts.readers.known import recognised
from counterfoil.transcripts.sources import (
    LogFile,
    Mark,
    Numbered,
    Source,
    is_opencodes,
    opencode_sessions,
    whole,
)
from counterfoil.upkeep import user_files
from counterfoil.upkeep.progress import Progress


class HostsLog(NamedTuple):
    """Readers that have been given all of their records: the conversation's, and its sub-agents' by name."""

    own: Reader
    agents: dict[str, Reader]


def path_of(file: user_files.File) -> Path | None:
    is_path = isinstance(file, str | os.PathLike) and os.fspath(file) and "\0" not in os.fspath(file)
    return Path(os.path.expanduser(file)) if is_path else None  # type: ignore[arg-type]  # noqa: PTH111


def read(
    file: user_files.File,
    format: str | None,
    limits: Limits,
    omissions: Omissions,
    progress: Progress | None = None,
    conversation: str | None = None,
) -> Log | HostsLog:
    """`conversation` chooses among those of opencode's database."""
    if format is not None:
        format_named(format)
    path = path_of(file)
    if path and is_opencodes(path):
        return _in_format(_of_database(path, conversation, omissions), format)
    with user_files.reading(file) as stream:
        text = text_of(whole(stream, file, limits), omissions)
    records = _with_progress(text, omissions, progress)
    before = []
    for line, record in records:  # the first record that only one kind of file has decides
        before.append((line, record))
        if has_role(record):
            break
        if found := recognised(record, path):
            own = _read(*found, path, chain(before, records), omissions)
            return _in_format(_with_agents(own, limits), format)
    return bare_messages.read(chain(before, records), omissions, format)


def _with_progress(text: str, omissions: Omissions, progress: Progress | None) -> Iterator[Numbered]:
    lines = text.count("\n") + 1 if progress else 0
    for line, record in records_in(text, omissions):
        if progress:
            progress(line, lines)
        yield line, record


def _read(
    kind: type[Reader], about: About, path: Path | None, records: Iterable[Numbered], omissions: Omissions
) -> Reader:
    reader = kind(about, path, omissions)
    for line, record in records:
        reader.take(line, record)
    reader.finish()
    return reader


def _of_source(source: Source, omissions: Omissions) -> Reader | None:
    identity = source.identify()
    return identity and _read(*identity, source.path, source.records(Mark(), omissions), omissions)


def _with_agents(own: Reader, limits: Limits) -> HostsLog:
    agents = {
        agent: _read(type(own), own.about._replace(agent=agent), own.path, records, own.omissions)
        for agent, records in own.aside.items()
    }
    if not own.entries and len(agents) == 1:  # a sub-agent's own log, from before they had ids
        return HostsLog(agents.popitem()[1], {})
    if own.path and not own.about.agent:
        for log in places.logs_of_agents(own.host, own.path, own.about.conversation or "_", own.agents):
            try:
                if (reader := _of_source(LogFile(log, limits), Omissions())) and reader.about.agent:
                    agents[reader.about.agent] = reader
            except (CounterfoilError, OSError) as error:
                own.omissions.note(1, f"a sub-agent's log: {error}")
    return HostsLog(own, agents)


def _of_database(path: Path, conversation: str | None, omissions: Omissions) -> HostsLog:
    with opencode_storage.opened(path) as storages:
        sessions = opencode_sessions(path, storages)
        roots = [session.about.conversation for session in sessions if not session.about.agent]
        if conversation not in roots and len(roots) != 1:
            raise CounterfoilError(
                "bad_transcript",
                f"{path} holds {len(roots):,} of opencode's conversations. Nothing was imported. Bring in "
                "all with `counterfoil sync`, or give the id of one as the session's name.",
            )
        chosen = conversation if conversation in roots else roots[0]
        readers = {
            session.about.agent or "": reader
            for session in sessions
            if session.about.conversation == chosen and (reader := _of_source(session, omissions))
        }
    return HostsLog(readers.pop(""), readers)


def _in_format(log: HostsLog, format: str | None) -> HostsLog:
    if format not in (None, log.own.format):
        raise CounterfoilError(
            "format_mismatch",
            f"The file is a {log.own.host} log, which holds {log.own.format} messages, not {format}. "
            "Leave the format out.",
        )
    return log


def no_messages(file: user_files.File, omissions: Omissions) -> CounterfoilError:
    met = omissions.first_few() if omissions.listed() else "it is empty"
    return CounterfoilError(
        "bad_transcript",
        f"{user_files.called(file)} holds no messages ({met}). Nothing was imported. Give {READABLE}.",
    )
