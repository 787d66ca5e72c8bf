"""Creating or resuming a session, with the format and policy that it remembers."""

from typing import cast

from counterfoil.context.builtin_tools import DEFINITIONS, RESOLVE_CALL
from counterfoil.context.policy import Policy, remembered
from counterfoil.errors import CounterfoilError
from counterfoil.formats import format_named
from counterfoil.ledger import index, records
from counterfoil.ledger.events import Configured, Labelled, Opened
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.labels import Labels, of_session
from counterfoil.ledger.sessions import Ledger


def opened(format: str, policy: Policy, parent: str | None = None) -> Opened:
    format_named(format)
    tools = [
        {"name": tool, "description": description, "schema": schema}
        for tool, (description, schema) in DEFINITIONS.items()
        if tool != RESOLVE_CALL or policy.resolve_call
    ]
    return Opened(format=format, tools=tools, policy=remembered(policy), parent=parent)


def find_or_create(
    ledger: Ledger,
    name: str,
    format: str | None,
    policy: Policy | None,
    parent: str | None = None,
    labels: Labels | None = None,
) -> Journal:
    """If a rival creates it first, that one stands. A new one never exists without its `labels`."""
    if journal := ledger.find(name):
        return journal
    first = opened(format or "openai-chat", policy or Policy(), parent)
    with ledger.db.write() as tx:
        if (id := ledger.create(tx, name, first)) is not None and labels:
            writer = ledger.writer(tx, id, name)
            writer.append(Labelled(labels=dict(labels)))
            writer.finish()
    return ledger.get(name)


def find_or_create_child(ledger: Ledger, parent: str, name: str, format: str, policy: Policy) -> Journal:
    """A stranger under that name would be left out of the parent's snapshots, forks and delete."""
    with ledger.db.read() as tx:
        inherited = of_session(tx, row.id) if (row := ledger.named(tx, parent)) else {}
    inherited.pop("title", None)
    journal = find_or_create(ledger, f"{parent}/{name}", format, policy, parent, inherited)
    with ledger.db.read() as tx:
        opened = cast(Opened, records.at(tx, journal.id, 1).event)
    if opened.parent != parent:
        raise CounterfoilError(
            "name_taken",
            f"There is already a session {journal.name!r}, and it is not a child of {parent!r}. Nothing was "
            "changed. Give the child another name, or open that session by its full name.",
        )
    return journal


def resume(journal: Journal, format: str | None, policy: Policy | None) -> tuple[Opened, Policy]:
    with journal.db.read() as tx:
        opened = cast(Opened, records.at(tx, journal.id, 1).event)
        position = index.configured_at(tx, journal.id)
        stored = cast(Opened | Configured, records.at(tx, journal.id, position).event).policy
    if format not in (None, opened.format):
        raise CounterfoilError(
            "format_mismatch",
            f"The session {journal.name!r} holds {opened.format} messages, not {format}. Use another name.",
        )
    if policy is None:
        return opened, Policy(**stored)
    if remembered(policy) != stored:
        with journal.write() as writer:
            writer.append(Configured(policy=remembered(policy)))
    return opened, policy
