"""Which of several places to take. The aim is to keep room for what comes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from moorage.core.calendar import Mask, Room, mask_of
from moorage.core.inventory import Inventory
from moorage.core.pools import DEDICATED, Amounts, Pool, Resource, nodes_of
from moorage.core.scarcity import Kind

LEAST_CORES_PER_GPU = 2
LEAST_MIB_PER_GPU = 8192
"""With less beside it a GPU is of little use: one core to drive it, and one to load its data."""


class Harm(NamedTuple):
    nodes: int = 0
    gpus_stranded: int = 0
    """Free GPUs that it leaves with too few cores or too little memory."""
    beside_gpus: int = 0
    """For a request without GPUs: 1 on a node that has some, and 2 if any of them is free."""


class Scarcity(NamedTuple):
    pressure: float = 0
    """How sought after its GPUs are by requests that not every host would serve."""
    rarity: float = 0
    """Greater the fewer cards of the model there are."""


class Waste(NamedTuple):
    breaks_host: bool = False
    nodes_broken: int = 0
    gpus_left: int = 0
    cores_left: int = 0


Rank = tuple[Harm, Scarcity, Waste]
"""What taking a place does. Earlier fields weigh more, and less is better."""


class Cost(NamedTuple):
    """The part of a rank that the host alone decides."""

    harm: Harm
    waste: Waste


class Stock(NamedTuple):
    gpus: int
    cores: int
    memory_mib: int


@dataclass(frozen=True, slots=True)
class _Zone:
    """GPUs, with the cores and memory that can serve them."""

    masks: tuple[Mask, ...]
    whole: Stock

    def stock(self, room: Room) -> Stock:
        return _stock(self.masks, room)

    def stranded(self, stock: Stock) -> int:
        """A zone that was built with less for each GPU is judged by that, so that an empty one strands none."""
        if not stock.gpus:
            return 0
        cores_each = max(1, min(LEAST_CORES_PER_GPU, self.whole.cores // self.whole.gpus))
        mib_each = max(1, min(LEAST_MIB_PER_GPU, self.whole.memory_mib // self.whole.gpus))
        return max(0, stock.gpus - min(stock.cores // cores_each, stock.memory_mib // mib_each))


def cost_of(inventory: Inventory, before: Room, after: Room, nodes: Sequence[int]) -> Cost:
    zone_of = _zones(inventory)
    stranded = broken = gpus_taken = gpus_left = cores_left = 0
    zones = {zone_of[node] for node in nodes}
    for zone in zones:
        had, left = zone.stock(before), zone.stock(after)
        stranded += zone.stranded(left) - zone.stranded(had)
        broken += had == zone.whole
        gpus_taken += had.gpus - left.gpus
        gpus_left += left.gpus
        cores_left += left.cores
    beside_gpus = 0 if gpus_taken else any(zone.whole.gpus for zone in zones) + bool(gpus_left)
    breaks_host = before[:-1] == tuple(inventory.capacity.values())
    return Cost(
        Harm(len(nodes), max(0, stranded), beside_gpus), Waste(breaks_host, broken, gpus_left, cores_left)
    )


def cost_of_whole(inventory: Inventory) -> Cost:
    """The humblest host that will do."""
    return Cost(Harm(), Waste(gpus_left=inventory.gpu_count, cores_left=inventory.core_count))


def scarcity_of(taken: Sequence[Kind], pressures: Mapping[Kind, float], cards: Mapping[str, int]) -> Scarcity:
    return max(Scarcity(pressures.get(kind, 0), 1 / cards.get(kind.gpu_model, 1)) for kind in taken)


@lru_cache(maxsize=16_384)
def _zones(inventory: Inventory) -> Mapping[int, _Zone]:
    """By node. Each is a zone, unless some GPU has no cores on its own node: then the host is one."""
    capacity = inventory.capacity
    with_cores = {pool.node for pool in capacity if pool.resource in DEDICATED}
    apart = all(pool.node in with_cores for pool in capacity if pool.resource is Resource.GPUS)
    return {
        node: _zone(capacity, [pool for pool in capacity if pool.node == node or not apart])
        for node in nodes_of(capacity)
    }


def _zone(capacity: Amounts, pools: Sequence[Pool]) -> _Zone:
    masks = tuple(
        mask_of(capacity, [pool for pool in pools if pool.resource in resources])
        for resources in ((Resource.GPUS,), DEDICATED, (Resource.MEMORY,))
    )
    return _Zone(masks, _stock(masks, tuple(capacity.values())))


def _stock(masks: Sequence[Mask], room: Room) -> Stock:
    return Stock(*[sum(compress(room, mask)) for mask in masks])
