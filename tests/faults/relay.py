"""A cable between an agent and the service, on loopback, that can be cut."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class Relay(socketserver.ThreadingTCPServer):
    """While it is cut, bytes vanish and nobody is told. Mending it resets the connections that lost any."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target = ("127.0.0.1", port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.cut = False


class _Forwarder(socketserver.BaseRequestHandler):
    def handle(self):
        relay, lossy = self.server, False
        with suppress(OSError), socket.create_connection(relay.target) as far:
            peers = {self.request: far, far: self.request}
            for end in peers:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while relay.cut or not lossy:
                for source in select.select(peers, [], [], 0.2)[0]:
                    if not (data := source.recv(65536)):
                        return
                    lossy |= relay.cut
                    if not lossy:
                        peers[source].sendall(data)


@contextmanager
def relaying(port):
    with Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.cut = False
            relay.shutdown()
