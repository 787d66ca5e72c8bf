"""What has become of the bytes that were written to a TCP connection."""

import fcntl
import socket
import sys
import termios

_SO_NWRITE = 0x1024  # macOS


def unacknowledged_bytes(connection: socket.socket) -> int:
    """Those that the other machine is not known to have. They stay counted once the connection has broken."""
    if sys.platform == "darwin":
        return connection.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
    return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
