"""Find the PCI functions that the host itself lives on. Passing one to a guest would take the host down."""

import re
from collections.abc import Callable, Iterable, Iterator

from moorage.hardware import pci
from moorage.hardware.tree import Tree

_BLOCK = "sys/class/block"
_NET = "sys/class/net"
_ROUTE_IS_UP = 0x1


def host_uses(tree: Tree) -> dict[str, str]:
    """Why the host needs each such function, by address. The gravest reason comes first and is kept."""
    uses: dict[str, str] = {}
    for disks, reason in _disks_in_use(tree):
        for address in _carriers(tree, disks, _below_disk):
            uses.setdefault(address, reason)
    for interface in _default_route_interfaces(tree):
        for address in _carriers(tree, [f"{_NET}/{interface}"], _below_interface):
            uses.setdefault(address, f"carries the default route ({interface})")
    return uses


def _carriers(tree: Tree, paths: Iterable[str], below: Callable[[Tree, str], Iterable[str]]) -> set[str]:
    """The PCI functions under a stack of devices: sysfs nests each device in the one that carries it."""
    seen: set[str] = set()
    pending = list(paths)
    while pending:
        real = tree.resolve(pending.pop())
        if real and real not in seen:
            seen.add(real)
            pending += below(tree, real)
    return {part for path in seen for part in path.split("/") if pci.ADDRESS.fullmatch(part)}


def _below_disk(tree: Tree, path: str) -> Iterator[str]:
    parent = path.rpartition("/")[0]
    if tree.read(f"{path}/partition"):
        yield parent
    yield from (f"{path}/slaves/{name}" for name in tree.names(f"{path}/slaves"))
    # With NVMe multipath, which most distributions enable, a disk is virtual and lies beside its controllers.
    if re.search(r"/nvme-subsys\d+$", parent):
        yield from (f"{parent}/{name}" for name in tree.names(parent) if re.fullmatch(r"nvme\d+", name))


def _below_interface(tree: Tree, path: str) -> Iterator[str]:
    """Bridges, bonds and VLANs all link to their members as `lower_NAME`."""
    return (f"{path}/{name}" for name in tree.names(path) if name.startswith("lower_"))


def _disks_in_use(tree: Tree) -> Iterator[tuple[list[str], str]]:
    seen: set[str] = set()
    for mount_point, numbers, filesystem, source in sorted(_mounts(tree)):
        if numbers in seen:
            continue
        seen.add(numbers)
        # Major number 0 is for filesystems that have no disk, or several.
        disks = [] if numbers.startswith("0:") else [f"sys/dev/block/{numbers}"]
        disks += _named_disks(tree, source)
        if filesystem == "btrfs":
            disks += _btrfs_members(tree, disks)
        elif filesystem == "zfs":
            disks += _zfs_members(tree, pool=source.partition("/")[0])
        yield disks, "holds the root disk" if mount_point == "/" else f"holds the disk at {mount_point}"
    for source, *_ in _rows(tree, "proc/swaps"):
        yield _named_disks(tree, source), "holds swap space"


def _mounts(tree: Tree) -> Iterator[tuple[str, str, str, str]]:
    for row in _rows(tree, "proc/self/mountinfo"):
        if "-" in row[6:-2]:
            separator = row.index("-", 6)
            yield row[4].replace(r"\040", " "), row[2], row[separator + 1], row[separator + 2]


def _named_disks(tree: Tree, source: str) -> list[str]:
    if source.startswith("/dev/mapper/"):
        name = source.removeprefix("/dev/mapper/")
        mapped = (f"{_BLOCK}/{disk}" for disk in tree.names(_BLOCK) if disk.startswith("dm-"))
        return [path for path in mapped if tree.read(f"{path}/dm/name") == name]
    return [f"{_BLOCK}/{source.removeprefix('/dev/')}"] if source.startswith("/dev/") else []


def _btrfs_members(tree: Tree, disks: Iterable[str]) -> list[str]:
    """A mount names only one of a btrfs filesystem's disks."""
    mounted = {disk.rpartition("/")[2] for disk in disks}
    filesystems = (tree.names(f"sys/fs/btrfs/{uuid}/devices") for uuid in tree.names("sys/fs/btrfs"))
    return [f"{_BLOCK}/{name}" for members in filesystems if mounted & set(members) for name in members]


def _zfs_members(tree: Tree, pool: str) -> list[str]:
    """ZFS tells sysfs nothing, but udev records the pool's name as each member's label."""
    marks = {"E:ID_FS_TYPE=zfs_member", f"E:ID_FS_LABEL={pool}"}
    return [
        f"sys/dev/block/{numbers}"
        for numbers in tree.names("sys/dev/block")
        if marks <= set((tree.read(f"run/udev/data/b{numbers}") or "").splitlines())
    ]


def _default_route_interfaces(tree: Tree) -> Iterator[str]:
    for row in _rows(tree, "proc/net/route"):
        if len(row) >= 8 and row[1] == row[7] == "00000000" and _is_up(row[3]):
            yield row[0]
    for row in _rows(tree, "proc/net/ipv6_route"):
        if len(row) == 10 and row[1] == "00" and _is_up(row[8]):
            yield row[9]


def _is_up(flags: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]+", flags) and int(flags, 16) & _ROUTE_IS_UP)


def _rows(tree: Tree, path: str) -> Iterator[list[str]]:
    return (row for line in (tree.read(path) or "").splitlines() if (row := line.split()))
