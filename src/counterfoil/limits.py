"""Every limit that is not a matter of context policy."""

from dataclasses import dataclass, fields

from counterfoil.errors import CounterfoilError

MIB = 1024 * 1024

# Below this a stub or a page has no room for its own instructions.
_SMALLEST_REPLY_CHARS = 1_000


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Pass one to `counterfoil.open` to change a limit."""

    stub_chars: int = 4_000  # with its preview, in at most 1.5 bytes for each
    pruned_stub_chars: int = 200
    recall_chars: int = 20_000  # in one reply of `recall` or `read_file`, likewise
    recall_seconds: float = 10  # for one search or query
    query_bytes: int = 64 * MIB  # of JSON that a query may load
    artifact_bytes: int = 1024 * MIB
    message_bytes: int = 128 * MIB  # of one MCP message or HTTP body
    session_bytes: int = 1024 * MIB  # of a file to import, and of the events in a snapshot
    snapshot_bytes: int = 16 * 1024 * MIB  # all that a snapshot expands to
    json_depth: int = 200  # levels of nesting; a deeper result replays as text
    edit_files: int = 100  # in one edit
    edit_file_bytes: int = 32 * MIB  # of one file to read, edit or watch
    watch_files: int = 1_000_000  # in a watched directory
    watch_bytes: int = 16 * 1024 * MIB  # likewise
    watch_wait_seconds: float = 10  # how long a call waits for the look before it
    watch_certain_seconds: float = 15  # the receipt of a call that takes longer is uncertain
    shared_ignored_bytes: int = 0  # the largest file that git ignores and a PostgreSQL store keeps for undo
    undo_seconds: float = 30 * 24 * 60 * 60  # how long a command can be undone
    undo_bytes: int = 2 * 1024 * MIB  # of earlier contents, compressed, beyond the files as they are
    match_conflicts: int = 3  # failed matches on a file in the retry window, until the model is told to stop
    check_seconds: float = 10 * 60  # for one check of an edit
    drift_requests: int = 16  # remote files that are checked at once
    conversation_bytes: int = 2 * MIB  # of one chat record
    retry_window_seconds: float = 30 * 60  # how long an identical edit or call may count as a retry
    hold_seconds: float = 24 * 60 * 60  # how long an unknown call holds back other sessions
    lease_seconds: float = 30  # on a running call, across machines
    busy_seconds: float = 60  # of waiting for a locked or absent database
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
