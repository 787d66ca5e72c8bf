"""What the provider reported for a session's input, at a policy's prices."""

from collections.abc import Iterable
from typing import Any, cast

from counterfoil.context.events import Billed, Said
from counterfoil.context.policy import Policy
from counterfoil.formats.usage import read_usage, written_to_cache
from counterfoil.ledger.journal import Journal


def reported_usage(journal: Journal, until: int | None = None) -> list[dict[str, Any]]:
    """Each request's, once. Where a reply came in parts, the last part has the final count."""
    reports: list[Said | Billed] = []
    for record in journal.records(until=until, kinds=(Said.kind, Billed.kind)):
        if (event := cast(Said | Billed, record.event)).usage:
            if isinstance(event, Said) and event.continues and reports and event.reply == reports[-1].reply:
                reports.pop()
            reports.append(event)
    return [report.usage for report in reports if report.usage]


def reported_cost(reports: Iterable[dict[str, Any]], policy: Policy) -> float | None:
    """In tokens of plain input, or None if nothing was reported."""
    costs = []
    for report in reports:
        if usage := read_usage(report):
            read, written = usage.cached or 0, written_to_cache(report)
            plain = max(usage.tokens - read - written, 0)
            costs.append(plain + read * policy.cache_read + written * policy.cache_write)
    return sum(costs) if costs else None
