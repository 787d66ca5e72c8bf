"""Remove each sync of each operation in turn, and confirm that the harness notices.

python -m tests.faults.remove_syncs
"""

import io
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from tests.faults.operations import OPERATIONS, unnoticed_syncs

# These are not missed, because a later sync covers the same bytes before anything is acknowledged.
COVERED = {
    "files.py:make_private_file": "SQLite syncs the directory with its first journal",
    "open.py:_adopt": "the session's first event is synced after it",
    "settle.py:settle": "the audit entry is closed after it",
}


def main():
    removed, noticed, failed = 0, 0, False
    for name, operation in OPERATIONS.items():
        with tempfile.TemporaryDirectory() as home, redirect_stdout(io.StringIO()):
            syncs, unnoticed = unnoticed_syncs(Path(home), operation)
        removed, noticed = removed + len(syncs), noticed + len(syncs) - len(unnoticed)
        print(f"{name}: {len(syncs) - len(unnoticed)} of {len(syncs)} noticed")
        for sync in unnoticed:
            reason = next((reason for place, reason in COVERED.items() if place in sync), None)
            print(f"    {sync}: {reason or 'NOT NOTICED'}")
            failed = failed or not reason
    print(f"Removed {removed} syncs, and {noticed} were noticed.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
