"""How a host divides its cores and memory between itself and its guests."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain, repeat
from typing import NamedTuple

from moorage.core.capacity.pools import Amounts, Pool
from moorage.core.capacity.topology import Core, Machine, Node
from moorage.core.sizes import size_text


class CpuFunction(StrEnum):
    """In the order in which cores are dealt."""

    PLATFORM = "platform"
    VSWITCH = "vswitch"
    SHARED = "shared"
    ISOLATED = "application-isolated"
    APPLICATION = "application"


Functions = Mapping[Core, CpuFunction]
Counts = Mapping[tuple[int | None, CpuFunction], int]
"""Physical cores by node and function, without `application`, which is the rest."""


class PagePool(NamedTuple):
    """The huge pages of one size on one node."""

    node: int
    size_kib: int
    pages: int
    kept: int = 0
    """How many of them are not for guests."""

    @property
    def key(self) -> tuple[int, int]:
        return self.node, self.size_kib

    @property
    def mib(self) -> int:
        return self.pages * self.size_kib // 1024


@dataclass(frozen=True, slots=True)
class Partition:
    """How a host's split of cores and memory departs from the default.

    It is small and hashable, so that alike hosts share one inventory.
    """

    cores: tuple[tuple[int, CpuFunction], ...] = ()
    """Every core that is not `application`, by its first CPU. Empty for the default."""
    platform_mib: tuple[tuple[int, int], ...] = ()
    """By node."""
    pages: tuple[PagePool, ...] = ()
    """These overrule what the machine has at the moment, so drift that its agent repairs moves no lease."""
    ceilings: tuple[tuple[Pool, int], ...] = ()
    """While a change is pending, the most that these pools offer to new bookings."""


UNDIVIDED = Partition()


@dataclass(frozen=True, slots=True)
class AppliedPartition:
    cores: Functions
    guest_mib: Mapping[tuple[int, int | None], int]
    """Memory for guests by node and huge page size in KiB, where None is ordinary memory."""
    ceilings: Amounts = field(default_factory=dict)


def allot(machine: Machine, division: Partition = UNDIVIDED) -> AppliedPartition:
    """Apply a partition to a machine: give each core its function, and each node its guest memory.

    Nodes without cores offer no memory: theirs belongs to a GPU or is otherwise special.
    """
    functions = default_functions(machine)
    if named := dict(division.cores):
        functions = {core: named.get(core.cpus[0], CpuFunction.APPLICATION) for core in machine.cores}

    guest_mib: dict[tuple[int, int | None], int] = {}
    for node in worker_nodes(machine):
        pools = page_pools(node, division)
        ordinary_mib = max(0, node.memory_mib - sum(pool.mib for pool in pools))
        kept_mib = dict(division.platform_mib).get(
            node.id, default_platform_mib(node.memory_mib, ordinary_mib)
        )
        guest_mib[node.id, None] = max(0, ordinary_mib - kept_mib)
        guest_mib |= {(node.id, p.size_kib): max(0, p.pages - p.kept) * p.size_kib // 1024 for p in pools}
    return AppliedPartition(functions, guest_mib, dict(division.ceilings))


def worker_nodes(machine: Machine) -> list[Node]:
    """Return the NUMA nodes that have cores."""
    ids = {core.node for core in machine.cores}
    return [node for node in machine.nodes if node.id in ids]


def default_functions(machine: Machine) -> Functions:
    """Keep the first core of each node that has more than one, and at least one core in all.

    A core outside every node is kept too, as no memory could be bound beside it.
    """
    nodes = [machine.cores_on(node.id) for node in worker_nodes(machine)]
    placed = {core for cores in nodes for core in cores}
    kept = {cores[0] for cores in nodes if len(cores) > 1} | (set(machine.cores) - placed)
    kept = kept or set(machine.cores[:1])
    return {core: CpuFunction.PLATFORM if core in kept else CpuFunction.APPLICATION for core in machine.cores}


def counts_of(functions: Functions) -> Counts:
    return Counter((core.node, use) for core, use in functions.items() if use is not CpuFunction.APPLICATION)


def in_dealing_order(machine: Machine, node: int | None) -> list[Core]:
    return sorted((c for c in machine.cores if c.node == node), key=lambda c: (c.core_id or 0, c.cpus))


def deal(machine: Machine, counts: Counts, held: Functions) -> Functions:
    """Give each core a function, from the front of each node for each function in turn, as StarlingX does.

    Held cores keep their function and count towards it. If too few others are left, the later functions
    go short.
    """
    dealt, have = dict(held), counts_of(held)
    for node in {core.node for core in machine.cores}:
        owed = (repeat(use, counts.get((node, use), 0) - have.get((node, use), 0)) for use in CpuFunction)
        free = (core for core in in_dealing_order(machine, node) if core not in held)
        dealt |= zip(free, chain(*owed, repeat(CpuFunction.APPLICATION)), strict=False)
    return {core: dealt[core] for core in machine.cores}


def with_functions(division: Partition, machine: Machine, functions: Functions) -> Partition:
    if functions == default_functions(machine):
        return replace(division, cores=())
    aside = ((core.cpus[0], use) for core, use in functions.items() if use is not CpuFunction.APPLICATION)
    return replace(division, cores=tuple(aside))


def page_pools(node: Node, division: Partition = UNDIVIDED) -> list[PagePool]:
    found = (PagePool(node.id, pages.size_kib, pages.count) for pages in node.huge_pages)
    return list({pool.size_kib: pool for pool in (*found, *division.pages) if pool.node == node.id}.values())


def all_page_pools(machine: Machine, division: Partition = UNDIVIDED) -> tuple[PagePool, ...]:
    return tuple(pool for node in machine.nodes for pool in page_pools(node, division))


def pages_in(pools: Iterable[PagePool], key: tuple[int, int]) -> int:
    return sum(pool.pages for pool in pools if pool.key == key)


def page_size_text(size_kib: int) -> str:
    return f"{size_kib}K" if size_kib % 1024 else size_text(size_kib // 1024)


def default_platform_mib(node_mib: int, ordinary_mib: int) -> int:
    """Return the memory that a node keeps for the host by default.

    That is 2% of the node, and at least 1 GiB; on a small node, a quarter of its ordinary memory. The share grows
    with the node because page tables and QEMU's own memory grow with the guests.
    """
    return min(ordinary_mib, max(node_mib // 50, min(1024, ordinary_mib // 4)))
