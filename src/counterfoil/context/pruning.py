"""The one writer of transitions: bodies first, then their events in one transaction, and only then a view."""

from contextlib import ExitStack
from typing import Any

from counterfoil.artifacts.catalog import Draft
from counterfoil.artifacts.stubs import stub_for
from counterfoil.context import shortening, thinking
from counterfoil.context.candidates import Cut
from counterfoil.context.events import Transition
from counterfoil.context.formats.base import Format
from counterfoil.context.pieces import last_change
from counterfoil.context.planning import DOES_NOT_FIT
from counterfoil.context.policy import Policy
from counterfoil.context.timeline import Timeline
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import digest, valid_unicode


def commit(ledger: Ledger, journal: Journal, timeline: Timeline, cuts: list[Cut], policy: Policy) -> None:
    """Call it while the fold is held still. If the view has changed meanwhile, nothing is written."""
    planned_at = timeline.changed_at
    with ExitStack() as closing:
        keepers = [_Keeper(ledger, journal.name, cut, closing) for cut in cuts]
        values = [keeper.replacement(timeline.format) for keeper in keepers]
        digests = [digest(cut.candidate.shown) for cut in cuts]
        with journal.write() as writer:
            # A rival may have pruned first. Its stubs may already be in a prompt cache, so they stand.
            if writer.folded(Timeline) is not timeline or timeline.changed_at != planned_at:
                return
            drafts = [draft for keeper in keepers for draft in keeper.drafts]
            for draft in sorted(drafts, key=lambda draft: draft.body.sha256):  # one order for all lockers
                draft.publish(writer.tx)
            for keeper, value, replaced in zip(keepers, values, digests, strict=True):
                candidate, reason, _ = keeper.cut
                writer.append(
                    Transition(
                        target=candidate.piece.position,
                        part=candidate.part,
                        reason=reason,
                        digest=replaced,
                        previous=last_change(candidate.piece),
                        path=candidate.path,
                        value=value,
                        stored=keeper.handles,
                    )
                )
            if policy.thinking == "drop":
                thinking.drop_from(writer, min(cut.candidate.piece.position for cut in cuts))


class _Keeper:
    """Holds what one cut takes out of the view, until it is published."""

    def __init__(self, ledger: Ledger, session: str, cut: Cut, closing: ExitStack) -> None:
        self._ledger, self._session, self.cut, self._closing = ledger, session, cut, closing
        self.drafts: list[Draft] = []
        self.handles: list[str] = []

    def replacement(self, format: Format) -> Any:
        if self.cut.reason == "does_not_fit":
            return DOES_NOT_FIT
        return self.cut.candidate.shortened(format, self._keep)

    def _keep(self, data: str | bytes, content_type: str, handle: str | None) -> str:
        if self.cut.reason == "large":  # the model has not seen it, so it gets a preview
            draft = self._draft(data, content_type)
            self.handles.append(draft.handle)
            return stub_for(draft.artifact, draft.body, self._ledger.limits.stub_chars)
        handle, size = self._held_under(handle) or (self._draft(data, content_type).handle, len(data))
        self.handles.append(handle)
        stub = shortening.stub(handle, content_type, size, valid_unicode(self.cut.remark))
        fits = len(stub) <= self._ledger.limits.pruned_stub_chars
        return stub if fits else shortening.stub(handle, content_type, size)

    def _held_under(self, handle: str | None) -> tuple[str, int] | None:
        try:
            return (handle, self._ledger.catalog.open(handle)[1].chars) if handle else None
        except CounterfoilError as error:
            if error.code not in ("deleted", "not_found"):
                raise
            return None  # the preview is all that is left, so that is kept

    def _draft(self, data: str | bytes, content_type: str) -> Draft:
        part, tool = self.cut.candidate.part, self.cut.candidate.tool
        source: dict[str, Any] = {"kind": part, "tool": tool, "session": self._session}
        draft = self._ledger.catalog.draft(data, content_type=content_type, **source)
        self.drafts.append(self._closing.enter_context(draft))
        return draft
