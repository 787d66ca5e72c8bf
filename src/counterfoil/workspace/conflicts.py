"""The two reasons to send an edit back: its files were not read as they are, or its text does not match."""

import errno
from typing import Any

from counterfoil.ledger.journal import Journal
from counterfoil.limits import Limits
from counterfoil.outcomes import action
from counterfoil.workspace.events import MatchFailed
from counterfoil.workspace.history import History
from counterfoil.workspace.plans import Files, Misses, Proposal
from counterfoil.workspace.replies import Refusal, listed, them
from counterfoil.workspace.table import MountTable, Place

_MISSES_SHOWN = 4


def require_reads(history: History, table: MountTable, proposal: Proposal, files: Files) -> list[Place]:
    """Refuse unless the session has seen what it must. Return the unseen files that it need not see."""
    unseen = []
    for place, now in files.items():
        if now and now.is_link and proposal.tool not in ("move_file", "delete_file"):
            raise table.refusal(place.shown, errno.ELOOP)  # it appeared after the path was followed
        if now and not now.is_link and not history.has_seen(place.path, now.sha256):
            unseen.append(place)
    watched = {*proposal.must_read, *proposal.carried}
    changed = [place.shown for place in unseen if place in watched and place.path in history.seen]
    unread = [
        place.shown for place in unseen if place in proposal.must_read and place.path not in history.seen
    ]
    reads = changed + unread
    if not reads:
        return unseen
    sentences = [f"{listed(changed)} changed after you read {them(changed)}."] if changed else []
    sentences += [f"You have not read {listed(unread)}."] if unread else []
    if in_doubt := history.left_in_doubt.get(proposal.fingerprint):
        names = listed(map(table.shown, in_doubt))
        sentences.append(f"An earlier try of this edit was cut off, and {names} may already hold it.")
    sentences.append(f"Nothing was written. Read {them(reads)} with read_file, then redo the edit.")
    if changed:
        raise Refusal("conflict", "file_changed", " ".join(sentences), reads=reads, applied=False)
    raise Refusal("needs_read", "needs_read", " ".join(sentences), reads=reads, applied=False)


def spend_budget(journal: Journal, limits: Limits, misses: Misses) -> Refusal:
    """Count the failed matches, and give firmer advice each time."""
    attempts = {}
    with journal.write() as writer:
        history = writer.folded(History)
        window_start_ms = writer.now_ms - limits.retry_window_seconds * 1000
        for place in misses.found:
            attempts[place] = 1 + sum(at > window_start_ms for at in history.misses_ms.get(place.path, ()))
            writer.append(MatchFailed(path=place.path))
    worst = max(attempts, key=attempts.__getitem__)
    attempt, limit = attempts[worst], limits.match_conflicts
    lines = [sentence for _, sentence in misses.found.values()]
    if len(lines) > _MISSES_SHOWN:
        others = listed(place.shown for place in list(misses.found)[_MISSES_SHOWN:])
        lines[_MISSES_SHOWN:] = [f"`old` also failed to match in {others}."]
    text = "\n".join([*lines, "Nothing was written."])
    data: dict[str, Any] = {"applied": False, "attempt": attempt, "attempt_limit": limit}
    if attempt >= limit:
        text += (
            f" That makes {attempt} failed matches on {worst.shown}. Stop retrying this edit: "
            "tell the user what you meant to change, and what the file holds."
        )
        return Refusal("recovery_exhausted", "recovery_exhausted", text, **data)
    if attempt > 1:
        text += (
            f" That makes {attempt} failed matches on {worst.shown}, of {limit} allowed. "
            "Do not guess again: read the file, and copy `old` from it exactly."
        )
    else:
        text += " Correct `old` and send the whole call again."
    read = action("read_file", path=worst.shown)
    return Refusal("conflict", misses.found[worst][0], text, next_action=read, **data)
