"""Joins streams to this machine: to standard input and output, to a terminal, or to listening ports."""

import asyncio
import os
import re
import signal
import socket
import sys
import termios
import tty
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from moorage.cli import output
from moorage.cli.errors import WrongUsage
from moorage.client.connection import Connection
from moorage.client.open_files import allow_many_files
from moorage.client.streams import EOF, Message, Stream, carry, open_to_vm, require_no_failure, splice
from moorage.core.errors import Conflict, MoorageError
from moorage.wire.streams import MOST_MESSAGE_BYTES, Signal

LEAVE_KEY = b"\x1d"
"""Ctrl-], as in telnet and virsh."""

_STDIN, _STDOUT = 0, 1


async def proxy(service: Connection, vm: str, port: int) -> None:
    _widen_pipes()
    await _carry_stdio(await open_to_vm(service, vm, port))


async def console(service: Connection, vm: str) -> None:
    stream = await open_to_vm(service, vm, None)
    if not sys.stdin.isatty():
        return await _carry_stdio(stream)
    output.note(output.dim(f"Connected to the console of {vm}. Ctrl-] leaves it."))
    sizing = asyncio.create_task(_keep_size(stream))
    try:
        with _raw_terminal():
            await _carry_stdio(stream, LEAVE_KEY)
    finally:
        sizing.cancel()
        output.note()


async def _keep_size(stream: Stream) -> None:
    changed = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, changed.set)
    while True:
        changed.clear()
        columns, rows = os.get_terminal_size(_STDIN)
        if rows and columns:
            await stream.send(Signal(kind="resize", rows=rows, columns=columns))
        await changed.wait()


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)


async def _carry_stdio(stream: Stream, leave_key: bytes | None = None) -> None:
    async with stream:
        with suppress(_Finished):
            require_no_failure(await splice(stream, _Stdio(leave_key)))


class _Finished(Exception):
    """The guest has no more to say, or the user has left. Nothing that is still on its way matters."""


class _Stdio:
    """The side of a stream that is this process's input and output, which an event loop cannot always wait on."""

    def __init__(self, leave_key: bytes | None) -> None:
        self._leave_key = leave_key
        self._threads = ThreadPoolExecutor(2)
        self._read_all = False

    async def receive(self) -> Message:
        if self._read_all:
            await asyncio.Future()
        loop = asyncio.get_running_loop()
        data = await loop.run_in_executor(self._threads, os.read, _STDIN, MOST_MESSAGE_BYTES)
        if self._leave_key and self._leave_key in data:
            raise _Finished
        self._read_all = not data
        return data or EOF

    async def send(self, message: Message) -> None:
        if message == EOF:
            raise _Finished
        loop = asyncio.get_running_loop()
        while isinstance(message, bytes) and message:
            message = message[await loop.run_in_executor(self._threads, os.write, _STDOUT, message) :]


def _widen_pipes() -> None:
    """Each message costs about as much as its bytes do, and a pipe's usual 64 KiB would keep them small."""
    if sys.platform == "linux":
        import fcntl

        for pipe in (_STDIN, _STDOUT):
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2 * MOST_MESSAGE_BYTES)


def parse_ports(words: Sequence[str]) -> dict[int, int]:
    """Return the guest's port for each local one."""
    ports: dict[int, int] = {}
    for word in words:
        match = re.fullmatch("(?:([0-9]{1,5}):)?([0-9]{1,5})", word)
        local, remote = (int(match[1] or match[2]), int(match[2])) if match else (0, 0)
        if not (local < 65_536 and 0 < remote < 65_536):
            raise WrongUsage(
                f"'{word}' is not a port.", "Write PORT or LOCAL:PORT, as in 8888 or 9999:8888, up to 65535."
            )
        if ports.setdefault(local, remote) != remote:
            raise WrongUsage(f"Local port {local} is given twice.", "Give each of the VM's ports its own.")
    return ports


async def forward(service: Connection, vm: str, title: str, ports: Mapping[int, int], as_json: bool) -> None:
    """Listen until interrupted. Each connection is a stream of its own, so one that is lost ends nothing else."""
    allow_many_files()
    with ExitStack() as stack:
        listeners = {stack.enter_context(_listen(local)): remote for local, remote in ports.items()}
        rows = [{"local": each.getsockname()[1], "port": remote} for each, remote in listeners.items()]
        lines = [f"127.0.0.1:{row['local']} leads to port {row['port']} of {title}." for row in rows]
        output.emit(rows, as_json, lambda _: output.say(" ".join(lines), " Ctrl-C stops it."))
        await asyncio.gather(
            *(_Forwarder(service, vm, remote).serve(each) for each, remote in listeners.items())
        )


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Conflict(
            "forward.cannot_listen",
            f"Cannot listen on 127.0.0.1:{port}: {os.strerror(error.errno or 0)}.",
            "Write LOCAL:PORT with another local port, or 0:PORT for any that is free.",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setblocking(False)
    return listener


class _Forwarder:
    def __init__(self, service: Connection, vm: str, port: int) -> None:
        self._service, self._vm, self._port = service, vm, port
        self._trouble: str | None = None

    async def serve(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as connections:
            while True:
                local, _ = await asyncio.get_running_loop().sock_accept(listener)
                connections.create_task(self._carry(local))

    async def _carry(self, local: socket.socket) -> None:
        """A browser tries again and again, so each new trouble is told once."""
        try:
            with local:
                stream = await open_to_vm(self._service, self._vm, self._port)
                if self._trouble:
                    output.note(f"Port {self._port} is reached again.")
                self._trouble = None
                await carry(stream, local)
        except MoorageError as error:
            if self._trouble != error.code:
                output.show_error(error, as_json=False)
            self._trouble = error.code
