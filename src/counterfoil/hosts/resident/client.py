"""Asking the resident process, which is started if it does not run.

The launcher runs this file for each hook that is a command, so it imports only what is built into Python.

One connection carries one request: the fields of its head with NUL between them, an empty field, and then a
body. The resident process sends `HEARD` before it acts, and then its answer. A server that an older version
started asks a newer resident process in this way, so the head may gain fields and never lose one.
"""

# ruff: noqa: PTH109, PTH108, PTH116
import _socket
import os
import sys
import time

HEARD = b"."
HOOK, MCP, PING = "hook", "mcp", "ping"  # the kinds of request
LAUNCHER, RUN, STATUS, LOG = "launcher", "run", "status", "resident.log"
LISTENER, LOCK = 3, 4  # the descriptors that the resident process is started with
# The variables of a host's that say where it started and where its log is.
HOSTS_VARIABLES = ("CLAUDE_PROJECT_DIR", "HOME", "XDG_DATA_HOME", "OPENCODE_DB")

HOOK_SECONDS = 10.0
_IMPATIENT_SECONDS, _IMPATIENT_FOR_SECONDS = 2.0, 60.0
_TRIES = 3
# It outlives the host that starts it, so of that host's environment it gets only what a store may need.
_INHERITED = ("HOME", "PATH", "LANG", "LC_", "TMPDIR", "TZ", "USER", "LOGNAME", "XDG_", "LD_LIBRARY_PATH")
_FOR_STORES = ("PG", "AWS_", "SSL_")


class Unanswered(Exception):
    """Its argument is the code of the gap."""


def run_file(suffix: str) -> str:
    """Machines, containers and `sudo` may share a home directory. Each has a resident process of its own."""
    try:
        processes = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        processes = 0
    return f"{os.uname().nodename[:64]}.{os.geteuid()}.{processes}.{suffix}"


def working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:  # it was deleted
        return "/"


def head(kind: str, host: str, scope: str, pid: str, directory: str) -> bytes:
    given = [f"{name}={os.environ[name]}" for name in HOSTS_VARIABLES if name in os.environ]
    return os.fsencode("\0".join((kind, host, scope, pid, directory, *given, "\0")))


def ask(home: str, request: bytes, seconds: float) -> bytes:
    """A request that was not heard is sent again, since it may have met a process that was just ending.

    This changes the working directory, because the socket's whole path may be too long for an address.
    """
    deadline = time.monotonic() + seconds
    for _ in range(_TRIES):
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            os.chdir(f"{home}/{RUN}")
            is_new = _connect(connection, home, deadline)
            reply = _exchange(connection, request, deadline)
        except TimeoutError:
            raise Unanswered("no_answer") from None
        except OSError:
            raise Unanswered("not_started") from None
        finally:
            connection.close()
        if reply.endswith(b"\n"):
            return reply.removeprefix(HEARD)
        if reply or is_new:
            raise Unanswered("killed" if reply else "not_started")
    raise Unanswered("not_started")


def _connect(connection: _socket.socket, home: str, deadline: float) -> bool:
    """Return whether the resident process had to be started."""
    is_new = False
    while True:
        connection.settimeout(_left(deadline))
        try:
            connection.connect(run_file("socket"))
        except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
            if is_new:
                raise
            if not (is_new := _start(home)):
                time.sleep(0.01)
        else:
            return is_new


def _exchange(connection: _socket.socket, request: bytes, deadline: float) -> bytes:
    pieces = []
    try:
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        while True:
            connection.settimeout(_left(deadline))
            pieces.append(connection.recv(1 << 16))
            if not pieces[-1]:
                break
    except TimeoutError:
        raise
    except OSError:
        pass  # it has ended, and what arrived says when
    return b"".join(pieces)


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _start(home: str) -> bool:
    """Whoever gets the lock makes the socket and hands both on, so requests queue while the process loads."""
    import fcntl

    opened = [os.open(run_file("lock"), os.O_RDWR | os.O_CREAT, 0o600)]
    try:
        try:
            fcntl.flock(opened[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        os.ftruncate(opened[0], 0)  # of the last one's process id
        opened.insert(0, _listen())
        # Out of the way of the numbers that they are about to get.
        opened += [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 10) for each in tuple(opened)]
        quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)]
        handed = [(os.POSIX_SPAWN_DUP2, opened[2], LISTENER), (os.POSIX_SPAWN_DUP2, opened[3], LOCK)]
        given = {name: text for name, text in os.environ.items() if name.startswith(_INHERITED + _FOR_STORES)}
        launcher = f"{home}/{LAUNCHER}"
        os.waitpid(os.posix_spawn(launcher, [launcher, "resident"], given, file_actions=[*quiet, *handed]), 0)
        return True
    finally:
        for descriptor in opened:
            os.close(descriptor)


def _listen() -> int:
    if os.access(run_file("socket"), os.F_OK):
        os.unlink(run_file("socket"))
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(run_file("socket"))
    listener.listen(128)
    return listener.detach()


def gap_file(home: str, host: str, code: str) -> str:
    return f"{home}/{STATUS}/{host}.gap.{code}"


def note_gap(home: str, host: str, code: str) -> None:
    """The file's name says what, its time says when and its size how often. A full disk loses the count."""
    try:
        descriptor = os.open(gap_file(home, host, code), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            os.utime(descriptor)
            os.write(descriptor, b"\n")
        finally:
            os.close(descriptor)
    except OSError:
        pass


def hook(home: str, host: str, request: bytes) -> bytes:
    """The answer to a hook. Whatever goes wrong, it is one that lets the call run.

    With nothing to say it is empty, since Claude Code adds even `{}` to its log.
    """
    try:
        stuck_at = os.stat(gap_file(home, host, "no_answer")).st_mtime
    except OSError:
        stuck_at = 0
    is_stuck = abs(time.time() - stuck_at) < _IMPATIENT_FOR_SECONDS
    try:
        answer = ask(home, request, _IMPATIENT_SECONDS if is_stuck else HOOK_SECONDS).strip()
    except Unanswered as gap:
        note_gap(home, host, gap.args[0])
        return b""
    return b"" if answer == b"{}" else answer


def main(home: str, host: str, scope: str, pid: str) -> None:
    event = sys.stdin.buffer.read()
    sys.stdout.buffer.write(hook(home, host, head(HOOK, host, scope, pid, working_directory()) + event))


if __name__ == "__main__":
    main(*sys.argv[1:])
