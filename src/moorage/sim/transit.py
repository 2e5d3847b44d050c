"""Moving a simulated disk. It gets files only when it moves, and they go through the same code as real ones."""

import errno
import os
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Protocol

from moorage.agent.copies.transit import Arrival, FileFacts, Position, Transit
from moorage.agent.disks import GIB, Disks, backing_name_of, empty_overlay
from moorage.agent.hypervisor import Survey
from moorage.wire.agent import CopyOrder, DesiredVm

STORED_BYTES = 1 << 20
"""What a simulated disk is said to take while it has no file."""


class Books(Protocol):
    """What a transit needs of the simulated hypervisor."""

    has_room: bool

    def survey(self) -> Survey: ...
    def console(self, vm: DesiredVm) -> str: ...
    def take_in(self, vm: DesiredVm, console: str) -> None: ...


class SimulatedTransit(Transit):
    _offered: ClassVar[dict[str | None, tuple[Path, tuple[FileFacts, ...]]]] = {}
    """By stream. Agents that are stepped are all in one process, so one hands its files straight to the other."""

    def __init__(self, data: Path, books: Books) -> None:
        super().__init__(Disks(data))
        self._books = books

    def has_room(self) -> bool:
        return self._books.has_room

    def has_image(self, vm: DesiredVm) -> bool:
        return vm.image.sha256 in self._books.survey().images

    def stored_bytes(self, vm: DesiredVm) -> int:
        return super().stored_bytes(vm) or STORED_BYTES

    def leaving(self, vm: DesiredVm) -> tuple[Path, tuple[FileFacts, ...]]:
        if vm.id in self._books.survey().disks:
            files, console = self._disks.files(vm), self._books.console(vm).encode()
            files.disk.parent.mkdir(parents=True, exist_ok=True)
            if not files.disk.exists():
                base = backing_name_of(vm.image)
                files.disk.write_bytes(empty_overlay(base, vm.image.format, vm.disk_gib * GIB))
            if not files.console.exists() or files.console.read_bytes() != console:
                files.console.write_bytes(console)
        return super().leaving(vm)

    def place(self, vm_id: str) -> Arrival | None:
        if arrival := super().place(vm_id):
            console = self._disks.files(arrival.vm).console
            self._books.take_in(arrival.vm, console.read_text(errors="replace") if console.exists() else "")
        return arrival

    def erase(self, vm_id: str) -> None:
        self._disks.delete(vm_id)

    def without_stream(self, order: CopyOrder) -> None:
        if order.sends:
            self._offered[order.stream] = self.leaving(order.vm)
        elif order.stream in self._offered:
            if not self.has_room():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            home, files = self._offered.pop(order.stream)
            arrival = self.expect(order.vm, files)
            for file in files:
                (self.home(order.vm) / file.name).write_bytes((home / file.name).read_bytes())
            self.seal(replace(arrival, position=Position(len(files), 0, arrival.total_bytes)))
