"""Growing the sizes that a request with GPUs leaves out, towards the GPUs' share of their host.

A request is placed at its least size, and grows afterwards into room that is free. So growth refuses no request,
and never changes where one goes.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from moorage.core.capacity.pools import DEDICATED, DISK, Amounts, Pool, Resource, nodes_of, on_node, total
from moorage.core.ledger.calendar import Terms
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.ledger.host import Host
from moorage.core.ledger.quota import Allowance, Use
from moorage.core.requests.cpu_policy import SPREADING
from moorage.core.requests.demand import block_mib
from moorage.core.requests.guest_limits import excess_in
from moorage.core.requests.request import Request, Shape

XAPIC_IDS = 255

Allowed = Callable[[Amounts], bool]


def open_resources(shape: Shape | None) -> list[Sequence[Resource]]:
    """Return what a shape leaves to grow: cores, memory, both or neither. Guest nodes of a set size do not grow."""
    if shape is None or not (shape.gpus or shape.devices) or shape.numa_nodes:
        return []
    if shape.cpus and (shape.cpus.cells or shape.cpus.pinning in SPREADING):
        return []
    in_cores = shape.cpus is None or (shape.cpus.isolated_emulator and not shape.cpus.vcpus)
    cores = [] if shape.cores or not in_cores else [DEDICATED]
    return [*cores, *([] if shape.memory_mib else [(Resource.MEMORY,)])]


def grown_amounts(
    host: Host, shape: Shape | None, amounts: Amounts, free: Amounts, allowed: Allowed = lambda _: True
) -> Amounts:
    """Grow one guest's amounts as far as is allowed, and as the host can start it. `free` still includes them."""

    def possible(larger: Amounts) -> bool:
        if total(larger, *DEDICATED) > total(amounts, *DEDICATED) and _may_need_x2apic(larger):
            return False
        cpus = shape.cpus if shape else None
        return not excess_in(host.capabilities, host.inventory, larger, cpus) and allowed(larger)

    for resources in open_resources(shape):
        amounts = _largest(amounts, _gpu_share(amounts, resources, host.inventory.capacity, free), possible)
    return amounts


def grown_claims(
    hosts: Mapping[int, Host],
    seats: Sequence[Claim],
    request: Request,
    terms: Terms,
    allowance: Allowance | None,
) -> list[Claim]:
    """Return those of a booking's new seats that have GPUs, and their disks, each grown within the quota.

    `hosts` have the seats already, at their least size. What a seat grows to is owed to it wherever it moves.
    """
    if not (open_resources(request.shape) or (request.runs_vm and not request.disk_gib)):
        return []
    hosts, grown = dict(hosts), []
    uses = {each.id: Use.of(each) for seat in seats for each in (seat, *hosts[seat.host_id].followers(seat))}

    def within_quota(claim: Claim, amounts: Amounts) -> bool:
        return not (
            allowance and allowance.excess_of({**uses, claim.id: Use.of(replace(claim, amounts=amounts))})
        )

    for seat in (seat for seat in seats if total(seat.amounts, Resource.GPUS)):
        host = hosts[seat.host_id]
        room = zip(host.inventory.capacity, host.calendar(terms).room(seat.window), strict=False)
        free = {pool: amount + seat.amounts.get(pool, 0) for pool, amount in room}
        amounts = grown_amounts(host, request.shape, seat.amounts, free, partial(within_quota, seat))
        disks = [
            replace(
                disk,
                amounts=_largest(
                    disk.amounts, _disk_share(host, seat, disk, terms), partial(within_quota, disk)
                ),
            )
            for disk in host.followers(seat)
            if disk.purpose is Purpose.DISK and not request.disk_gib
        ]
        family = [_owed(replace(seat, amounts=amounts), disks), *disks]
        uses |= {claim.id: Use.of(claim) for claim in family}
        hosts[host.id] = host.with_claims(family)
        grown += family
    return grown


def _may_need_x2apic(amounts: Amounts) -> bool:
    """Such a guest needs a virtual IOMMU, which some cards do not work with. Cores take whole bits of an APIC ID."""
    by_node = [cores for node in nodes_of(amounts) if (cores := total(on_node(amounts, node), *DEDICATED))]
    threads = max(pool.threads for pool in amounts if pool.resource in DEDICATED)
    a_socket_each = len(by_node) << (max(by_node) - 1).bit_length()
    return max(a_socket_each * threads - 1, sum(by_node) * threads + 1) > XAPIC_IDS


def _gpu_share(
    amounts: Amounts, resources: Collection[Resource], capacity: Amounts, free: Amounts
) -> Amounts:
    """The amounts, with each pool of these resources raised to the share of their GPUs.

    The GPUs that stay free keep their share of what is free. Shares are by NUMA node, unless some GPU lies outside
    the guest's nodes.
    """
    cells = nodes_of({pool: mib for pool, mib in amounts.items() if pool.resource is Resource.MEMORY})
    by_node = all(pool.node in cells for pool in amounts if pool.resource is Resource.GPUS)
    shares = dict(amounts)
    for pool in (pool for pool in amounts if pool.resource in resources):
        taken, built, idle = (
            total(on_node(each, pool.node) if by_node else each, Resource.GPUS)
            for each in (amounts, capacity, free)
        )
        if taken:
            share = min(capacity.get(pool, 0) * taken // max(taken, built), free[pool] * taken // idle)
            shares[pool] = max(amounts[pool], share - share % _step(pool))
    return shares


def _disk_share(host: Host, seat: Claim, disk: Claim, terms: Terms) -> Amounts:
    """Disks outlast their leases and pile up. So half of the host's stays free, and half of the rest is shared out."""
    own, inventory = disk.amounts[DISK], host.inventory
    spare = host.calendar(terms).disk_gib(disk.start, disk.end) + own - inventory.disk_gib // 2
    return {DISK: max(own, spare // 2 * total(seat.amounts, Resource.GPUS) // inventory.gpu_count)}


def _owed(seat: Claim, disks: Sequence[Claim]) -> Claim:
    """The seat, with its new sizes in its promise."""
    promise = seat.promise
    assert promise is not None, "every new claim has one"
    shape = promise.shape and replace(
        promise.shape,
        cores=total(seat.amounts, *DEDICATED) or promise.shape.cores,
        memory_mib=total(seat.amounts, Resource.MEMORY),
    )
    disk_gib = sum(disk.amounts[DISK] for disk in disks) or promise.disk_gib
    return replace(seat, promise=replace(promise, shape=shape, disk_gib=disk_gib))


def _largest(least: Amounts, most: Amounts, allowed: Allowed) -> Amounts:
    """The largest allowed amounts on the way from `least` to `most`, on which all pools rise together."""
    if most == least or allowed(most):
        return most
    rises = {pool: (most[pool] - amount) // _step(pool) for pool, amount in least.items()}
    steps = max(1, sum(rises.values()))

    def at(step: int) -> Amounts:
        return {pool: amount + rises[pool] * step // steps * _step(pool) for pool, amount in least.items()}

    return at(bisect_left(range(1, steps + 1), True, key=lambda step: not allowed(at(step))))


def _step(pool: Pool) -> int:
    """Memory grows by whole GiB and whole pages."""
    return max(1024, block_mib(int(pool.variant or 0))) if pool.resource is Resource.MEMORY else 1
