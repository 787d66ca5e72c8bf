"""Every limit that is not a matter of context policy."""

from dataclasses import dataclass, fields

from counterfoil.errors import CounterfoilError

MIB = 1024 * 1024

# Below this a stub or a page has no room for its own instructions.
_SMALLEST_REPLY_CHARS = 1_000


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Pass one to `counterfoil.open` to change a limit."""

    stub_chars: int = 4_000
    pruned_stub_chars: int = 200
    recall_chars: int = 20_000
    recall_seconds: float = 10
    query_bytes: int = 64 * MIB
    artifact_bytes: int = 1024 * MIB
    message_bytes: int = 128 * MIB
    session_bytes: int = 1024 * MIB  # of a file to import, and of the events in a snapshot
    snapshot_bytes: int = 16 * 1024 * MIB  # all that a snapshot expands to
    json_depth: int = 200
    edit_files: int = 100
    edit_file_bytes: int = 32 * MIB
    match_conflicts: int = 3
    check_seconds: float = 10 * 60
    drift_requests: int = 16
    conversation_bytes: int = 2 * MIB
    retry_window_seconds: float = 30 * 60
    hold_seconds: float = 24 * 60 * 60
    lease_seconds: float = 30
    busy_seconds: float = 60
    late_reply_seconds: float = 10  # how long `wrap` takes a cancelled write to be still running
    idle_seconds: float = 30 * 60  # over HTTP, until a server that nobody uses is stopped
    http_sessions: int = 32  # for each token
    failed_logins: int = 20  # from one address in a minute

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            least = _SMALLEST_REPLY_CHARS if field.name in ("stub_chars", "recall_chars") else 0
            kinds = int if field.type is int else (int, float)
            if isinstance(value, bool) or not isinstance(value, kinds) or not value >= least:
                raise CounterfoilError(
                    "bad_limit",
                    f"The limit {field.name} must be a number of at least {least}, not {value!r}.",
                )
