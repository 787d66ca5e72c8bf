"""Removing a secret from everything that a store holds, and leaving the store working.

Every step finds its work by looking, and keeps no list of it. So a scrub that was killed is finished by
running it again, and the secret is never written down.
"""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from counterfoil.context.builtin_tools import DEFINITIONS
from counterfoil.context.policy import Policy, ToolPolicy
from counterfoil.errors import CounterfoilError
from counterfoil.formats import FORMATS
from counterfoil.ledger import text_index
from counterfoil.ledger.events import KINDS
from counterfoil.ledger.sessions import Ledger
from counterfoil.scrub.eraser import Eraser
from counterfoil.scrub.in_artifacts import Bodies
from counterfoil.scrub.in_events import Events
from counterfoil.scrub.in_rows import scrub_conversations, scrub_names
from counterfoil.scrub.live_files import live_files_holding
from counterfoil.scrub.report import Job, ScrubReport
from counterfoil.upkeep.progress import Gauge, Progress
from counterfoil.values import SCRUB_MARK
from counterfoil.workspace.watch import upkeep as kept_for_undo

__all__ = ["ScrubReport", "scrub"]

_EVENT_BYTES = 10_000  # a body of this size takes about as long as an event
_EVERYWHERE = [
    "earlier snapshots, exports and backups",
    "files in workspaces, a framework's own checkpoints, and the logs of tools and hosts",
    "a host's log or a live file that still holds it, from which new lines and reads can bring it back",
    "what a model's provider was sent",
    "copies that are compressed, encrypted or in an image, also inside the store",
    "blocks that the file system has freed",
]

_SHORTEST, _LONGEST = 4, 8_192  # the pattern for a longer one outgrows its automaton

# The words that give messages and results their structure.
_STRUCTURE = """
    role system developer user assistant content text type name arguments input output message custom
    tool_calls tool_call_id tool_use_id tool_result is_error function_call_output custom_tool_call_output
    redacted_thinking signature reasoning summary_text encrypted_content input_text output_text input_image
    image_url source base64 media_type cache_control ephemeral status completed structuredContent isError
    description parameters properties required object string integer boolean true false null
    text/plain application/json application/octet-stream value not_run not_stored held_back invalid_arguments
"""


def scrub(
    ledger: Ledger, secret: str | bytes, *, dry_run: bool, all_tenants: bool, progress: Progress | None
) -> ScrubReport:
    eraser, report = Eraser(checked_secret(secret)), ScrubReport(beyond=_beyond(ledger, all_tenants))
    ledgers = ledger.of_every_tenant("bodies", "tokens", "audit", "trees") if all_tenants else [ledger]
    gauge = Gauge(progress, lambda: sum(map(_work, ledgers)))
    for each in ledgers:
        eraser.suspects.clear()
        _scrub_tenant(Job(each, eraser, report, dry_run), gauge.advance)
    # Also when nothing was found: it may be in what was deleted, or in what a killed scrub left.
    if not dry_run and not ledger.db.wipe(thorough=True):
        report.problems.append(
            "A reader keeps the old bytes in the database's files. End it, then scrub again."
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
    job.report.beyond += [f"the file {path}, which still holds it" for path in live_files_holding(job)]
    job.report.kept += kept_for_undo.scrub(job.ledger, job.eraser.spellings.are_in, dry_run=job.dry_run)
    if not job.dry_run:
        text_index.clear(job.ledger)  # all of it, since the secret is there as words, and they as stems
        job.ledger.catalog.collect()


def _work(ledger: Ledger) -> int:
    with ledger.db.read() as tx:
        ((size,),) = tx.all("SELECT SUM(size_bytes) FROM bodies WHERE tenant = ?", ledger.tenant)
    return sum(row.head for row in ledger.rows()) * _EVENT_BYTES + int(size or 0)


def _beyond(ledger: Ledger, all_tenants: bool) -> list[str]:
    places = list(_EVERYWHERE)
    if not all_tenants:
        places.append("what other tenants hold")
    if ledger.db.directory is None:
        places.append("PostgreSQL's write-ahead log, its archives and its replicas")
    if ledger.catalog.chunk_store.is_external:
        places.append(f"old versions, snapshots and logs that {ledger.catalog.chunk_store.name} keeps")
    return places


def checked_secret(secret: object) -> str:
    if isinstance(secret, bytes):
        secret = _decoded(secret)
    if not isinstance(secret, str):
        raise _bad(f"is a {type(secret).__name__}", "Pass text.")
    secret = secret.strip()
    if len(secret) < _SHORTEST:
        raise _bad(f"is shorter than {_SHORTEST} characters", "Give all of it, with what surrounds it.")
    if len(secret) > _LONGEST:
        raise _bad(f"is longer than {_LONGEST:,} characters", "Scrub it in parts, or delete its session.")
    if SCRUB_MARK in secret or any(secret in word for word in _words()):
        raise _bad("is a word that sessions are built from", "Give it together with what surrounds it.")
    return secret


def _decoded(data: bytes) -> str:
    for encoding in ("utf-8", "cp1252"):
        with suppress(UnicodeDecodeError):
            return data.decode(encoding)
    return data.decode("latin-1")


def _words() -> set[str]:
    words = {
        SCRUB_MARK,
        repr(DEFINITIONS),
        *_STRUCTURE.split(),
        *FORMATS,
        *vars(Policy()),
        *vars(ToolPolicy()),
    }
    for schema in msgspec.json.schema_components(KINDS.values())[1].values():
        for name, field in schema.get("properties", {}).items():
            words.add(name)
            for choice in field.get("anyOf", [field]):
                words.update(choice.get("enum", ()))
    return words


def _bad(how: str, advice: str) -> CounterfoilError:
    return CounterfoilError("bad_secret", f"The secret {how}. Nothing was changed. {advice}")
