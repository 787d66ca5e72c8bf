"""What of a session is one agent's: the replies that it may be given again, and what its model may learn.

An agent is known by its name. Agents that have none, or share one, differ in their instructions and tools,
but so does one agent from day to day. So there a doubt falls on the safe side both ways: calls are replayed,
lest they be made twice, and last words are not, lest they be another's. No I/O happens here.
"""

from collections.abc import Collection, Set
from dataclasses import dataclass

from counterfoil.adapters._record import Author, Node, Record


@dataclass(frozen=True)
class Sight:
    by: Author | None
    tools: Collection[str] = ()
    company: frozenset[str | None] = frozenset()  # the agents that it has handed off to or taken over from

    def owns(self, record: Record, node: Node, *, is_keyed: bool) -> bool:
        """Whether a reply may be given to it again, or a user's message began a run of its own."""
        if node.by is None or self.by is None or node.by == self.by:
            return True
        if node.by.is_named_apart_from(self.by):
            return False
        is_rival = frozenset((node.by, self.by)) in record.rivals
        if not node.is_reply:
            if is_rival and any(
                turn.by == self.by and turn.key == node.key for turn in record.turns_like(node)
            ):
                return False
            replies = [child for child in node.children if child.is_reply]
            return not replies or any(self.owns(record, reply, is_keyed=is_keyed) for reply in replies)
        if not node.is_final:
            return self._could_ask(node)
        # A program that starts over under new instructions must get past its earlier turns.
        is_past = record.tip is not None and record.tip.turn is not node.turn
        return is_past and not is_keyed and not is_rival

    def sees(self, node: Node) -> bool:
        """Whether its model may be told of a message that the framework does not send."""
        if node.is_dropped:
            return False
        if node.asker:  # a late result goes with its call, and to any agent that might make that again
            return node.asker.is_dropped or self._could_ask(node.asker) or self.sees(node.asker)
        if node.by is None or self.by is None or node.by == self.by:
            return True
        if node.by.is_named_apart_from(self.by):
            return node.by.name in self.company or self._may_repeat(node)
        return not (node.turn and self.by in node.turn.rivals) or (
            not node.is_final and self._could_ask(node)
        )

    def _could_ask(self, node: Node) -> bool:
        return any(ask.tool in self.tools for ask in node.asks)

    def _may_repeat(self, node: Node) -> bool:
        """An agent that was renamed after a kill is given the same words, and must hear what was done."""
        return bool(node.turn and self.by in node.turn.rivals and not node.turn.is_answered) and (
            not node.is_reply or self._could_ask(node)
        )

    def withheld(self, record: Record, sent: Set[Node | None], screened: Collection[str]) -> set[int | str]:
        """The events and handles that `recall` must pass over. `sent` is what its last request held."""
        found: set[int | str] = set()
        for node in record.nodes:
            is_others = node.by and self.by and node.by.is_named_apart_from(self.by)
            is_hidden = node not in sent and (is_others or not self.sees(node))
            if is_hidden or node.told or record.is_unscreened(node, screened):
                found.add(node.position)
            for ask in node.asks:
                # The framework has yet to pass the results of the last reply, and never passes a late one.
                is_late = ask.is_fixed and (ask.tool in screened or ask.tool in record.screened)
                if is_hidden or ask.told or ask.is_redone or is_late or node is record.open_reply:
                    found.update(ask.traces)
                if is_hidden:
                    found.update(ask.told_traces)
        return found


def kept_out(record: Record, screened: Collection[str]) -> set[int | str]:
    """The messages that a summary must pass over.

    It serves every agent of the session, so it holds no one's answer to words that another was given too.
    """
    return {
        node.position
        for node in record.nodes
        if node.is_dropped
        or (node.told and not node.asks)
        or record.is_unscreened(node, screened)
        or (node.is_final and node.turn and node.turn.rivals - {node.by})
    }
