"""From the units that a VM holds to its layout."""

from collections import Counter
from collections.abc import Iterable

from moorage.core.inventory import Inventory
from moorage.core.layout import Cell, CpuTopology, Layout, Passthrough, Vcpu
from moorage.core.pools import CARDS, DEDICATED, MISSING, Amounts, Pool, Resource, Unit, nodes_of


def whole(amounts: Amounts, *, devices: bool) -> Amounts:
    """As much of these amounts as one VM can use.

    A guest has one page size, so it takes the one with the most memory. A node becomes a cell only if
    it has both cores and such memory.
    """
    offered = {pool: amount for pool, amount in amounts.items() if amount and pool.variant != MISSING}
    cores = {pool: amount for pool, amount in offered.items() if pool.resource in DEDICATED}
    memory = {
        p: mib for p, mib in offered.items() if p.resource is Resource.MEMORY and p.node in nodes_of(cores)
    }
    by_size: Counter[str] = Counter()
    for pool, mib in memory.items():
        by_size[pool.variant] += mib
    memory = {pool: mib for pool, mib in memory.items() if pool.variant == by_size.most_common(1)[0][0]}
    cores = {pool: amount for pool, amount in cores.items() if pool.node in nodes_of(memory)}
    return (
        cores
        | memory
        | {pool: amount for pool, amount in offered.items() if devices and pool.resource in CARDS}
    )


def lay_out(inventory: Inventory, amounts: Amounts, units: Iterable[Unit]) -> Layout:
    """One vCPU on each held thread. Guest siblings are host siblings, and each host node is one guest cell.

    The emulator's threads float over the VM's own CPUs: they disturb nobody else, and QEMU needs one
    of them on every node from which it takes huge pages.
    """
    units = set(units)
    cores = [core for unit, core in inventory.cores.items() if unit in units]
    memory: dict[int, Pool] = {
        p.node: p for p in amounts if p.resource is Resource.MEMORY and p.node is not None
    }
    vcpus: list[Vcpu] = []
    cells = []
    for node in sorted(memory):
        first = len(vcpus)
        threads = (cpu for core in cores if core.node == node for cpu in core.cpus)
        vcpus += [Vcpu(vcpu, (cpu,), node) for vcpu, cpu in enumerate(threads, first)]
        cells.append(Cell(node, tuple(range(first, len(vcpus))), amounts[memory[node]]))

    widths = {len(core.cpus) for core in cores}
    width = widths.pop() if len(widths) == 1 else 1
    sockets = len(cells) if len({len(cell.vcpus) for cell in cells}) == 1 else 1
    return Layout(
        topology=CpuTopology(sockets, len(vcpus) // sockets // width, width),
        vcpus=tuple(vcpus),
        cells=tuple(cells),
        emulator_cpus=tuple(sorted(cpu for core in cores for cpu in core.cpus)),
        devices=tuple(
            Passthrough(function.address, function.node, function.gpu, function.model, card.managed)
            for unit, card in inventory.cards.items()
            if unit in units
            for function in card.functions
        ),
        page_size_kib=int(next(iter(memory.values())).variant or 0) or None,
    )
