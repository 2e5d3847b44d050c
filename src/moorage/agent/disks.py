"""Cached images, and guests' copy-on-write disks on top of them."""

import hashlib
import math
import os
import shutil
import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from moorage.agent import folder
from moorage.agent.hypervisor import disk_gone
from moorage.agent.seed import seed_disk
from moorage.core.errors import Conflict
from moorage.core.guests.console import TAIL_BYTES
from moorage.core.guests.images import QCOW2_MAGIC
from moorage.wire.agent import DesiredVm, ImageFile

GIB = 1 << 30
GUEST_SHARE = 0.9
"""Of the free space. The rest is for images, console logs and the host."""
LEAST_FREE_BYTES = 256 << 20
"""With less, the host's disk counts as full: no guest starts, and none that was paused for it goes on."""

CLUSTER_BITS = 16
_CLUSTER = 1 << CLUSTER_BITS
_HEADER = struct.Struct(">4sIQIIQIIQQIIQQQQII")
BACKING_FORMAT_EXTENSION = 0xE2792ACA


@dataclass(frozen=True, slots=True)
class VmFiles:
    image: Path
    disk: Path
    console: Path
    seed: Path
    nvram: Path


@dataclass(frozen=True, slots=True)
class _Room:
    filesystem_bytes: int
    disk_gib: int


class Disks:
    def __init__(self, data: Path) -> None:
        self._data = data.resolve()
        self._images = self._data / "images"
        self._vms = self._data / "vms"
        self.incoming = self._data / "incoming"

    def images(self) -> frozenset[str]:
        return _names(self._images, length=64)

    def vms(self) -> frozenset[str]:
        return _names(self._vms, length=36)

    def files(self, vm: DesiredVm) -> VmFiles:
        home = self._home(vm.id, vm.generation)
        own = (home / name for name in ("disk.qcow2", "console.log", "seed.iso", "nvram.fd"))
        return VmFiles(self._images / vm.image.sha256, *own)

    def spare_images(self) -> frozenset[str]:
        """Return the cached images on which no disk rests.

        The disks themselves are read. If one cannot be read it may need any image, so none is returned.
        """
        try:
            return self.images() - {_image_under(disk) for disk in self._vms.glob("*/*/disk.qcow2")}
        except (OSError, ValueError, struct.error):
            return frozenset()

    def evict_image(self, sha256: str) -> None:
        if sha256 in self.spare_images():
            with folder.writing_to(self._images):
                (self._images / sha256).unlink()

    def has_room(self) -> bool:
        try:
            return shutil.disk_usage(self._data).free >= LEAST_FREE_BYTES
        except OSError:
            return True  # A write will name the real fault, and guests must still be surveyed and stopped.

    def console(self, vm_id: str, generation: int) -> str:
        try:
            with (self._home(vm_id, generation) / "console.log").open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
                return log.read(TAIL_BYTES).decode(errors="replace")
        except OSError:
            return ""

    def store_image(self, image: ImageFile, content: Iterable[bytes]) -> None:
        _make_passable(self._images)
        digest, size_bytes = hashlib.sha256(), 0
        with folder.replacing(self._images / image.sha256, mode=0o644) as file:
            for chunk in content:
                digest.update(chunk)
                size_bytes += file.write(chunk)
                if size_bytes > image.size_bytes:
                    break
            if (digest.hexdigest(), size_bytes) != (image.sha256, image.size_bytes):
                raise Conflict(
                    "image.damaged",
                    f"The image that the service sent does not match its checksum {image.sha256[:12]}.",
                    "Add the image to the service again.",
                )

    def prepare(self, vm: DesiredVm, *, has_run: bool = False) -> bool:
        """Give a VM its files, and say whether its disk is new. One that exists is never written over."""
        files = self.files(vm)
        if has_run and not files.disk.exists():
            raise disk_gone(vm)
        if not self.has_room():
            raise Conflict(
                "host.disk_full",
                f"The host's disk is full, so the VM was not started. Nothing was lost. Free some of {self._data}.",
                "Then run `moorage vm start`.",
            )
        for path in (self._vms, self._vms / vm.id, files.disk.parent):
            _make_passable(path)
        with folder.replacing(files.seed) as file:
            file.write(seed_disk(vm))
        with folder.writing_to(files.console):
            files.console.touch(mode=0o600)
        if files.disk.exists():
            return False
        with folder.replacing(files.disk) as file:
            file.write(empty_overlay(backing_name_of(vm.image), vm.image.format, vm.disk_gib * GIB))
        return True

    def must_grow(self, vm: DesiredVm) -> bool:
        """Tell whether a VM's disk is smaller than what is booked for it."""
        try:
            with self.files(vm).disk.open("rb") as file:
                return bool(_HEADER.unpack(file.read(_HEADER.size))[5] < vm.disk_gib * GIB)
        except (OSError, struct.error):
            return False  # The start will name the real fault.

    def take_in(self, vm: DesiredVm, arrived: Path) -> None:
        """Make a folder that came from another host the VM's home. An earlier disk of it is set aside."""
        own = self._vms / vm.id
        _make_passable(self._vms)
        for path in (arrived.parent, arrived):
            _make_passable(path)
        with folder.writing_to(own):
            if own.exists():
                own.rename(own.with_suffix(f".before-{time.time_ns()}"))
            arrived.parent.rename(own)

    def undo(self, vm: DesiredVm) -> None:
        """Remove a new disk that never ran. The one that it was to replace stays."""
        home = self.files(vm).disk.parent
        with folder.writing_to(home):
            shutil.rmtree(home)
            if not any(home.parent.iterdir()):
                home.parent.rmdir()

    def drop_earlier(self, vm: DesiredVm) -> None:
        """Delete the VM's disks of earlier generations.

        A later generation stays, as a service that was restored from a backup may have forgotten it.
        """
        for generation in range(vm.generation):
            shutil.rmtree(self._home(vm.id, generation), ignore_errors=True)

    def delete(self, vm_id: str) -> None:
        if vm_id in self.vms():
            with folder.writing_to(self._vms / vm_id):
                shutil.rmtree(self._vms / vm_id)

    def room_gib(self) -> int:
        """Return the space for guests' disks.

        Bookings rely on it, so it is measured once, and again only when the filesystem has been resized.
        """
        usage = shutil.disk_usage(self._data)
        room = folder.load(self._data / "room.json", _Room)
        if room is None or not math.isclose(room.filesystem_bytes, usage.total, rel_tol=0.05):
            written = sum(disk.stat().st_blocks * 512 for disk in self._vms.glob("*/*/disk.qcow2"))
            room = _Room(usage.total, int((usage.free + written) * GUEST_SHARE / GIB))
            folder.save(self._data / "room.json", room)
        return room.disk_gib

    def _home(self, vm_id: str, generation: int) -> Path:
        return self._vms / vm_id / str(generation)


