"""Whether a guest is too large for a host's hypervisor: in vCPUs, or in address space."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from functools import lru_cache

from moorage.core.capacity.capabilities import LEAST_MMIO_GIB, Capabilities
from moorage.core.capacity.inventory import Inventory
from moorage.core.capacity.pools import CARDS, DEDICATED, Amounts, Pool, Resource, total
from moorage.core.requests.cpu_policy import GuestCpus, Pinning
from moorage.core.requests.demand import demand_of
from moorage.core.requests.request import Shape

_LOW_HOLE_GIB = 2
"""Of the first 4 GiB, q35 keeps this much for devices, so memory ends that much higher."""


@dataclass(frozen=True, slots=True)
class _Size:
    vcpus: int
    memory_mib: int
    bar_gib: int


def excess_in(
    capabilities: Capabilities, inventory: Inventory, amounts: Amounts, cpus: GuestCpus | None
) -> str | None:
    """Say why the host cannot start one guest on these amounts, or return None if it can."""
    return _excess(capabilities, _size_in(capabilities, inventory, amounts, cpus))


@lru_cache(maxsize=4096)
def excess_of(capabilities: Capabilities, inventory: Inventory, shape: Shape | None) -> str | None:
    """Say why the host cannot start a guest of this shape, or return None if it can. No shape is the whole host.

    A shape counts as no larger than the host, so that one which is larger is refused for its lack of hardware.
    """
    cpus = shape.cpus if shape else None
    whole = _size_in(capabilities, inventory, inventory.capacity, cpus)
    if (excess := _excess(capabilities, whole)) is None or shape is None:
        return excess
    demand = demand_of(shape, inventory, inventory.gpu_models)
    widest = max((_carried(pool, cpus) for pool in demand.core_pools(inventory.capacity)), default=1)
    asked = _Size(
        _fixed_vcpus(cpus) or demand.cores * widest,
        demand.memory_mib,
        sum(want.count * _bar_gib(capabilities, inventory, want.pools) for want in demand.wants),
    )
    return _excess(capabilities, _Size(*map(min, astuple(asked), astuple(whole))))


def _size_in(
    capabilities: Capabilities, inventory: Inventory, amounts: Amounts, cpus: GuestCpus | None
) -> _Size:
    dedicated = sum(n * _carried(pool, cpus) for pool, n in amounts.items() if pool.resource in DEDICATED)
    shared = total(amounts, Resource.SHARED_VCPUS)
    fixed = _fixed_vcpus(cpus)
    cards = {pool: n for pool, n in amounts.items() if pool.resource in CARDS}
    return _Size(
        min(fixed, max(dedicated, shared)) if fixed else dedicated or shared,
        total(amounts, Resource.MEMORY),
        sum(n * _bar_gib(capabilities, inventory, [pool]) for pool, n in cards.items()),
    )


def _fixed_vcpus(cpus: GuestCpus | None) -> int | None:
    return cpus.vcpus if cpus and cpus.pinning is not Pinning.ADJUST else None


def _carried(pool: Pool, cpus: GuestCpus | None) -> int:
    threads = pool.threads or 1
    return cpus.carried_by(threads) if cpus else threads


def _bar_gib(capabilities: Capabilities, inventory: Inventory, pools: Iterable[Pool]) -> int:
    """Return the most address space that one card of these pools takes."""
    gib, pools = dict(capabilities.bar_gib), set(pools)
    cards = (card for card in inventory.cards.values() if card.pool in pools)
    return max((sum(gib.get(each.address, 0) for each in card.functions) for card in cards), default=0)


def _excess(capabilities: Capabilities, size: _Size) -> str | None:
    if (most := capabilities.most_vcpus) and size.vcpus > most:
        return f"The guest would have {size.vcpus} vCPUs, and QEMU takes at most {most}."
    if (bits := capabilities.address_bits) and (
        needed := address_bits(size.memory_mib, LEAST_MMIO_GIB + size.bar_gib)
    ) > bits:
        what = "memory and cards" if size.bar_gib else "memory"
        return f"The guest's {what} would need {needed} address bits, and guests have {bits}."
    return None


def address_bits(memory_mib: int, window_gib: int) -> int:
    """Return the address bits that a guest needs for its memory and its PCI window.

    Firmware puts the window above the memory, aligned to the largest power of two that it holds.
    """
    alignment = 1 << window_gib.bit_length() - 1
    memory_end_gib = -(-memory_mib // 1024) + _LOW_HOLE_GIB
    return 30 + (-(-memory_end_gib // alignment) * alignment + window_gib - 1).bit_length()
