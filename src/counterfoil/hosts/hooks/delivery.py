"""Delivered means that the model got a result: not that the host did, and not a script that later threw."""

from collections.abc import Sequence
from typing import NamedTuple

from counterfoil.calls import hosted
from counterfoil.calls.events import Missed
from counterfoil.calls.state import owner_lives
from counterfoil.hosts.hooks import host_log
from counterfoil.hosts.hooks.host_log import Logged
from counterfoil.hosts.hooks.sessions import Agent, HostCall
from counterfoil.ledger import marks
from counterfoil.ledger.events import Delivered


class _Undelivered(NamedTuple):
    call: HostCall
    is_in_hand: bool  # whoever has the result lives, and may yet hand it on
    is_direct: bool  # to the model, and not to a script


def decide(agent: Agent, calls: Sequence[HostCall], *, has_moved_on: bool) -> None:
    """Record which of these completed writes the model got, and which it never will.

    If the model `has_moved_on`, it has all that a living host took in for it. Otherwise the log must say.
    """
    with agent.ledger.db.read() as tx:
        waiting = [
            _Undelivered(
                call,
                hosted.is_alive(call.intent.process) or owner_lives(agent.ledger, tx, call.row),
                not agent.host.is_from_script(call.intent.id),
            )
            for call in calls
            if not (call.row.settled_by or marks.position(tx, call.journal.id, Missed.kind, call.ref))
        ]
    got = {each.call.ref: True for each in waiting if has_moved_on and each.is_in_hand and each.is_direct}
    doubtful = [each for each in waiting if each.call.ref not in got]
    logged = host_log.look_up(agent, [each.call for each in doubtful])
    has_later = False
    for each in sorted(doubtful, key=lambda each: -each.call.began_ms):
        if (verdict := _verdict(agent, each, logged.get(each.call.ref), has_later)) is not None:
            got[each.call.ref] = verdict
            has_later = has_later or (verdict and agent.is_own(each.call))
    for journal in {each.call.journal for each in waiting if each.call.ref in got}:
        refs = [each.call.ref for each in waiting if each.call.journal is journal and each.call.ref in got]
        with journal.write(synced=False) as writer:  # a lost mark costs one more look at the log
            if delivered := [ref for ref in refs if got[ref]]:
                writer.append(Delivered(refs=delivered))
            if missed := [ref for ref in refs if not got[ref]]:
                writer.append(Missed(refs=missed))


def _verdict(agent: Agent, result: _Undelivered, logged: Logged | None, has_later: bool) -> bool | None:
    """If the model `has_later` results, it has those too that lie further back than the log was read."""
    call, is_in_hand, _ = result
    if logged is None or logged.is_delivered is None or logged.result.status == "background":
        return True if has_later else None if is_in_hand else False
    if not is_in_hand and call.journal.name != agent.conversation and agent.action(call).kind == "other":
        return False  # a sub-agent that died told its parent nothing of what it had done to the outside
    return logged.is_delivered
