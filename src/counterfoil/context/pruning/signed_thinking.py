"""A signed thinking block is bound to all that precedes it, so a rewrite makes the later ones stale."""

from counterfoil.context.events import Transition
from counterfoil.context.fold.meter import size_of
from counterfoil.context.fold.rounds import ShownMessage, last_change, part_at
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.policy import Policy
from counterfoil.formats.base import NO_CONTENT, Format, Path, is_only_block
from counterfoil.ledger import records
from counterfoil.ledger.events import Notice, Scrubbed
from counterfoil.ledger.journal import Writer
from counterfoil.values import digest

_REWRITTEN = "[Counterfoil] Some earlier text was removed from this conversation. Go on with your task."


def first_rewritable_round(timeline: Timeline, policy: Policy) -> int:
    if not timeline.signed or policy.thinking == "drop_block":
        return 0
    if policy.thinking == "keep":
        return len(timeline.rounds)
    # Thinking must outlast its tool round, so within one only what follows all of it may change.
    return timeline.round_at(timeline.signed[-1].position).number + 1 if timeline.is_mid_turn else 0


def saved_by_dropping(line: ShownMessage, format: Format) -> int:
    size = sum(size_of(part_at(line.shown, path), format) for path in format.signed(line.shown))
    return max(size - size_of(format.text_block(NO_CONTENT), format), 0)


def drop_from(writer: Writer, position: int) -> None:
    """Take the signed blocks out of every reply from this position on."""
    timeline = writer.folded(Timeline)
    for line in [line for line in timeline.signed if line.position >= position]:
        while paths := timeline.format.signed(line.shown):
            writer.append(_dropping(line, paths[-1], timeline.format))


def _dropping(line: ShownMessage, path: Path, format: Format) -> Transition:
    return Transition(
        target=line.position,
        part="thinking",
        reason="stale_signature",
        digest=digest(part_at(line.shown, path)),
        previous=last_change(line),
        path=path,
        value=format.text_block(NO_CONTENT) if is_only_block(line.shown, path) else None,
    )


def rewritten(writer: Writer, first_position: int) -> None:
    """Keep later views valid after a scrub has changed the events from this position on."""
    timeline = writer.folded(Timeline)
    is_summary_changed = timeline.summaries and timeline.summaries[-1].position >= first_position
    start = 0 if is_summary_changed else first_position  # a summary comes first in the view
    _drop_at_once(writer, start)


def drop_if_overtaken(writer: Writer, viewed_at: int) -> None:
    """The reply just added was signed over the view at `viewed_at`, which may have been rewritten since."""
    timeline = writer.folded(Timeline)
    reply = timeline.open.start
    if not timeline.signed or timeline.signed[-1].position != reply:
        return
    since, kinds = timeline.rounds[-2].start, [Scrubbed.kind]  # if the view was taken through another object
    if viewed_at and viewed_at >= since:
        since, kinds = viewed_at, [Scrubbed.kind, Transition.kind]
    if any(records.read(writer.tx, writer.journal.id, since, reply, kinds)):
        _drop_at_once(writer, reply)


def _drop_at_once(writer: Writer, position: int) -> None:
    timeline = writer.folded(Timeline)
    if any(line.position >= position for line in timeline.signed):
        drop_from(writer, position)
        if timeline.is_mid_turn:
            writer.append(Notice(text=_REWRITTEN))  # ends the turn, which needed its thinking