def backing_name_of(image: ImageFile) -> str:
    """Return the path by which a disk names its image. It is relative, so that the data folder can be moved."""
    return f"../../../images/{image.sha256}"


def empty_overlay(backing_name: str, backing_format: str, size_bytes: int) -> bytes:
    """Return an empty qcow2 version 3 file on top of a backing image, so that hosts need no qemu-img.

    Its clusters are the header, the refcount table, one refcount block, and an L1 table of zeros.
    The format is described in docs/interop/qcow2 of QEMU's source.
    """
    bytes_per_l1_entry = _CLUSTER * (_CLUSTER // 8)
    l1_entries = math.ceil(size_bytes / bytes_per_l1_entry)
    clusters = 3 + math.ceil(l1_entries * 8 / _CLUSTER)
    name, kind = backing_name.encode(), backing_format.encode()
    extensions = struct.pack(">II8s", BACKING_FORMAT_EXTENSION, len(kind), kind) + bytes(8)
    fields = {
        "magic": QCOW2_MAGIC,
        "version": 3,
        "backing_file_offset": _HEADER.size + len(extensions),
        "backing_file_size": len(name),
        "cluster_bits": CLUSTER_BITS,
        "size": size_bytes,
        "crypt_method": 0,
        "l1_size": l1_entries,
        "l1_table_offset": 3 * _CLUSTER,
        "refcount_table_offset": _CLUSTER,
        "refcount_table_clusters": 1,
        "nb_snapshots": 0,
        "snapshots_offset": 0,
        "incompatible_features": 0,
        "compatible_features": 0,
        "autoclear_features": 0,
        "refcount_order": 4,
        "header_length": _HEADER.size,
    }
    header = _HEADER.pack(*fields.values()) + extensions + name
    refcount_table = struct.pack(">Q", 2 * _CLUSTER)
    refcount_block = struct.pack(">H", 1) * clusters
    metadata = b"".join(part.ljust(_CLUSTER, b"\0") for part in (header, refcount_table, refcount_block))
    return metadata.ljust(clusters * _CLUSTER, b"\0")


def _image_under(disk: Path) -> str:
    with disk.open("rb") as file:
        magic, _, offset, length, *_ = _HEADER.unpack(file.read(_HEADER.size))
        if magic != QCOW2_MAGIC:
            raise ValueError(f"{disk} is not a qcow2 file")
        file.seek(offset)
        return Path(file.read(length).decode()).name


def _names(parent: Path, length: int) -> frozenset[str]:
    """Only checksums and ids, so never a draft or someone else's file."""
    return frozenset(entry.name for entry in parent.glob("[0-9a-f-]" * length))


def _make_passable(path: Path) -> None:
    """QEMU runs as a user of its own, and libvirt hands it files but not the folders above them."""
    with folder.writing_to(path):
        path.mkdir(exist_ok=True)
        path.chmod(0o711)
