"""A host's interactive interface, with a person at its keyboard."""

import fcntl
import os
import pty
import re
import signal
import struct
import termios
import threading
from contextlib import suppress

_CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Terminal:
    def __init__(self, host, *flags):
        self._host, self._drawn = host, bytearray()
        self._keyboard, screen = pty.openpty()
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 50, 150, 0, 0))
        self._process = host.spawn([host.program, *flags], stdin=screen, stdout=screen, stderr=screen)
        os.close(screen)
        threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._keyboard)
        if error:
            error.add_note(f"The terminal showed: {self._text()[-2000:]}")

    def press(self, keys):
        self._drawn.clear()
        os.write(self._keyboard, keys.encode())

    def enter(self, line, *steps):
        """Send a prompt or a command, and return the `Run` in which the model follows the steps."""
        run = self._host.model.follow(steps)
        self.press(f"\x1b[200~{line}\x1b[201~")  # pasted, since a host takes Enter after fast typing for text
        self.wait_for(line.lstrip("/"))
        self.press("\r")
        return run

    def wait_for(self, *texts):
        """Return the first of the texts to be drawn since the last key."""
        self._host.wait_until(lambda: any(text in self._text() for text in texts))
        return next(text for text in texts if text in self._text())

    def count(self, text):
        """How often it has been drawn since the last key."""
        return self._text().count(text)

    def _watch(self):
        """A host stalls if what it draws is not read."""
        with suppress(OSError), os.fdopen(os.dup(self._keyboard), "rb", buffering=0) as screen:
            while piece := screen.read(65536):
                self._drawn.extend(piece)

    def _text(self):
        return " ".join(_CONTROL_SEQUENCE.sub(" ", bytes(self._drawn).decode(errors="replace")).split())
