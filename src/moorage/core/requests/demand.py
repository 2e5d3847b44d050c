"""A shape, made concrete for one host: defaults are filled in, and devices are named by their pools."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate

from moorage.core.capacity.gpu_models import worth
from moorage.core.capacity.inventory import Inventory
from moorage.core.capacity.pools import CARDS, DEDICATED, Amounts, Pool, Resource, memory_pool, nodes_of
from moorage.core.errors import Invalid
from moorage.core.requests.cpu_policy import CorePlan, Pinning, deal_blocks, plan_cores
from moorage.core.requests.pci_aliases import Affinity
from moorage.core.requests.request import Align, Request, Shape
from moorage.core.sizes import size_text

MOST_CORES_PER_GPU = 4
MOST_MIB_PER_CORE = 4096
LEAST_MEMORY_MIB = 16
DEFAULT_DISK_GIB = 20

Island = tuple[tuple[Pool, int], ...]
"""Directly linked GPUs, of which a guest takes all or none."""


@dataclass(frozen=True, slots=True)
class Want:
    count: int
    pools: tuple[Pool, ...]
    label: str
    affinity: Affinity = Affinity.LEGACY


@dataclass(frozen=True, slots=True)
class CellDemand:
    cores: int
    memory_mib: int


@dataclass(frozen=True, slots=True)
class Demand:
    cores: int
    memory_mib: int
    page_size_kib: int | None = None
    core_resources: tuple[Resource, ...] = DEDICATED
    wants: tuple[Want, ...] = ()
    cells: tuple[CellDemand, ...] = ()
    """If given, each lies whole on a node of its own."""
    align: Align = Align.ANY
    most_nodes: int | None = None
    least_threads: int = 1
    obstacle: str | None = None
    """Why this host's cores can never make such a guest."""
    alike_gpus: tuple[tuple[Pool, ...], ...] = ()
    """If the host has unlike GPUs: the pools of each model and size. The first want keeps to one of these."""
    same_switch: bool = False
    linked: bool = False
    islands: tuple[Island, ...] = ()
    in_partition: bool = False
    """Several GPUs of the host's NVSwitch board must be one of its partitions."""

    @property
    def block_mib(self) -> int:
        return block_mib(self.page_size_kib)

    def core_pools(self, among: Amounts) -> list[Pool]:
        """Return the pools whose cores suit the demand, in the order in which they are taken."""
        pools = (pool for resource in self.core_resources for pool in among if pool.resource is resource)
        return [pool for pool in pools if pool.threads >= self.least_threads]


