"""How a host divides its cores and memory between itself and its guests."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from moorage.core.topology import Core, Machine, Node


class CpuFunction(StrEnum):
    PLATFORM = "platform"
    VSWITCH = "vswitch"
    SHARED = "shared"
    ISOLATED = "application-isolated"
    APPLICATION = "application"


@dataclass(frozen=True, slots=True)
class Allotment:
    cores: Mapping[Core, CpuFunction]
    guest_mib: Mapping[tuple[int, int | None], int]
    """Memory for guests by node and huge page size in KiB, where None is ordinary memory."""


def default_allotment(machine: Machine) -> Allotment:
    """Keep the first core of each node that has more than one, and at least one core in all.

    A core outside every node is kept too, as no memory could be bound beside it. Nodes without cores
    offer no memory: theirs belongs to a GPU or is otherwise special.
    """
    nodes = {node: cores for node in machine.nodes if (cores := machine.cores_on(node.id))}
    placed = {core for cores in nodes.values() for core in cores}
    kept = {cores[0] for cores in nodes.values() if len(cores) > 1} | (set(machine.cores) - placed)
    kept = kept or set(machine.cores[:1])

    guest_mib: dict[tuple[int, int | None], int] = {}
    for node in nodes:
        guest_mib[node.id, None] = node.ordinary_mib - default_platform_mib(node)
        guest_mib |= {(node.id, pages.size_kib): pages.mib for pages in node.huge_pages}
    functions = {
        core: CpuFunction.PLATFORM if core in kept else CpuFunction.APPLICATION for core in machine.cores
    }
    return Allotment(functions, guest_mib)


def default_platform_mib(node: Node) -> int:
    """2% of the node, and at least 1 GiB; on a small node, a quarter of its ordinary memory.

    The share grows with the node because page tables and QEMU's own memory grow with the guests.
    """
    return min(node.ordinary_mib, max(node.memory_mib // 50, min(1024, node.ordinary_mib // 4)))
