"""The one writer of transitions: bodies first, then their events in one transaction, and only then a view."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from counterfoil.artifacts.catalog import Draft
from counterfoil.context import shortening, thinking
from counterfoil.context.candidates import Cut
from counterfoil.context.events import Transition
from counterfoil.context.pieces import last_change
from counterfoil.context.planning import DOES_NOT_FIT
from counterfoil.context.policy import Policy
from counterfoil.context.timeline import Timeline
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import digest, valid_unicode


def commit(ledger: Ledger, journal: Journal, timeline: Timeline, cuts: list[Cut], policy: Policy) -> None:
    """Call it while the fold is held still. If the view has changed meanwhile, nothing is written."""
    planned_at = timeline.changed_at
    with ExitStack() as closing:
        drafts: list[Draft] = []

        def keep(
            cut: Cut, stored: list[str], data: str | bytes, content_type: str, handle: str | None
        ) -> str:
            if handle is None:
                source: dict[str, Any] = {
                    "kind": cut.candidate.part,
                    "tool": cut.candidate.tool,
                    "session": journal.name,
                }
                draft = ledger.catalog.draft(data, content_type=content_type, **source)
                drafts.append(closing.enter_context(draft))
                handle = draft.handle
            stored.append(handle)
            stub = shortening.stub(handle, content_type, valid_unicode(cut.remark))
            return (
                stub
                if len(stub) <= ledger.limits.pruned_stub_chars
                else shortening.stub(handle, content_type)
            )

        replacements = []
        for cut in cuts:
            stored: list[str] = []
            is_refused = cut.reason == "does_not_fit"
            value = (
                DOES_NOT_FIT
                if is_refused
                else cut.candidate.shortened(timeline.format, partial(keep, cut, stored))
            )
            replacements.append((cut, digest(cut.candidate.shown), value, stored))

        with journal.write() as writer:
            # A rival may have pruned first. Its stubs may already be in a prompt cache, so they stand.
            if writer.folded(Timeline) is not timeline or timeline.changed_at != planned_at:
                return
            for draft in drafts:
                draft.publish(writer.tx)
            for (candidate, reason, _), replaced, value, stored in replacements:
                writer.append(
                    Transition(
                        target=candidate.piece.position,
                        part=candidate.part,
                        reason=reason,
                        digest=replaced,
                        previous=last_change(candidate.piece),
                        path=candidate.path,
                        value=value,
                        stored=stored,
                    )
                )
            if policy.thinking == "drop":
                thinking.drop_from(writer, min(cut.candidate.piece.position for cut in cuts))
