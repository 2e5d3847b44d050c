"""The files of disks that leave this host or arrive on it.

An arriving disk lies in `incoming/` until the service has made its VM this host's, so nothing can boot from a part.
"""

import shutil
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from moorage.agent import folder
from moorage.agent.disks import BACKING_FORMAT_EXTENSION, CLUSTER_BITS, GIB, Disks, backing_name_of
from moorage.core.errors import Conflict, MoorageError
from moorage.core.guests.images import QCOW2_MAGIC
from moorage.files import sync_folder
from moorage.wire.agent import CopyOrder, DesiredVm

Name = Literal["disk.qcow2", "nvram.fd", "console.log"]
NAMES: tuple[Name, ...] = ("disk.qcow2", "nvram.fd", "console.log")
MOST_SMALL_BYTES = 128 << 20
"""Of each file but the disk itself."""

_HEADER = struct.Struct(">4sIQIIQI36xQ20xI")
_EXTENSION = struct.Struct(">II")
_DATA_FILE_EXTENSION = 0x44415441
_DIRTY_OR_CORRUPT = 0b11


@dataclass(frozen=True, slots=True)
class FileFacts:
    name: Name
    size_bytes: int
    stored_bytes: int
    """Without its holes."""
    changed_ns: int


@dataclass(frozen=True, slots=True)
class Position:
    """How far a copy is: all before this offset of this file is checked, and safe from a crash."""

    file: int = 0
    offset: int = 0
    done_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Arrival:
    vm: DesiredVm
    files: tuple[FileFacts, ...]
    position: Position = Position()
    verified: bool = False

    @property
    def total_bytes(self) -> int:
        return sum(file.stored_bytes for file in self.files)


class Transit:
    def __init__(self, disks: Disks) -> None:
        self._incoming = disks.incoming
        self._disks = disks

    def has_room(self) -> bool:
        return self._disks.has_room()

    def has_image(self, vm: DesiredVm) -> bool:
        return self._disks.files(vm).image.exists()

    def stored_bytes(self, vm: DesiredVm) -> int | None:
        """Return what a VM's disk takes on this host, or None if that cannot be told."""
        try:
            return self._disks.files(vm).disk.stat().st_blocks * 512
        except OSError:
            return None

    def leaving(self, vm: DesiredVm) -> tuple[Path, tuple[FileFacts, ...]]:
        """Return the folder of a VM's disk, and the files in it that go with the VM."""
        home, found = self._disks.files(vm).disk.parent, []
        for name in NAMES:
            with suppress(FileNotFoundError):
                seen = (home / name).stat()
                if name == NAMES[0] or seen.st_size <= MOST_SMALL_BYTES:
                    stored = min(seen.st_size, seen.st_blocks * 512)
                    found.append(FileFacts(name, seen.st_size, stored, seen.st_mtime_ns))
        if not found or found[0].name != NAMES[0]:
            raise Conflict(
                "vm.disk_gone",
                "The VM has no disk on its host.",
                f"It would be vms/{vm.id}/{vm.generation}/disk.qcow2 in the agent's data folder.",
            )
        return home, tuple(found)

    def arriving(self) -> list[str]:
        return sorted(entry.name for entry in self._incoming.glob("[0-9a-f-]" * 36))

    def arrival(self, vm_id: str) -> Arrival | None:
        """Return what has arrived of a disk. One whose record cannot be read is copied again."""
        try:
            return folder.load(self._incoming / vm_id / "arrival.json", Arrival)
        except MoorageError:
            return None

    def expect(self, vm: DesiredVm, files: tuple[FileFacts, ...]) -> Arrival:
        """Return the arrival to go on with. If the source's files have changed, it begins afresh."""
        _require_plausible(vm, files)
        earlier = self.arrival(vm.id)
        if earlier and (earlier.vm.boot, earlier.files) == (vm.boot, files) and self.home(vm).exists():
            return earlier
        self.discard(vm.id)
        with folder.writing_to(self._incoming):
            self._incoming.mkdir(mode=0o700, exist_ok=True)
            self.home(vm).mkdir(parents=True)
            for file in files:
                (self.home(vm) / file.name).touch(mode=0o600)
            for each in (self.home(vm), self.home(vm).parent, self._incoming, self._incoming.parent):
                sync_folder(each)
        return self.note(Arrival(vm, files))

    def home(self, vm: DesiredVm) -> Path:
        return self._incoming / vm.id / "files" / str(vm.generation)

    def note(self, arrival: Arrival) -> Arrival:
        folder.save(self._incoming / arrival.vm.id / "arrival.json", arrival)
        return arrival

    def seal(self, arrival: Arrival) -> Arrival:
        """Mark a whole copy as verified, unless QEMU would open another file than the VM's image for it."""
        if arrival.verified:
            return arrival
        with (self.home(arrival.vm) / NAMES[0]).open("rb") as disk:
            require_plain_overlay(disk.read(1 << CLUSTER_BITS), arrival.vm)
        return self.note(replace(arrival, verified=True))

    def place(self, vm_id: str) -> Arrival | None:
        """Put a verified disk where VMs boot from, and return its arrival. Does nothing if there is none."""
        arrival = self.arrival(vm_id)
        if not (arrival and arrival.verified and self.home(arrival.vm).exists()):
            return None
        self._disks.take_in(arrival.vm, self.home(arrival.vm))
        with folder.writing_to(self._incoming):
            sync_folder(self._disks.files(arrival.vm).disk.parents[2])
        return arrival

    def discard(self, vm_id: str) -> None:
        with folder.writing_to(self._incoming), suppress(FileNotFoundError):
            (self._incoming / vm_id / "arrival.json").unlink(missing_ok=True)
            shutil.rmtree(self._incoming / vm_id)

    def without_stream(self, order: CopyOrder) -> None:
        """Do what can be done of a copy by an agent that is stepped, and so opens no stream. Here that is nothing."""


