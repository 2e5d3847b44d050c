"""Pinning policies: how many cores a guest's vCPUs take, and how they are dealt over NUMA nodes.

The names and the way of dealing are oVirt's. The cores are not: they come from the ledger, so two guests
never get the same ones, and from real sibling sets, whatever their numbering.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import accumulate

from moorage.core.capacity.pools import Amounts, Resource, nodes_of, on_node, total
from moorage.core.errors import Invalid, did_you_mean
from moorage.core.guests.layout import CpuTopology
from moorage.core.matching import apportion

MOST_VCPUS = 4096


class Pinning(StrEnum):
    NONE = "none"
    """The vCPUs float: over shared cores where the host has some, and otherwise over cores of their own."""
    EXISTING = "existing"
    """A guest node on every host node, and each vCPU on a whole core, which it shares with its siblings."""
    ADJUST = "adjust"
    """The same, for a guest that takes the shape of all that the host offers."""
    DEDICATED = "dedicated"
    """Each vCPU on one thread, on as few nodes as will do."""
    ISOLATE_THREADS = "isolate_threads"
    """Each vCPU on the first thread of a core whose other threads stay idle."""


SPREADING = (Pinning.EXISTING, Pinning.ADJUST)
"""The policies that give a guest a NUMA node for each of its host's."""

SPELLINGS = {
    "disabled": Pinning.NONE,
    "none": Pinning.NONE,
    "existing": Pinning.EXISTING,
    "pin": Pinning.EXISTING,
    "adjust": Pinning.ADJUST,
    "resize_and_pin": Pinning.ADJUST,
    "resize_and_pin_numa": Pinning.ADJUST,
    "dedicated": Pinning.DEDICATED,
    "isolate_threads": Pinning.ISOLATE_THREADS,
}


def parse_pinning(text: str) -> Pinning:
    if text not in SPELLINGS:
        hint = f"{did_you_mean(text.lower(), SPELLINGS)}The policies are {', '.join(SPELLINGS)}."
        raise Invalid("pinning.unknown", f"'{text}' is not a pinning policy.", hint)
    return SPELLINGS[text]


def parse_topology(text: str) -> CpuTopology:
    parts = [part.strip() for part in text.lower().replace("×", "x").split("x")]
    if len(parts) == 3 and all(part.isascii() and part.isdigit() and len(part) < 6 for part in parts):
        topology = CpuTopology(*map(int, parts))
        if 0 < topology.vcpus <= MOST_VCPUS:
            return topology
    hint = f"Write sockets, cores and threads as in 2x8x2, for 1 to {MOST_VCPUS} vCPUs."
    raise Invalid("topology.invalid", f"'{text}' is not a CPU topology.", hint)


@dataclass(frozen=True, slots=True)
class GuestCell:
    vcpus: tuple[int, ...]
    memory_mib: int


@dataclass(frozen=True, slots=True)
class GuestCpus:
    pinning: Pinning
    vcpus: int | None = None
    """None: one on each thread of the shape's cores. `adjust` overrides it, and the topology."""
    topology: CpuTopology | None = None
    """None follows the host's cores."""
    cells: tuple[GuestCell, ...] = ()
    """A division of the guest into NUMA nodes that was set by hand."""
    needs_smt: bool = False
    isolated_emulator: bool = False
    """The emulator's threads get a core of their own. For a guest that is sized in cores, it is one of those."""
    shared_emulator: bool = False
    """They run on the host's shared cores, if it has any on each of the guest's nodes."""
    realtime: tuple[int, ...] = ()
    """The vCPUs that the host schedules in real time. The emulator's threads stay off them."""

    @property
    def threads(self) -> int:
        return self.topology.threads if self.topology and self.pinning is not Pinning.ADJUST else 1

    @property
    def least_threads(self) -> int:
        """The fewest threads that a host core must have. A dedicated guest's siblings must be real ones."""
        return max(self.threads if self.pinning is Pinning.DEDICATED else 1, 1 + self.needs_smt)

    def carried_by(self, threads: int) -> int:
        """How many vCPUs a host core with this many threads carries."""
        if self.pinning is Pinning.ISOLATE_THREADS:
            return 1
        return threads - threads % self.threads if self.pinning is Pinning.DEDICATED else threads


@dataclass(frozen=True, slots=True)
class CorePlan:
    resources: tuple[Resource, ...]
    cores: int
    cells: tuple[tuple[int, int], ...] = ()
    """The vCPUs and cores of each guest node, if the guest must have just these."""
    most_nodes: int | None = None
    obstacle: str | None = None


