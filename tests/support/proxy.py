"""A TCP relay on loopback, which can lose a reply, hold a request back, and count what passes."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """`on_request(data)` may return "lose reply", "lose request" or "hold request", to cut the client off."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.on_request = lambda data: None
        self.requests = self.reply_bytes = 0
        self.let_go, self.held_was_answered = threading.Event(), threading.Event()
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def before(self, url):
        return url.replace(f":{self._target}", f":{self.port}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.let_go.set()
        for each in self._sockets:
            _hang_up(each)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self._target)),
                )
                self._sockets += [client, server]
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for pump in (self._pass_requests, self._pass_replies):
                    threading.Thread(target=pump, args=(client, server), daemon=True).start()

    def _pass_requests(self, client, server):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                self.requests += 1
                if fault := self.on_request(data):
                    _hang_up(client)
                if fault == "hold request":
                    self.let_go.wait()
                if fault != "lose request":
                    server.sendall(data)
                if fault in ("lose reply", "hold request"):
                    return  # the reply finds the client gone
        _hang_up(server)

    def _pass_replies(self, client, server):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                self.reply_bytes += len(data)
                if self.let_go.is_set():
                    self.held_was_answered.set()
                client.sendall(data)
        _hang_up(client)
        _hang_up(server)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
