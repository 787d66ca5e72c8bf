"""What a snapshot, a restore and a fork need of a session's files. Nothing here touches a mount."""

from typing import Any

from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace import opening
from counterfoil.workspace.events import EditAbandoned, Restored
from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.mount_info import described
from counterfoil.workspace.mounts import MEMORY
from counterfoil.workspace.session_files import check_policy as check_policy
from counterfoil.workspace.table import Attached


def open_mounts(ledger: Ledger, given: opening.Mounts | None) -> list[Attached]:
    return [] if given is None else opening.attach(ledger, given)


def mark_restored(writer: Writer, mounts: list[Attached], on_drift: str) -> list[str]:
    """Distrust all that came before, and return the prefixes whose files will not be checked."""
    was_live = {prefix for prefix, mount in writer.folded(Fingerprints).mounts.items() if mount.live}
    mark_forked(writer)
    writer.append(Restored(on_drift=check_policy(on_drift)))
    if mounts:
        opening.remember(writer, mounts)
    now = described(writer.folded(Fingerprints), {record.prefix for record, _ in mounts})
    return sorted(was_live | {mount.prefix for mount in now if not mount.checked})


def mark_forked(writer: Writer) -> None:
    """Close the copies of open edits, which only the session that began them may finish or roll back."""
    for intent in list(writer.folded(Fingerprints).open.values()):
        writer.append(EditAbandoned(receipt=intent.receipt, left=[file.path for file in intent.files]))


def mount_table(journal: Journal) -> dict[str, Any]:
    """For a snapshot's header. A restore trusts none of it."""
    with journal.folded(Fingerprints) as known:
        mounts = list(known.mounts.values())
        return {
            "mounts": [
                {"prefix": m.prefix, "location": m.location, "read_only": m.read_only, "live": m.live}
                for m in mounts
            ],
            "unchecked": sorted(m.prefix for m in mounts if m.live or m.location.startswith(MEMORY)),
            "fingerprints": {path: entry.fingerprint._asdict() for path, entry in known.entries.items()},
        }
