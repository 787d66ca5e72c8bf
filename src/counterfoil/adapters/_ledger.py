"""What the adapters need of a session beyond its public names, which are kept for good."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from counterfoil import Event, Session
from counterfoil.adapters._messages import Agent, Content, Message
from counterfoil.calls import wording
from counterfoil.calls.attempt import record_raised
from counterfoil.calls.events import FollowedUp
from counterfoil.calls.outputs import Outputs
from counterfoil.calls.wording import says_awaiting, says_unknown
from counterfoil.context.events import AgentGiven
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.withheld import finder as withheld_finder
from counterfoil.context.withheld import readers as withheld_readers
from counterfoil.ledger import marks, records
from counterfoil.ledger.events import Answered, Notice, Status
from counterfoil.ledger.journal import Journal
from counterfoil.values import digest, moment, plain, to_text, valid_unicode

__all__ = [
    "WITHHELD",
    "Journal",
    "describe",
    "record_raised",
    "retell",
    "says_awaiting",
    "says_unknown",
    "stored_text",
    "view",
    "withheld_finder",
    "withheld_readers",
    "writes",
]

WITHHELD = "withheld"  # the code of what the model was told in place of a result


def view(session: Session) -> list[Message]:
    """`Session.view` without its copy, whose cost grows with the session. Nothing in it may be changed."""
    session._drift.admit()
    return session._messages.committed()


def journal_of(session: Session) -> Journal:
    return session._journal


def has_agents(journal: Journal) -> bool:
    return any(journal.records(kinds=[AgentGiven.kind]))


def events_after(
    journal: Journal, after: int, kinds: Collection[str], *, is_recent: bool = False
) -> tuple[list[Event], int]:
    """With the position that they reach. If it `is_recent`, the last that this process has seen will do."""
    head = journal._tip[0]
    if not is_recent:
        with journal.db.read() as tx:
            head = journal.head(tx)
    if head <= after:
        return [], after
    if (found := journal.just_written(after, head)) is None:
        with journal.db.read(snapshot=True) as tx:
            head = journal.head(tx)
            found = list(records.read(tx, journal.id, after, head, kinds))
    return [
        Event(
            position=at,
            kind=event.kind,
            at=moment(ms),
            data=msgspec.to_builtins(event, builtin_types=(bytes,)),
        )
        for at, ms, event in found
        if event.kind in kinds
    ], max(head, after)


def stored_text(session: Session, handle: str) -> str:
    return to_text(session._ledger.catalog.open(handle)[1].read())


def writes(session: Session, tool: str, declared: Mapping[str, Any]) -> bool:
    return session._calls.request(tool, {}, None, declared=declared).effect == "write"


def describe(session: Session, agent: Agent) -> None:
    """Record whose requests follow."""
    journal = session._journal
    parts = {"instructions": agent.instructions, "tools": agent.tools, "output": agent.output}
    parts = plain({name: part for name, part in parts.items() if part}, session._ledger.limits.json_depth, "")
    digests = {name: digest(name, part) for name, part in parts.items()}
    with journal.write() as writer:
        found = {
            name: marks.position(writer.tx, journal.id, AgentGiven.kind, digests[name]) for name in parts
        }
        new = {name: part for name, part in parts.items() if not found[name]}
        writer.append(
            AgentGiven(
                version=agent.version,
                name=agent.name,
                model=agent.model,
                earlier={name: at for name, at in found.items() if at},
                digests=[digests[name] for name in new],
                **new,
            )
        )


def retell(session: Session, at: tuple[int, int], key: str, tool: str, status: Status, told: Content) -> None:
    """The view shows this in place of a result of the last reply, so pruning and summaries start from it."""
    inline_chars = session._calls.request(tool, {}, None).inline_chars
    with Outputs(session._ledger.catalog, inline_chars, tool=tool, session=session.name) as outputs:
        output = replace(outputs.of(told if isinstance(told, str) else None, told), code=WITHHELD)
        with session._journal.write() as writer:
            outputs.publish(writer.tx)
            writer.append(Answered(ask=at, ref=key, status=status, output=output))


def awaiting(key: str, tool: str) -> str:
    return wording.awaiting(key, tool, is_followed_up=True)


def pause_if_waiting(session: Session, *, is_idle: bool) -> None:
    session._calls.pause_if_waiting(is_idle=is_idle)


def follow_up(session: Session, key: str, tool: str, status: str, told: str) -> None:
    """The notice of a postponed call's end, with what the framework has made of its result."""
    with session._journal.write() as writer:
        if key in writer.folded(Timeline).postponed:
            writer.append(Notice(text=wording.followed_up(key, tool, status, valid_unicode(told))))
            writer.append(FollowedUp(ref=key))
