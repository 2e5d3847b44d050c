"""A shape, made concrete for one host: defaults are filled in, and devices are named by their pools."""

from dataclasses import dataclass

from moorage.core.aliases import Affinity as Affinity
from moorage.core.inventory import Inventory
from moorage.core.pools import CARDS, DEDICATED, Pool, Resource
from moorage.core.request import Align, Request, Shape

MOST_CORES_PER_GPU = 4
MOST_MIB_PER_CORE = 4096
DEFAULT_DISK_GIB = 20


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

    @property
    def block_mib(self) -> int:
        return block_mib(self.page_size_kib)


def block_mib(page_size_kib: int | None) -> int:
    """Memory is dealt in blocks of one MiB or one huge page, whichever is larger."""
    return max(1, (page_size_kib or 0) // 1024)


def demand_of(shape: Shape, inventory: Inventory, gpu_models: tuple[str, ...]) -> Demand:
    wants = _wants(shape, inventory, gpu_models)
    gpus = sum(want.count for want in wants if any(pool.resource is Resource.GPUS for pool in want.pools))
    cores = shape.cores or max(_default_cores(gpus, inventory), shape.numa_nodes or 1)
    memory_mib = shape.memory_mib or _default_memory_mib(shape, inventory, cores)
    block = block_mib(shape.page_size_kib)
    return Demand(
        cores=cores,
        memory_mib=memory_mib,
        page_size_kib=shape.page_size_kib,
        core_resources=(Resource.ISOLATED_CORES,) if shape.isolated else DEDICATED,
        wants=wants,
        cells=tuple(
            CellDemand(cell_cores, blocks * block)
            for cell_cores, blocks in zip(
                _even(cores, shape.numa_nodes or 0),
                _even(memory_mib // block, shape.numa_nodes or 0),
                strict=True,
            )
        ),
        align=shape.align,
        most_nodes=shape.most_nodes,
    )


def disk_gib_of(request: Request, inventory: Inventory) -> int:
    """A lease books no disk unless it asks for one or has an image."""
    if request.disk_gib or request.image_gib is None:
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


def _default_memory_mib(shape: Shape, inventory: Inventory, cores: int) -> int:
    """Never more than the cores' share of the host."""
    variant = str(shape.page_size_kib or "")
    offered = sum(
        mib
        for pool, mib in inventory.capacity.items()
        if pool.resource is Resource.MEMORY and pool.variant == variant
    )
    mib = cores * min(MOST_MIB_PER_CORE, offered // max(1, inventory.core_count))
    block = block_mib(shape.page_size_kib)
    step = max(block, 64 if mib >= 64 else 1)
    return max(mib // step * step, block * (shape.numa_nodes or 1))
