"""One address before several replicas. Each connection goes to the first of them that takes it."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        for port in self.server.ports:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)) as replica:
                with suppress(ConnectionError):
                    self._pass_on({self.request: replica, replica: self.request})
                return

    def _pass_on(self, other_end):
        while True:
            for end in select.select(other_end, [], [])[0]:
                if not (data := end.recv(65536)):
                    return
                other_end[end].sendall(data)


@contextmanager
def balancing(ports):
    """Gives its URL."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as server:
        server.ports, server.daemon_threads = ports, True
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
