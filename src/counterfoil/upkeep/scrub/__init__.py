"""Removing a secret from everything that a store holds, and leaving the store working.

Every step finds its work by looking, and keeps no list of it. So a scrub that was killed is finished by
running it again, and the secret is never written down.
"""

from collections.abc import Callable

from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep.progress import Gauge, Progress
from counterfoil.upkeep.scrub.bodies import Bodies
from counterfoil.upkeep.scrub.eraser import Eraser
from counterfoil.upkeep.scrub.events import Events
from counterfoil.upkeep.scrub.report import Job, ScrubReport
from counterfoil.upkeep.scrub.rows import scrub_conversations, scrub_names
from counterfoil.upkeep.scrub.vetting import checked_secret

__all__ = ["ScrubReport", "scrub"]

_EVENT_BYTES = 10_000  # a body of this size takes about as long as an event
_EVERYWHERE = [
    "earlier snapshots, exports and backups",
    "files in workspaces, a framework's own checkpoints, and the logs of tools and hosts",
    "what a model's provider was sent",
    "copies that are compressed, encrypted or in an image, also inside the store",
    "blocks that the file system has freed",
]


def scrub(
    ledger: Ledger, secret: str | bytes, *, dry_run: bool, all_tenants: bool, progress: Progress | None
) -> ScrubReport:
    eraser, report = Eraser(checked_secret(secret)), ScrubReport(beyond=_beyond(ledger, all_tenants))
    tenants = _tenants(ledger) if all_tenants else [ledger.tenant]
    gauge = Gauge(progress, lambda: sum(_work(ledger, tenant) for tenant in tenants))
    for tenant in tenants:
        eraser.suspects.clear()
        _scrub_tenant(Job(ledger.of_tenant(tenant), eraser, report, dry_run), gauge.advance)
    # Also when nothing was found: it may be in what was deleted, or in what a killed scrub left.
    if not dry_run and not ledger.db.wipe(thorough=True):
        report.problems.append(
            "A reader keeps the database's log from being emptied. End it, then scrub again."
        )
    return report


def _scrub_tenant(job: Job, advance: Callable[[int], None]) -> None:
    bodies, events = Bodies(job, advance), Events(job, lambda count: advance(count * _EVENT_BYTES))
    # Stubs go before their bodies: after a kill, only a body that is still dirty shows which are suspect.
    # The second round is for what running agents recalled or replayed during the first.
    for _ in range(1 if job.dry_run else 2):
        bodies.find()
        events.scrub()
        if not job.dry_run:
            bodies.replace()
    scrub_conversations(job)
    scrub_names(job)
    if not job.dry_run:
        job.ledger.catalog.collect()


def _tenants(ledger: Ledger) -> list[str]:
    tables = ("sessions", "bodies", "artifacts", "conversations", "tokens", "audit")
    with ledger.db.read() as tx:
        rows = tx.all(" UNION ".join(f"SELECT tenant FROM {table}" for table in tables))
    return sorted(tenant for (tenant,) in rows if tenant.isprintable())  # a hidden one goes with its own


def _work(ledger: Ledger, tenant: str) -> int:
    with ledger.db.read() as tx:
        ((events,),) = tx.all("SELECT COALESCE(SUM(head), 0) FROM sessions WHERE tenant = ?", tenant)
        ((size,),) = tx.all("SELECT COALESCE(SUM(size_bytes), 0) FROM bodies WHERE tenant = ?", tenant)
    return int(events * _EVENT_BYTES + size)


def _beyond(ledger: Ledger, all_tenants: bool) -> list[str]:
    places = list(_EVERYWHERE)
    if not all_tenants:
        places.append("what other tenants hold")
    if ledger.db.directory is None:
        places.append("PostgreSQL's write-ahead log, its archives and its replicas")
    if ledger.catalog.vault.is_external:
        places.append(f"old versions, snapshots and logs that {ledger.catalog.vault.name} keeps")
    return places