def plan_cores(
    cpus: GuestCpus, cores: int, cells: int | None, resources: tuple[Resource, ...], offered: Amounts
) -> CorePlan:
    """What a guest needs of `offered`: a host's capacity, or the part of it that a lease holds.

    `cores` counts only where the guest gives no number of vCPUs.
    """
    shared = total(offered, Resource.SHARED_VCPUS) > 0 and Resource.CORES in resources
    if cpus.pinning is Pinning.NONE and cpus.vcpus and shared:
        resources = (Resource.SHARED_VCPUS,)
    usable = {p: n for p, n in offered.items() if p.resource in resources and p.threads >= cpus.least_threads}
    # What each core would carry, least first: any cores then carry as much as the same number from the front.
    by_node = [_loads(cpus, on_node(usable, node)) for node in nodes_of(usable)]
    if not by_node:
        smt = f" with {cpus.least_threads} threads or more" if cpus.least_threads > 1 else ""
        kind = "isolated cores" if resources == (Resource.ISOLATED_CORES,) else "cores"
        return CorePlan(resources, cores, obstacle=f"it offers no {kind}{smt}")
    if cpus.pinning is Pinning.ADJUST:
        return CorePlan(resources, total(usable, *resources), tuple((sum(n), len(n)) for n in by_node))

    loads = _loads(cpus, usable)
    vcpus = cpus.vcpus or sum(loads[:cores])
    if sum(loads) < vcpus or (not cpus.vcpus and len(loads) < cores):
        room = (
            f"{vcpus} vCPUs wanted, room for {sum(loads)}"
            if cpus.vcpus
            else f"{cores} wanted, {len(loads)} offered"
        )
        return CorePlan(resources, cores, obstacle=room)
    # A guest that is sized in cores is dealt in cores.
    threads, parts = (cpus.threads, vcpus) if cpus.vcpus else (loads[0], cores)
    cells = min(parts, len(by_node)) if cpus.pinning is Pinning.EXISTING else cells or 0
    counts = [len(cell.vcpus) for cell in cpus.cells] or _cell_sizes(vcpus, threads, cells, by_node)
    planned = tuple((count, _cores_for(count, loads)) for count in counts)
    plan = CorePlan(resources, sum(n for _, n in planned) or _cores_for(vcpus, loads), planned)
    return _with_emulator_core(plan) if cpus.isolated_emulator and cpus.vcpus else plan


def deal_vcpus(vcpus: int, threads: int, room: Sequence[int]) -> list[int]:
    """Spread vCPUs over nodes evenly, the first taking more, and in whole guest cores where room allows."""
    whole = (
        vcpus // threads >= len(room)
        and min(room) >= threads
        and sum(r // threads for r in room) * threads >= vcpus
    )
    unit = threads if whole else 1
    return [unit * share for share in apportion(vcpus // unit, [1] * len(room), [r // unit for r in room])]


def deal_blocks(blocks: int, vcpus: Sequence[int], room: Sequence[int]) -> list[int]:
    """Spread blocks of memory over nodes: like the vCPUs if they divide evenly, and otherwise equally."""
    weights = [1] * len(vcpus) if blocks % sum(vcpus) else vcpus
    enough = len(room) == len(vcpus) and min(room) > 0 and sum(room) >= blocks
    return apportion(blocks, weights, room if enough else [blocks] * len(vcpus))


def _loads(cpus: GuestCpus, pools: Amounts) -> list[int]:
    return sorted(cpus.carried_by(pool.threads) for pool, count in pools.items() for _ in range(count))


def _cores_for(vcpus: int, loads: Sequence[int]) -> int:
    return 1 + sum(carried < vcpus for carried in accumulate(loads))


def _cell_sizes(vcpus: int, threads: int, cells: int, by_node: Sequence[Sequence[int]]) -> list[int]:
    room = [sum(loads) for loads in by_node]
    if cells < len(room):
        room = sorted(room, reverse=True)[:cells]
    if not cells:
        return []
    return deal_vcpus(vcpus, threads, room if len(room) == cells and sum(room) >= vcpus else [vcpus] * cells)


def _with_emulator_core(plan: CorePlan) -> CorePlan:
    """In the first cell. The guest may not spread so far that the emulator is alone on a node."""
    cells = tuple((vcpus, cores + (index == 0)) for index, (vcpus, cores) in enumerate(plan.cells))
    return replace(plan, cores=plan.cores + 1, cells=cells, most_nodes=plan.cores)
