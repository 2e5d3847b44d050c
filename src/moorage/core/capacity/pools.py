"""Pools of interchangeable units, and amounts of them.

Counting is sound only while the units of a pool are alike, so whatever tells two units apart is in the key.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Literal, NamedTuple


class Resource(StrEnum):
    CORES = "cores"
    ISOLATED_CORES = "isolated_cores"
    SHARED_VCPUS = "shared_vcpus"
    MEMORY = "memory_mib"
    DISK = "disk_gib"
    GPUS = "gpus"
    DEVICES = "devices"


DEDICATED = (Resource.CORES, Resource.ISOLATED_CORES)
"""In the order in which a request for dedicated cores takes them."""
CARDS = (Resource.GPUS, Resource.DEVICES)
IN_UNITS = (*DEDICATED, *CARDS)
"""Those of which a started claim holds named units, and not just an amount."""


class Pool(NamedTuple):
    resource: Resource
    node: int | None = None
    variant: str = ""
    """Threads per core; the huge page size in KiB; or the key of a `DeviceKind`."""
    group: str = ""
    """Where GPU groups tell alike cards of a node apart: the slots of this pool's cards, with commas between."""

    @property
    def threads(self) -> int:
        """The threads of one core of the pool. A shared vCPU counts as one, and a missing core has none."""
        return 0 if self.variant == MISSING else int(self.variant or 1)

    @property
    def is_huge(self) -> bool:
        """Whether it is memory in huge pages."""
        return self.resource is Resource.MEMORY and bool(self.variant)

    def __str__(self) -> str:
        words = {
            Resource.MEMORY: "MiB of huge pages" if self.variant else "MiB of memory",
            Resource.DISK: "GiB of disk",
            Resource.GPUS: "GPUs",
            Resource.SHARED_VCPUS: "shared vCPUs",
        }.get(self.resource, self.resource.replace("_", " "))
        where = "" if self.node is None else f" on node {self.node}"
        return f"{words}{where} ({self.group.replace(',', ', ')})" if self.group else words + where


class Unit(NamedTuple):
    """One core, named by its first CPU, or one IOMMU group, named by the address of its main function."""

    kind: Literal["core", "device"]
    name: str


Amounts = Mapping[Pool, int]

DISK = Pool(Resource.DISK)
MISSING = "missing"
"""The variant in which a started claim counts a unit that its host no longer offers. It has no capacity."""


def memory_pool(node: int, page_size_kib: int | None) -> Pool:
    return Pool(Resource.MEMORY, node, str(page_size_kib or ""))


def total(amounts: Amounts, *resources: Resource) -> int:
    return sum(amount for pool, amount in amounts.items() if pool.resource in resources)


def added(many: Iterable[Amounts]) -> Counter[Pool]:
    result: Counter[Pool] = Counter()
    for amounts in many:
        result.update(amounts)
    return result


def less(amounts: Amounts, taken: Amounts) -> dict[Pool, int]:
    return {pool: max(0, amount - taken.get(pool, 0)) for pool, amount in amounts.items()}


def on_node(amounts: Amounts, node: int | None) -> dict[Pool, int]:
    return {pool: amount for pool, amount in amounts.items() if pool.node == node}


def nodes_of(amounts: Amounts) -> tuple[int, ...]:
    return tuple(sorted({pool.node for pool, amount in amounts.items() if amount and pool.node is not None}))
