"""Fitting one demand into what is free on one host.

A fit is a set of NUMA nodes. A node that gives cores gives memory too, and the other way round, so that
each becomes a guest cell; a node may also give only devices. Sets are tried smallest first, alike nodes
once, and a branch is dropped as soon as the best that remains could not complete it. Devices and guest
cells are assigned by matching. No ordering of anything is ever tried.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from moorage.core.capacity.inventory import Inventory
from moorage.core.capacity.pools import Amounts, Pool, added, memory_pool, nodes_of
from moorage.core.matching import apportion, match
from moorage.core.requests.demand import CellDemand, Demand, Want
from moorage.core.requests.pci_aliases import Affinity
from moorage.core.requests.request import Align
from moorage.core.scheduler.group_fit import best_cards

Vector = tuple[int, ...]

_STRICT = (Affinity.REQUIRED, Affinity.SOCKET)
"""These measure from the guest's cores, so with one of them no node may give only devices."""


@dataclass(frozen=True, slots=True)
class Fit:
    amounts: Amounts


@dataclass(frozen=True, slots=True)
class _Node:
    id: int
    socket: object
    cores: int
    blocks: int
    devices: Vector
    """What each want could take here, then what all of them together could."""
    cells: Vector
    """For each guest cell, 1 if it would fit here."""
    pools: tuple[tuple[str, int], ...]
    identity: int
    """Its id where groups may tell it from a node that has as much free, and otherwise -1."""

    @property
    def vector(self) -> Vector:
        return (self.cores, self.blocks, *self.devices, *self.cells)

    @property
    def likeness(self) -> tuple[object, ...]:
        return (self.vector, self.pools, str(self.socket), self.identity)


def fits(inventory: Inventory, free: Amounts, demand: Demand) -> Iterator[Fit]:
    """Yield every distinct fit on the fewest nodes that will do, tighter nodes first.

    Unlike GPUs are not mixed.
    """
    if not demand.alike_gpus:
        return _fits(inventory, free, demand)
    gpus, *others = demand.wants
    demands = (replace(demand, wants=(replace(gpus, pools=pools), *others)) for pools in demand.alike_gpus)
    return heapq.merge(
        *(_fits(inventory, free, each) for each in demands), key=lambda fit: len(nodes_of(fit.amounts))
    )


def _fits(inventory: Inventory, free: Amounts, demand: Demand) -> Iterator[Fit]:
    if demand.obstacle:
        return
    nodes = sorted(_nodes(inventory, free, demand), key=lambda node: node.likeness)
    if len(nodes) < len(demand.cells) or (demand.cells and _match_cells(demand, nodes) is None):
        return
    if demand.wants and match([(want.count, want.pools) for want in demand.wants], free) is None:
        return
    need = (
        demand.cores,
        demand.memory_mib // demand.block_mib,
        *_local_need(free, demand.wants),
        *_cell_need(demand.cells),
    )
    for size in _sizes(demand, len(nodes)):
        found = False
        for domain in _domains(nodes, demand.align):
            for chosen in _covers(domain, size, need):
                if fit := _fit_on(inventory, free, demand, chosen):
                    found = True
                    yield fit
        if found:
            return


def fewest_nodes(inventory: Inventory, demand: Demand) -> int | None:
    """How many nodes the demand takes on this host when it is empty; None if it never fits."""
    fit = next(fits(inventory, inventory.capacity, demand), None)
    return len(nodes_of(fit.amounts)) if fit else None


def _nodes(inventory: Inventory, free: Amounts, demand: Demand) -> Iterator[_Node]:
    wanted = {pool for want in demand.wants for pool in want.pools}
    core_pools = demand.core_pools(free)
    for node, socket in inventory.socket_of.items():
        cores = sum(free[pool] for pool in core_pools if pool.node == node)
        blocks = free.get(memory_pool(node, demand.page_size_kib), 0) // demand.block_mib
        if not (cores and blocks):
            cores = blocks = 0
        here = {pool: amount for pool in wanted if pool.node == node and (amount := free.get(pool, 0))}
        each = [sum(here.get(pool, 0) for pool in want.pools) for want in demand.wants]
        cells = tuple(
            int(cores >= c.cores and blocks * demand.block_mib >= c.memory_mib) for c in demand.cells
        )
        if any(cells) if demand.cells else cores or here:
            pools = tuple(sorted((pool.variant, amount) for pool, amount in here.items()))
            identity = node if here and inventory.grouping else -1
            yield _Node(node, socket, cores, blocks, (*each, sum(here.values())), cells, pools, identity)


def _core_pools(free: Amounts, demand: Demand, node: int) -> list[Pool]:
    return [pool for pool in demand.core_pools(free) if pool.node == node]


def _local_need(free: Amounts, wants: Sequence[Want]) -> Vector:
    """The least that must come from the chosen nodes: for each want, then for all."""

    def from_elsewhere(want: Want) -> int:
        if want.affinity is Affinity.REQUIRED:
            return 0
        roams = want.affinity is not Affinity.LEGACY
        return sum(free.get(pool, 0) for pool in want.pools if roams or pool.node is None)

    each = [max(0, want.count - from_elsewhere(want)) for want in wants]
    return (*each, sum(each))


def _cell_need(cells: Sequence[CellDemand]) -> Vector:
    """For each cell, how many nodes must be able to hold it: one for every cell that is no smaller."""
    return tuple(
        sum(c.cores >= cell.cores and c.memory_mib >= cell.memory_mib for c in cells) for cell in cells
    )


def _sizes(demand: Demand, nodes: int) -> range:
    most = min(nodes, demand.most_nodes or nodes, 1 if demand.align is Align.NODE else nodes)
    if demand.cells:
        return range(len(demand.cells), min(most, len(demand.cells)) + 1)
    return range(1, most + 1)


