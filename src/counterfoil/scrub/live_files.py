"""The files on this machine that sessions have seen, and that hold a secret. Drift would show it again."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.scrub.report import Job
from counterfoil.workspace.changes import printable
from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.mounts.paths import within


def live_files_holding(job: Job) -> list[str]:
    paths: set[str] = set()
    for row in job.ledger.rows():
        with suppress(CounterfoilError):  # a damaged session is reported already
            paths.update(_seen_by(Journal(job.ledger.db, row.id, row.name)))
    return [printable(job.eraser.name(path)) for path in sorted(paths) if _holds(job, Path(path))]


def _seen_by(journal: Journal) -> Iterator[str]:
    """No location that came from a snapshot is trusted."""
    with journal.folded(Fingerprints) as known:
        for path, entry in known.entries.items():
            if entry.mount is None and path not in known.foreign:
                yield path
            elif (mount := known.mounts.get(entry.mount or "")) and mount.location.startswith("/"):
                yield posixpath.join(mount.location, within(path, mount.prefix) or "")


def _holds(job: Job, path: Path) -> bool:
    try:
        is_readable = path.is_file() and path.stat().st_size <= job.ledger.limits.edit_file_bytes
        return is_readable and job.eraser.spellings.are_in(path.read_bytes())
    except (OSError, ValueError):
        return False
