"""The wrapped server's process, tied to the gateway's life."""

import os
import shutil
from collections.abc import Sequence

from counterfoil.errors import CounterfoilError
from counterfoil.system.groups import ServerGroup
from counterfoil.system.pipes import QueueingWriter, widen
from counterfoil.system.processes import given_environment, without_store_urls
from counterfoil.system.signals import shell_status


def check_command(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        raise _cannot_start(command, "there is no such program")


def _cannot_start(command: Sequence[str], cause: str | None) -> CounterfoilError:
    return CounterfoilError(
        "bad_command",
        f"Cannot start {command[0]!r}: {cause}. Check the command after `--`. "
        "A host may have a shorter PATH than your shell, so try its full path.",
    )


class ServerProcess:
    """It inherits the environment, the working directory and standard error."""

    def __init__(self, command: Sequence[str]) -> None:
        server_reads, gateway_writes = os.pipe()
        self.output, server_writes = os.pipe()
        widen(self.output)
        self.input = QueueingWriter(gateway_writes)
        self._group = ServerGroup(gateway_writes)
        environment = without_store_urls(given_environment())
        try:
            self._server = self._group.start(command, server_reads, server_writes, environment)
        except OSError as error:
            self.stop()
            os.close(self.output)
            raise _cannot_start(command, error.strerror) from error
        finally:
            os.close(server_reads)
            os.close(server_writes)

    def wait(self) -> int:
        """The server's exit status, as a shell would give it."""
        return shell_status(self._server.wait())

    def stop(self) -> None:
        """Returns once the server and all that it started have ended."""
        self.input.close()
        self._group.end()