def _domains(nodes: Sequence[_Node], align: Align) -> list[Sequence[_Node]]:
    if align is not Align.SOCKET:
        return [nodes]
    return [[n for n in nodes if n.socket == socket] for socket in dict.fromkeys(n.socket for n in nodes)]


def _covers(nodes: Sequence[_Node], size: int, need: Vector) -> Iterator[tuple[_Node, ...]]:
    """Sets of `size` nodes whose vectors sum to at least `need`. Alike nodes must be adjacent."""
    vectors = [node.vector for node in nodes]
    if size == 1:
        yield from ((n,) for n, v in zip(nodes, vectors, strict=True) if all(map(int.__ge__, v, need)))
        return
    # best[i][axis][k]: the most that k nodes from the i-th on can give along one axis.
    best = [
        [list(accumulate(sorted(axis, reverse=True), initial=0)) for axis in zip(*vectors[i:], strict=True)]
        for i in range(len(nodes))
    ]

    def extend(first: int, slots: int, need: Vector) -> Iterator[tuple[_Node, ...]]:
        if not slots:
            if max(need) <= 0:
                yield ()
            return
        for i in range(first, len(nodes) - slots + 1):
            if any(sums[slots] < amount for sums, amount in zip(best[i], need, strict=True)):
                return
            if i == first or nodes[i].likeness != nodes[i - 1].likeness:
                for rest in extend(i + 1, slots - 1, tuple(map(int.__sub__, need, vectors[i]))):
                    yield (nodes[i], *rest)

    yield from extend(0, size, need)


def _fit_on(inventory: Inventory, free: Amounts, demand: Demand, nodes: Sequence[_Node]) -> Fit | None:
    nodes = sorted(nodes, key=lambda node: node.id)
    devices = _match_devices(inventory, free, demand, nodes)
    if devices is None:
        return None
    cells = _match_cells(demand, nodes) if demand.cells else _spread(demand, nodes, devices)
    if cells is None:
        return None
    if len(cells) < len(nodes) and any(want.affinity in _STRICT for want in demand.wants):
        return None
    amounts = dict(devices)
    for node, cell in cells.items():
        amounts |= _take(inventory, free, _core_pools(free, demand, node), cell.cores)
        amounts[memory_pool(node, demand.page_size_kib)] = cell.memory_mib
    return Fit(amounts)


def _match_devices(
    inventory: Inventory, free: Amounts, demand: Demand, nodes: Sequence[_Node]
) -> Amounts | None:
    ids, sockets = {node.id for node in nodes}, {node.socket for node in nodes}

    def allowed(want: Want, pool: Pool) -> bool:
        if pool.node in ids or want.affinity is Affinity.PREFERRED:
            return True
        if pool.node is None:
            return want.affinity is Affinity.LEGACY
        return want.affinity is Affinity.SOCKET and inventory.socket_of.get(pool.node) in sockets

    def sources(want: Want) -> list[Pool]:
        """Near before far, and a pool that can serve the whole want before a mixture of models."""
        pools = [pool for pool in want.pools if free.get(pool, 0) and allowed(want, pool)]
        return sorted(
            pools, key=lambda p: (p.node not in ids, p.node is not None, free[p] < want.count, p.variant)
        )

    wants = [(want.count, sources(want)) for want in demand.wants]
    if wants and (inventory.grouping or demand.same_switch or demand.linked):
        return best_cards(inventory.grouping, free, demand, wants, ids)
    given = match(wants, free)
    return None if given is None else added(given)


def _match_cells(demand: Demand, nodes: Sequence[_Node]) -> dict[int, CellDemand] | None:
    wants = [(1, [node.id for node in nodes if node.cells[cell]]) for cell in range(len(demand.cells))]
    given = match(wants, {node.id: 1 for node in nodes})
    return (
        None if given is None else {min(node): cell for node, cell in zip(given, demand.cells, strict=True)}
    )


def _spread(demand: Demand, nodes: Sequence[_Node], devices: Amounts) -> dict[int, CellDemand] | None:
    """Cores follow the devices and memory follows the cores, as far as each node has room."""
    blocks = demand.memory_mib // demand.block_mib
    usable = [node for node in nodes if node.cores]
    if len(usable) > (most := min(demand.cores, blocks)):
        # Each cell takes at least one of the scarcer thing, so only the other can fall short.
        roomiest = sorted(usable, key=lambda node: -(node.blocks if most == demand.cores else node.cores))
        usable = [node for node in usable if node in roomiest[:most]]
    if sum(n.cores for n in usable) < demand.cores or sum(n.blocks for n in usable) < blocks:
        return None
    weights = [sum(amount for pool, amount in devices.items() if pool.node == node.id) for node in usable]
    cores = apportion(demand.cores, weights, [node.cores for node in usable])
    shares = apportion(blocks, cores, [node.blocks for node in usable])
    return {
        n.id: CellDemand(c, share * demand.block_mib)
        for n, c, share in zip(usable, cores, shares, strict=True)
    }


def _take(inventory: Inventory, free: Amounts, pools: Sequence[Pool], cores: int) -> dict[Pool, int]:
    """In the demand's order of resources; within one, performance cores first, and alike ones if there are enough."""
    order, slow = [pool.resource for pool in pools], inventory.efficiency_pools
    taken = {}
    for pool in sorted(
        pools, key=lambda pool: (order.index(pool.resource), pool in slow, free[pool] < cores)
    ):
        if amount := min(cores, free[pool]):
            taken[pool] = amount
            cores -= amount
    return taken
