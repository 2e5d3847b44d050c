"""The fit, against an oracle that tries every way of dealing out every unit."""

import sys
from dataclasses import replace
from itertools import permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.core.capacity.inventory import Inventory
from moorage.core.capacity.pools import Pool, Resource, memory_pool, nodes_of, total
from moorage.core.matching import apportion
from moorage.core.requests.demand import Affinity, CellDemand, Demand, Want
from moorage.core.requests.request import Align
from moorage.core.scheduler.numa_fit import fits
from tests.support.machines import machine


def cores(node):
    return Pool(Resource.CORES, node, "2")


def memory(node):
    return memory_pool(node, None)


def cards(node, kind="a"):
    return Pool(Resource.GPUS, node, kind)


def host_of(nodes):
    """Only the nodes and their sockets matter: what is free is passed beside it."""
    return Inventory.of(machine([2] * nodes, sockets=[node // 2 for node in range(nodes)]))


@st.composite
def cases(draw):
    nodes = draw(st.integers(1, 4))
    few = st.integers(0, 3)
    free = {pool(node): draw(few) for node in range(nodes) for pool in (cores, memory)}
    devices = st.builds(cards, st.sampled_from([None, *range(nodes)]), st.sampled_from("ab"))
    free |= draw(st.dictionaries(devices, st.integers(0, 2), max_size=4))
    wants = tuple(
        Want(
            draw(st.integers(1, 2)),
            tuple(p for p in free if p.variant in kinds),
            "GPUs",
            draw(st.sampled_from(Affinity)),
        )
        for kinds in draw(st.lists(st.sampled_from([("a",), ("b",), ("a", "b")]), max_size=2))
    )
    cells = tuple(draw(st.lists(st.builds(CellDemand, st.integers(1, 2), st.integers(1, 2)), max_size=3)))
    return (
        nodes,
        free,
        Demand(
            cores=sum(cell.cores for cell in cells) or draw(st.integers(1, 5)),
            memory_mib=sum(cell.memory_mib for cell in cells) or draw(st.integers(1, 5)),
            wants=wants,
            cells=cells,
            align=draw(st.sampled_from([Align.ANY, Align.ANY, Align.SOCKET, Align.NODE])),
        ),
    )


def ways_to_deal(nodes, free, demand):
    """Every `{node: (cores, memory)}`, where a node gives both or neither."""
    if demand.cells:
        deals = (
            {n: (c.cores, c.memory_mib) for n, c in zip(order, demand.cells, strict=True)}
            for order in permutations(range(nodes), len(demand.cells))
        )
    else:
        shares = [
            [None, *product(range(1, free[cores(n)] + 1), range(1, free[memory(n)] + 1))]
            for n in range(nodes)
        ]
        deals = ({n: share for n, share in enumerate(each) if share} for each in product(*shares))
    for deal in deals:
        sums = tuple(map(sum, zip(*deal.values(), strict=True)))
        if sums == (demand.cores, demand.memory_mib) and all(
            c <= free[cores(n)] and m <= free[memory(n)] for n, (c, m) in deal.items()
        ):
            yield deal


def near_enough(want, pool, guest):
    return {
        Affinity.REQUIRED: pool.node in guest,
        Affinity.LEGACY: pool.node in guest or pool.node is None,
        Affinity.SOCKET: pool.node is not None and pool.node // 2 in {node // 2 for node in guest},
        Affinity.PREFERRED: True,
    }[want.affinity]


def devices_fit(free, demand, guest):
    each = [
        [p for p in want.pools if near_enough(want, p, guest)]
        for want in demand.wants
        for _ in range(want.count)
    ]
    return any(all(taken.count(pool) <= free[pool] for pool in taken) for taken in product(*each))


def fewest_by_brute_force(nodes, free, demand):
    """With set cells or a strict policy, a guest spans its cells alone. Else a node may give only devices."""
    strict = demand.cells or any(
        want.affinity in (Affinity.REQUIRED, Affinity.SOCKET) for want in demand.wants
    )
    cell_sets = {frozenset(deal) for deal in ways_to_deal(nodes, free, demand)}
    sizes = []
    for flags in product((False, True), repeat=nodes):
        guest = {node for node in range(nodes) if flags[node]}
        aligned = {
            Align.ANY: True,
            Align.NODE: len(guest) == 1,
            Align.SOCKET: len({n // 2 for n in guest}) == 1,
        }
        has_cells = any(cells == guest if strict else cells <= guest for cells in cell_sets)
        if aligned[demand.align] and has_cells and devices_fit(free, demand, guest):
            sizes.append(len(guest))
    return min(sizes, default=None)


@settings(max_examples=800)
@given(cases())
def test_the_fit_agrees_with_brute_force_for_yes_and_for_no(case):
    nodes, free, demand = case
    found = list(fits(host_of(nodes), free, demand))
    fewest = fewest_by_brute_force(nodes, free, demand)

    assert bool(found) == (fewest is not None)
    for fit in found:
        cells = {pool.node for pool in fit.amounts if pool.resource in (Resource.CORES, Resource.MEMORY)}
        deal = {node: (fit.amounts[cores(node)], fit.amounts[memory(node)]) for node in cells}
        assert deal in ways_to_deal(nodes, free, demand)
        assert all(0 < amount <= free[pool] for pool, amount in fit.amounts.items())
        assert total(fit.amounts, Resource.GPUS) == sum(want.count for want in demand.wants)
        if all(want.affinity in (Affinity.REQUIRED, Affinity.LEGACY) for want in demand.wants):
            assert len(nodes_of(fit.amounts)) == fewest
            assert devices_fit(
                {pool: fit.amounts.get(pool, 0) for pool in free}, demand, set(nodes_of(fit.amounts))
            )


def calls_made(work):
    """A count of steps that, unlike a time, is the same on every machine."""
    calls = []
    sys.setprofile(lambda _frame, event, _arg: calls.append(None) if event == "call" else None)
    try:
        return work(), len(calls)
    finally:
        sys.setprofile(None)


def eight_gpus(free_gpus):
    free = {cores(0): 15, cores(1): 15, memory(0): 64, memory(1): 64, cards(0): 4, cards(1): free_gpus - 4}
    return 2, free, Demand(8, 8, wants=(Want(1, (cards(0), cards(1)), "GPUs"),) * 8)


def eight_cells(roomy_nodes):
    """No two nodes are alike, so that nothing is saved by likeness."""
    free = {cores(n): 4 + n if n >= 16 - roomy_nodes else 3 for n in range(16)} | {
        memory(n): 64 + n for n in range(16)
    }
    return 16, free, Demand(32, 64, cells=(CellDemand(4, 8),) * 8)


def eight_nodes_worth(cores_wanted):
    free = {cores(n): 8 for n in range(16)} | {memory(n): 64 + n for n in range(16)}
    return 16, free, Demand(cores_wanted, 64, most_nodes=8)


@pytest.mark.parametrize(
    ("case", "nodes_used"),
    [
        pytest.param(eight_gpus(8), 2, id="8 GPUs of 8"),
        pytest.param(eight_gpus(7), None, id="8 GPUs of 7"),
        pytest.param(eight_cells(16), 8, id="8 cells on 16 nodes"),
        pytest.param(eight_cells(8), 8, id="8 cells on 16 nodes of which 8 will do"),
        pytest.param(eight_cells(7), None, id="8 cells on 16 nodes of which 7 will do"),
        pytest.param(eight_nodes_worth(64), 8, id="the cores of 8 nodes"),
        pytest.param(eight_nodes_worth(65), None, id="one core more than 8 nodes have"),
    ],
)
def test_large_guests_are_answered_without_trying_orderings(case, nodes_used):
    nodes, free, demand = case
    inventory = host_of(nodes)

    fit, calls = calls_made(lambda: next(fits(inventory, free, demand), None))

    assert (fit and len(nodes_of(fit.amounts))) == nodes_used
    assert calls < 5000  # Eight things have 40,320 orderings, and 16 nodes have 12,870 sets of eight.


def test_cores_follow_the_gpus_and_memory_follows_the_cores():
    free = {cores(0): 15, cores(1): 15, memory(0): 999, memory(1): 999, cards(0): 4, cards(1): 2}
    demand = Demand(12, 600, wants=(Want(6, (cards(0), cards(1)), "GPUs"),))

    (fit,) = fits(host_of(2), free, demand)

    assert fit.amounts == {cards(0): 4, cores(0): 8, memory(0): 400, cards(1): 2, cores(1): 4, memory(1): 200}
    assert not list(fits(host_of(2), free, replace(demand, align=Align.NODE)))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 10**6)), min_size=1, max_size=6), st.data())
def test_shares_add_up_and_keep_to_their_caps(parts, data):
    weights, caps = zip(*parts, strict=True)
    amount = data.draw(st.integers(len(caps), sum(caps)))

    shares = apportion(amount, weights, caps)

    assert sum(shares) == amount
    assert all(1 <= share <= cap for share, cap in zip(shares, caps, strict=True))