def require_plain_overlay(first_cluster: bytes, vm: DesiredVm) -> None:
    """Refuse a disk that is not a qcow2 file of the VM's size on top of exactly the VM's image.

    A guest cannot write this header. But another host can, and QEMU would open whatever file it names.
    """
    try:
        magic, version, name_at, name_bytes, bits, size, encryption, features, at = _HEADER.unpack_from(
            first_cluster
        )
        extensions = []
        while at < name_at and (extension := _EXTENSION.unpack_from(first_cluster, at))[0]:
            kind, length = extension
            extensions.append((kind, first_cluster[at + 8 : at + 8 + length]))
            at += 8 + -(-length // 8) * 8
    except struct.error:
        raise _unsafe("its header is damaged") from None
    if (magic, version, bits, encryption) != (QCOW2_MAGIC, 3, CLUSTER_BITS, 0):
        raise _unsafe("it is not a qcow2 file of the kind that Moorage makes")
    if features & ~_DIRTY_OR_CORRUPT or any(kind == _DATA_FILE_EXTENSION for kind, _ in extensions):
        raise _unsafe("it keeps its data in another file, or uses a feature that Moorage does not")
    formats = {content for kind, content in extensions if kind == BACKING_FORMAT_EXTENSION}
    backing = first_cluster[name_at : name_at + name_bytes] if name_at else b""
    if (backing, formats) != (backing_name_of(vm.image).encode(), {vm.image.format.encode()}):
        raise _unsafe("it does not rest on the VM's image")
    if size > vm.disk_gib * GIB:
        raise _unsafe(f"it is larger than the {vm.disk_gib} GiB that were booked")


def _require_plausible(vm: DesiredVm, files: tuple[FileFacts, ...]) -> None:
    """qcow2's own tables add far less than a hundredth to a full disk."""
    names = [file.name for file in files]
    if names[:1] != [NAMES[0]] or len(set(names)) < len(names):
        raise _unsafe("the other host offers no disk")
    for file in files:
        most_bytes = MOST_SMALL_BYTES + (vm.disk_gib * GIB * 101 // 100 if file.name == NAMES[0] else 0)
        if not 0 <= file.stored_bytes <= file.size_bytes <= most_bytes:
            raise _unsafe(f"{file.name} is larger than the room that was booked")


def _unsafe(why: str) -> Conflict:
    return Conflict(
        "copy.unsafe",
        f"The disk was refused: {why}.",
        "Look at it with `qemu-img info` on the host that has it.",
    )