def block_mib(page_size_kib: int | None) -> int:
    """Return the block in which memory is dealt: one MiB or one huge page, whichever is larger."""
    return max(1, (page_size_kib or 0) // 1024)


def require_whole_pages(memory_mib: int, page_size_kib: int | None) -> None:
    if memory_mib % (block := block_mib(page_size_kib)):
        raise Invalid(
            "request.memory",
            f"{size_text(memory_mib)} is not a whole number of {size_text(block)} pages.",
            f"Ask for {size_text(-(-memory_mib // block) * block)} of memory.",
        )


def demand_of(
    shape: Shape, inventory: Inventory, gpu_models: tuple[str, ...], within: Amounts | None = None
) -> Demand:
    """Make a shape concrete for one host. `within` is the part that a lease holds, for a VM inside it."""
    offered = inventory.capacity if within is None else within
    wants = _wants(shape, inventory, gpu_models)
    gpus = sum(want.count for want in wants if any(pool.resource is Resource.GPUS for pool in want.pools))
    least_cores = nodes_for_memory(shape.memory_mib or 0, shape.page_size_kib, offered)
    plan = _core_plan(shape, max(least_cores, _default_cores(gpus, inventory)), offered)
    memory_mib = shape.memory_mib or _default_memory_mib(shape, inventory, plan)
    too_little = memory_mib // block_mib(shape.page_size_kib) < len(plan.cells)
    obstacle = f"its {len(plan.cells)} guest nodes need more memory" if too_little else plan.obstacle
    return Demand(
        cores=plan.cores,
        memory_mib=memory_mib,
        page_size_kib=shape.page_size_kib,
        core_resources=plan.resources,
        wants=wants,
        cells=() if obstacle else _cells(shape, plan, memory_mib, offered),
        align=shape.align,
        most_nodes=min(filter(None, (shape.most_nodes, plan.most_nodes)), default=None),
        least_threads=shape.cpus.least_threads if shape.cpus else 1,
        obstacle=obstacle,
        alike_gpus=_alike_gpus(wants[0], inventory) if shape.gpus else (),
        same_switch=shape.same_switch,
        linked=shape.linked,
        islands=_islands(inventory, offered) if gpus else (),
        in_partition=gpus > 1 and _has_partitions(inventory, within),
    )


def _has_partitions(inventory: Inventory, within: Amounts | None) -> bool:
    """A lease that was booked before the partitions were known may be none, and its VMs then do without."""
    grouping = inventory.grouping
    if within is None or within == inventory.capacity:
        return bool(grouping.partitions)
    return bool(grouping.partitions) and not grouping.breaks_partitions(within)


def _islands(inventory: Inventory, offered: Amounts) -> tuple[Island, ...]:
    """The largest come first. A lease that was booked before the links were known may hold only part of one."""
    whole = (each for each in reversed(inventory.grouping.groups) if each.group.indivisible)
    islands = (tuple((pool, n) for pool, n in offered.items() if n and pool in each.pools) for each in whole)
    return tuple(filter(None, islands))


def _alike_gpus(want: Want, inventory: Inventory) -> tuple[tuple[Pool, ...], ...]:
    """The smallest cards come first. A job runs at the pace, and within the memory, of its weakest card."""
    pools = defaultdict(list)
    for pool in want.pools:
        kind = inventory.kinds[pool.variant]
        pools[worth(kind.model, kind.memory_mib), kind.model].append(pool)
    return tuple(tuple(pools[key]) for key in sorted(pools)) if len(pools) > 1 else ()


def nodes_for_memory(memory_mib: int, page_size_kib: int | None, among: Amounts) -> int:
    """The fewest NUMA nodes that have so much, or 1 if all do not. Each must give the guest a core too."""
    sizes = sorted((among.get(memory_pool(node, page_size_kib), 0) for node in nodes_of(among)), reverse=True)
    return next((nodes for nodes, mib in enumerate(accumulate(sizes), 1) if mib >= memory_mib), 1)


def _core_plan(shape: Shape, default_cores: int, offered: Amounts) -> CorePlan:
    cores = shape.cores or max(default_cores, shape.numa_nodes or 1)
    resources = (Resource.ISOLATED_CORES,) if shape.isolated else DEDICATED
    if shape.cpus is None:
        return CorePlan(
            resources, cores, tuple((share, share) for share in _even(cores, shape.numa_nodes or 0))
        )
    plan = plan_cores(shape.cpus, cores, shape.numa_nodes, resources, offered)
    if shape.cpus.pinning is Pinning.ADJUST and plan.cores > (shape.cores or plan.cores):
        return replace(plan, obstacle=f"it offers more than the {shape.cores} cores that were booked")
    return plan


def _cells(shape: Shape, plan: CorePlan, memory_mib: int, offered: Amounts) -> tuple[CellDemand, ...]:
    if not plan.cells:
        return ()
    block = block_mib(shape.page_size_kib)
    if shape.cpus and shape.cpus.cells:
        shares = [cell.memory_mib for cell in shape.cpus.cells]
    else:
        nodes = nodes_of(
            {pool: amount for pool, amount in offered.items() if pool.resource in plan.resources}
        )
        room = [offered.get(memory_pool(node, shape.page_size_kib), 0) // block for node in nodes]
        shares = [
            block * share for share in deal_blocks(memory_mib // block, [n for n, _ in plan.cells], room)
        ]
    return tuple(CellDemand(cores, mib) for (_, cores), mib in zip(plan.cells, shares, strict=True))


def disk_gib_of(request: Request, inventory: Inventory) -> int:
    """Return the disk that a request books. A lease books none unless it asks for one or has an image."""
    if request.disk_gib or request.image_gib is None or request.has_disk:
        return request.disk_gib or 0
    return max(1, request.image_gib, min(DEFAULT_DISK_GIB, inventory.disk_gib // 8))


def _wants(shape: Shape, inventory: Inventory, gpu_models: tuple[str, ...]) -> tuple[Want, ...]:
    """A filter on `gpu_model` binds the GPUs that an alias takes too."""
    kinds = {pool: inventory.kinds[pool.variant] for pool in inventory.capacity if pool.resource in CARDS}
    kinds = {pool: kind for pool, kind in kinds.items() if not kind.gpu or kind.model in gpu_models}
    wants = [Want(shape.gpus, tuple(pool for pool, kind in kinds.items() if kind.gpu), "GPUs")]
    for ask in shape.devices:
        pools = tuple(pool for pool, kind in kinds.items() if ask.alias.accepts(kind))
        wants.append(Want(ask.count, pools, f"{ask.alias.name} devices", ask.alias.numa_policy))
    return tuple(want for want in wants if want.count)


def _even(amount: int, parts: int) -> list[int]:
    return [amount // parts + (part < amount % parts) for part in range(parts)]


def _default_cores(gpus: int, inventory: Inventory) -> int:
    """Never more than the GPUs' share of the host, so that no default leaves a GPU without cores."""
    share = inventory.core_count // max(1, inventory.gpu_count)
    return max(1, gpus * min(MOST_CORES_PER_GPU, share))


def _default_memory_mib(shape: Shape, inventory: Inventory, plan: CorePlan) -> int:
    """Never more than the cores' share of the host."""
    variant = str(shape.page_size_kib or "")
    offered = sum(
        mib
        for pool, mib in inventory.capacity.items()
        if pool.resource is Resource.MEMORY and pool.variant == variant
    )
    mib = plan.cores * min(MOST_MIB_PER_CORE, offered // max(1, inventory.core_count))
    block = block_mib(shape.page_size_kib)
    step = max(block, 64 if mib >= 64 else 1)
    return max(mib // step * step, block * max(1, len(plan.cells)))
