"""Carrying out a pruning plan. The order of its writes is why nothing that the agent saw is lost."""

from contextlib import ExitStack
from typing import Any

from counterfoil import observer
from counterfoil.artifacts.bodies.read import Body
from counterfoil.artifacts.catalog import Artifact, Draft
from counterfoil.artifacts.stubs.stub import stub_for
from counterfoil.context.events import Transition
from counterfoil.context.fold.meter import BYTES_PER_TOKEN
from counterfoil.context.fold.rounds import Ask, last_change
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.history.messages import whole_result
from counterfoil.context.policy import Policy
from counterfoil.context.pruning import candidates, signed_thinking
from counterfoil.context.pruning.candidates import Cut
from counterfoil.context.pruning.plan import DOES_NOT_FIT
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Format
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import Content, digest, strict, valid_unicode


def commit(ledger: Ledger, journal: Journal, timeline: Timeline, cuts: list[Cut], policy: Policy) -> None:
    """Replace each cut's part of the view with a stub: body, then event, then show.

    Wherever this fails or is killed, the view holds either the original or a stub whose handle gives it back.
    Call it while the fold is held still. If the view has changed meanwhile, nothing is written.
    """
    planned_at, size_before = timeline.changed_at, timeline.size
    with ExitStack() as closing:
        # 1. Body. What is to leave the view is staged as artifacts, which nothing names yet.
        staged = [_StagedCut(ledger, journal.name, cut, timeline.format, closing) for cut in cuts]
        drafts = [draft for each in staged for draft in each.drafts]
        with journal.write() as writer:
            # A rival may have pruned first. Its stubs may already be in a prompt cache, so they stand.
            if writer.folded(Timeline) is not timeline or timeline.changed_at != planned_at:
                return
            # 2. Event. One synced transaction makes the handles work and records the stubs that name them.
            for draft in sorted(drafts, key=lambda draft: draft.body.sha256):  # one order for all lockers
                draft.publish(writer.tx)
            for each in staged:
                writer.append(each.transition())
            if policy.thinking == "drop":
                signed_thinking.drop_from(writer, min(cut.candidate.piece.position for cut in cuts))
    # 3. Show. No stub is returned. A view is folded from events alone, and the journal drops a fold whose
    # events were rolled back, so the model can see a stub only now that its transaction has committed.
    if observer.active:
        observer.active.pruned((size_before - timeline.size) // BYTES_PER_TOKEN, "stub")


class _StagedCut:
    """What one cut takes out of the view, as drafts, and the value with stubs that will stand for it."""

    def __init__(self, ledger: Ledger, session: str, cut: Cut, format: Format, closing: ExitStack) -> None:
        self._ledger, self._session, self._cut, self._closing = ledger, session, cut, closing
        self.drafts: list[Draft] = []
        self._handles: list[str] = []
        self._value: Any
        if cut.reason == "does_not_fit":  # a page of `recall` that the model has not seen
            self._value = DOES_NOT_FIT
        elif cut.reason == "for_code":
            self._value = self._data(cut.candidate.source)
        else:
            self._value = cut.candidate.shortened(format, self._keep)
        self._digest = digest(cut.candidate.shown)

    def transition(self) -> Transition:
        candidate = self._cut.candidate
        return Transition(
            target=candidate.piece.position,
            part=candidate.part,
            reason=self._cut.reason,
            digest=self._digest,
            previous=last_change(candidate.piece),
            path=candidate.path,
            value=self._value,
            stored=self._handles,
        )

    def _data(self, ask: Ask) -> Content:
        data: Content = strict(whole_result(self._ledger.catalog, ask))
        if ask.output and ask.output.text.startswith(candidates.REPLAYED):
            if isinstance(data, str):
                return data if ask.output.handle else data.partition("\n")[2]
            return [block for block in data if not str(block.get("text")).startswith(candidates.REPLAYED)]
        return data

    def _keep(self, data: str | bytes, content_type: str, handle: str | None) -> str:
        held, limits = self._held_under(handle), self._ledger.limits
        chars = limits.stub_chars if self._cut.reason == "large" else self._cut.preview_chars
        if chars and isinstance(data, str):  # the model has not seen it, so it gets a preview
            if held is None:
                draft = self._draft(data, content_type)
                held = draft.artifact, draft.body
            self._handles.append(held[0].handle)
            return stub_for(*held, chars)
        size = held[1].chars if held else len(data)
        handle = held[0].handle if held else self._draft(data, content_type).handle
        self._handles.append(handle)
        stub = candidates.stub(handle, content_type, size, valid_unicode(self._cut.remark))
        fits = len(stub) <= limits.pruned_stub_chars
        return stub if fits else candidates.stub(handle, content_type, size)

    def _held_under(self, handle: str | None) -> tuple[Artifact, Body] | None:
        try:
            return self._ledger.catalog.open(handle) if handle else None
        except CounterfoilError as error:
            if error.code not in ("deleted", "not_found"):
                raise
            return None  # the preview is all that is left, so that is kept

    def _draft(self, data: str | bytes, content_type: str) -> Draft:
        part, tool = self._cut.candidate.part, self._cut.candidate.tool
        source: dict[str, Any] = {"kind": part, "tool": tool, "session": self._session}
        draft = self._ledger.catalog.draft(data, content_type=content_type, **source)
        self.drafts.append(self._closing.enter_context(draft))
        return draft
