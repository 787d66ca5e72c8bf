"""What a snapshot, a restore and a fork need of a session's files. Nothing here touches a mount."""

from typing import Any, cast

from counterfoil.ledger import index, records
from counterfoil.ledger.events import Configured, Opened
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace import attach
from counterfoil.workspace.drift.policy import check_policy as check_policy
from counterfoil.workspace.events import EditAbandoned, Restored
from counterfoil.workspace.fingerprints import Fingerprints, described
from counterfoil.workspace.mounts.storage import MEMORY
from counterfoil.workspace.mounts.table import Attached


def open_mounts(ledger: Ledger, given: attach.Mounts | None) -> list[Attached]:
    return [] if given is None else attach.attach(ledger, given)


def mark_restored(writer: Writer, mounts: list[Attached], on_drift: str) -> list[str]:
    """Distrust all that came before, and return the prefixes whose files will not be checked."""
    was_live = {prefix for prefix, mount in writer.folded(Fingerprints).mounts.items() if mount.live}
    mark_forked(writer)
    _forget_watches(writer)
    writer.append(Restored(on_drift=check_policy(on_drift)))
    if mounts:
        attach.remember(writer, mounts)
    now = described(writer.folded(Fingerprints), {record.prefix for record, _ in mounts})
    return sorted(was_live | {mount.prefix for mount in now if not mount.checked})


def _forget_watches(writer: Writer) -> None:
    """A snapshot must not choose a directory whose files the store then takes in."""
    position = index.configured_at(writer.tx, writer.journal.id)
    policy = cast(Opened | Configured, records.at(writer.tx, writer.journal.id, position).event).policy
    tools = policy.get("tools", {})
    if any("watch" in settings for settings in tools.values()):
        bare = {tool: {n: v for n, v in settings.items() if n != "watch"} for tool, settings in tools.items()}
        writer.append(Configured(policy=policy | {"tools": bare}))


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
