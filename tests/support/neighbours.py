"""What other programs, and tools in this one, do around a store."""

import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from counterfoil.db.sqlite.files import DATABASE_FILE

_HOLD = """import apsw, sys
connection = apsw.Connection(sys.argv[1])
connection.set_busy_timeout(60_000)
connection.execute("BEGIN IMMEDIATE")
print(flush=True)
sys.stdin.read()"""
_RUN = """import apsw, sys
try:
    print(apsw.Connection(sys.argv[1]).execute(sys.argv[2]).fetchall())
except apsw.BusyError:
    print("busy")"""


def read_every_file(directory):
    """As a tool that greps does. It costs this process every POSIX lock that it has on them."""
    for path in Path(directory).rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            file.read(1)
    return "nothing found"


def plain_sqlite(location, sql):
    """Run a statement in a program that knows nothing of Counterfoil. Return its rows as text, or "busy"."""
    command = [sys.executable, "-c", _RUN, f"{location}/{DATABASE_FILE}", sql]
    return subprocess.check_output(command, text=True).strip()


@contextmanager
def locked(location, *, readers_too=False):
    """Another program keeps every writer of the store waiting. Only PostgreSQL can stop `readers_too`."""
    if str(location).startswith("postgres"):
        with _locked_in_postgresql(location, "sessions" if readers_too else "events IN EXCLUSIVE MODE"):
            yield
        return
    command = [sys.executable, "-c", _HOLD, f"{location}/{DATABASE_FILE}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield


@contextmanager
def _locked_in_postgresql(url, what):
    import psycopg

    from counterfoil.db.postgres import address

    where = address.parse(url)
    with psycopg.connect(**where.settings) as connection:
        connection.execute(f'LOCK TABLE "{where.schema}".{what}')
        yield
