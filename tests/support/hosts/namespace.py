"""A network namespace with loopback alone, in which a host can reach nothing but what the test serves.

The test stays outside. A keeper holds the namespace open and hands out a socket that listens inside it.
When the test closes the namespace or dies, the keeper ends whatever was started there.
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# Hosts obey these whatever HOME is, so the namespace shows them empty.
_MACHINE_SETTINGS = ("/etc/claude-code", "/etc/codex", "/etc/gemini-cli", "/etc/opencode")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


class Unavailable(Exception):
    pass


class Namespace:
    def __init__(self):
        self._line, theirs = socket.socketpair()
        unshare = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
        try:
            with theirs:
                self._keeper = subprocess.Popen(
                    [*unshare, sys.executable, "-IS", __file__],
                    env={"PATH": os.defpath},
                    stdin=theirs,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
        except FileNotFoundError:
            self._line.close()
            raise Unavailable("it takes Linux and util-linux's `unshare`") from None
        _, descriptors, *_ = socket.recv_fds(self._line, 1, 1)
        if not descriptors:
            self._line.close()
            raise Unavailable(self._keeper.communicate()[1].decode().strip())
        self.listener = socket.socket(fileno=descriptors[0])

    def command(self, words, cwd):
        """The command that runs `words` inside. It becomes that program, so the process id is the same."""
        target = [f"--target={self._keeper.pid}", "--user", "--net", "--mount", "--preserve-credentials"]
        return ["nsenter", *target, "env", f"--chdir={cwd}", *map(str, words)]

    def processes(self):
        """The command line of each process inside, by its id."""
        return _processes_beside(self._keeper.pid)

    def close(self):
        self._line.close()
        self._keeper.communicate()
        self.listener.close()


def _processes_beside(keeper):
    network, found = Path(f"/proc/{keeper}/ns/net").readlink(), {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            if int(process.name) != keeper and (process / "ns/net").readlink() == network:
                found[int(process.name)] = os.fsdecode((process / "cmdline").read_bytes()).replace("\0", " ")
    return found


def _keep():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("a new namespace has more than loopback")
    for directory in filter(os.path.isdir, _MACHINE_SETTINGS):
        subprocess.run(["mount", "-t", "tmpfs", "none", directory], check=True)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    line = socket.socket(fileno=0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.send_fds(line, [b"."], [listener.fileno()])
    line.recv(1)
    while left := _processes_beside(os.getpid()):
        for pid in left:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    _keep()
