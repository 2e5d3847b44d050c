"""Joins the rig, which has no network, to the test outside it, over one virtio serial port.

Run inside the rig, this file carries out shell commands, and offers the service's port on the rig's loopback.
Each frame is a stream's number, a length and that many bytes. An empty frame ends its stream.
"""

import itertools
import json
import os
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

COMMANDS = 0
_HEADER = struct.Struct("!II")


class Link:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self._sending = threading.Lock()
        self._streams = {}

    def send(self, stream, data):
        frame = _HEADER.pack(stream, len(data)) + data
        with self._sending:
            while frame:
                frame = frame[os.write(self._descriptor, frame) :]

    def attach(self, stream, connection):
        self._streams[stream] = connection
        spawn(self._carry, stream, connection)

    def serve(self, on_command, connect=None):
        """Until the other end goes. `connect` makes the connection for a stream that it begins."""
        with open(self._descriptor, "rb", closefd=False) as frames:
            while len(header := frames.read(_HEADER.size)) == _HEADER.size:
                stream, length = _HEADER.unpack(header)
                data = frames.read(length)
                if stream == COMMANDS:
                    on_command(json.loads(data))
                    continue
                with suppress(OSError):
                    if stream not in self._streams:
                        self.attach(stream, connect())
                    if data:
                        self._streams[stream].sendall(data)
                    else:
                        self._streams[stream].shutdown(socket.SHUT_RDWR)

    def _carry(self, stream, connection):
        with suppress(OSError), connection:
            while data := connection.recv(1 << 15):
                self.send(stream, data)
        with suppress(OSError):
            self.send(stream, b"")


def spawn(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _inside(port):
    [name] = Path("/sys/class/virtio-ports").iterdir()
    link = Link(os.open(f"/dev/{name.name}", os.O_RDWR))

    def obey(script):
        done = subprocess.run(
            ["/bb/busybox", "sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        link.send(COMMANDS, json.dumps([done.returncode, done.stdout.decode(errors="replace")]).encode())

    def forward(listener):
        for stream in itertools.count(COMMANDS + 1):
            link.attach(stream, listener.accept()[0])

    spawn(forward, socket.create_server(("127.0.0.1", port)))
    link.send(COMMANDS, b'[0, "ready"]')
    link.serve(lambda script: spawn(obey, script))


if __name__ == "__main__":
    _inside(int(sys.argv[1]))
