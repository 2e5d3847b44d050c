"""What a profile means for one host: whether it fits, the division that it leads to, and what is in the way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from moorage.core.capacity import partition
from moorage.core.capacity.inventory import Inventory
from moorage.core.capacity.partition import (
    Counts,
    CpuFunction,
    Functions,
    PagePool,
    Partition,
    page_size_text,
)
from moorage.core.capacity.pools import Amounts, Resource, added
from moorage.core.capacity.topology import Core, Machine
from moorage.core.clock import Instant
from moorage.core.errors import Invalid
from moorage.core.ledger.claims import Claim
from moorage.core.ledger.host import Host
from moorage.core.profiles.catalog import MemoryFunction, Part, Settings
from moorage.core.sizes import size_text
from moorage.core.text import counted, listed


@dataclass(frozen=True, slots=True)
class Hindrance:
    claims: tuple[Claim, ...]
    until: Instant


def misfits(machine: Machine, settings: Settings) -> Iterator[Invalid]:
    """Every reason why this machine cannot be as the settings ask."""
    processors = settings.processors if settings.manages(Part.CPUS) else None
    memory = settings.memory if settings.manages(Part.MEMORY) else None
    nodes = [node.id for node in partition.worker_nodes(machine)]
    for node in sorted({*(processors or ()), *(memory or ())}.difference(nodes)):
        have = listed([str(each) for each in nodes], most=16) or "none"
        yield Invalid(
            "profile.no_such_node",
            f"there is no NUMA node {node} with cores, only {have}",
            "Remove that node from the profile, or give this host another profile.",
        )
    if processors:
        yield from _core_misfits(machine, _counts(machine, settings), nodes)
    if memory:
        yield from _page_size_misfits(machine, settings)
        yield from _memory_misfits(machine, settings)


def _core_misfits(machine: Machine, counts: Counts, nodes: Sequence[int]) -> Iterator[Invalid]:
    left = []
    for node in nodes:
        asked = {use: count for use in CpuFunction if (count := counts.get((node, use)))}
        have = len(machine.cores_on(node))
        left.append(have - sum(asked.values()))
        if left[-1] < 0:
            parts = " + ".join(f"{count} {use}" for use, count in asked.items())
            yield Invalid(
                "profile.too_many_cores",
                f"node {node} has {counted(have, 'core')}, but {parts} make {sum(asked.values())}",
                "Counts are of physical cores, and a node keeps 1 for platform unless the profile says otherwise.",
            )
    if not any(left):
        yield Invalid(
            "profile.no_application",
            "no core would be left for application",
            "Lower one count. A node may be used up, but as in StarlingX the host keeps one such core.",
        )
    if not any(use is CpuFunction.PLATFORM for _, use in counts):
        yield Invalid("profile.no_platform", "no core would be left for platform", "Give it at least one.")


def _page_size_misfits(machine: Machine, settings: Settings) -> Iterator[Invalid]:
    if sizes := machine.page_sizes_kib:
        for size_kib in sorted({pool.size_kib for pool in _asked_pages(settings) if pool.pages} - sizes):
            have = listed([page_size_text(size) for size in sorted(sizes)], most=16)
            yield Invalid(
                "profile.no_such_page_size",
                f"there are no huge pages of {page_size_text(size_kib)} on {machine.arch}, only of {have}",
                "Ask for pages of another size.",
            )


def _memory_misfits(machine: Machine, settings: Settings) -> Iterator[Invalid]:
    division = Partition(platform_mib=_platform_mib(settings), pages=tuple(_asked_pages(settings)))
    for node in partition.worker_nodes(machine):
        pages_mib = sum(pool.mib for pool in partition.page_pools(node, division))
        usual_mib = partition.default_platform_mib(node.memory_mib, node.memory_mib)
        platform_mib = dict(division.platform_mib).get(node.id, usual_mib)
        if node.id in (settings.memory or ()) and pages_mib + platform_mib > node.memory_mib:
            yield Invalid(
                "profile.too_much_memory",
                f"node {node.id} has {size_text(node.memory_mib)}, which cannot hold {size_text(pages_mib)} "
                f"of huge pages and {size_text(platform_mib)} for platform",
                "Ask for fewer pages.",
            )


def goal(host: Host, applied: Partition, settings: Settings, originals: Sequence[PagePool]) -> Partition:
    """Return the partition that settings lead to. They must fit the host.

    `originals` are the pools of pages as they were before a profile set them.
    """
    wanted = replace(applied, pages=(), ceilings=())
    if settings.manages(Part.CPUS):
        wanted = _with_cores(host, wanted, settings)
    if settings.manages(Part.MEMORY):
        found = partition.all_page_pools(host.inventory.machine)
        restoring = [p for p in originals if not (_has(applied.pages, p) and _has(found, p))]
        pages = {pool.key: pool for pool in (*restoring, *_asked_pages(settings))}
        wanted = replace(wanted, platform_mib=_platform_mib(settings), pages=tuple(sorted(pages.values())))
    return wanted


def _with_cores(host: Host, applied: Partition, settings: Settings) -> Partition:
    """If the held cores leave no way to deal the others, the cores as they will be once the host is idle."""
    counts = _counts(host.inventory.machine, settings)
    return _dealt(host.inventory, applied, frozenset(counts.items()), frozenset(held_cores(host).items()))


@lru_cache(maxsize=1024)
def _dealt(
    inventory: Inventory,
    applied: Partition,
    wanted: frozenset[tuple[tuple[int | None, CpuFunction], int]],
    held: frozenset[tuple[Core, CpuFunction]],
) -> Partition:
    """Alike hosts are dealt once."""
    machine, counts = inventory.machine, dict(wanted)
    if partition.counts_of(partition.allot(machine, applied).cores) == counts:
        return applied
    dealt = partition.deal(machine, counts, dict(held))
    if partition.counts_of(dealt) != counts:
        dealt = partition.deal(machine, counts, {})
    return partition.with_functions(applied, machine, dealt)


def held_cores(host: Host) -> Functions:
    """Return the cores that are in use: those bound to claims, and the shared ones over which vCPUs float."""
    if not host.claims:
        return {}
    inventory = host.inventory
    floating = {
        pool.node
        for claim in host.claims
        for pool in claim.amounts
        if claim.started and pool.resource is Resource.SHARED_VCPUS
    }
    bound = {inventory.cores.get(unit) for unit in host.bindings}
    return {
        core: use
        for core, use in inventory.partition.cores.items()
        if core in bound or (use is CpuFunction.SHARED and core.node in floating)
    }


@lru_cache(maxsize=1024)
def divided(inventory: Inventory, division: Partition) -> Inventory:
    return replace(inventory, partition=partition.allot(inventory.machine, division))


def shrinkage(applied: Amounts, wanted: Amounts) -> Amounts:
    """The pools that shrink, and what is left of each.

    A guest's shared vCPUs float over every shared core of their node. So none can be taken from under it,
    and that pool must empty before it shrinks.
    """
    return {
        pool: 0 if pool.resource is Resource.SHARED_VCPUS else wanted.get(pool, 0)
        for pool, amount in applied.items()
        if wanted.get(pool, 0) < amount
    }


def hindrance(host: Host, ceilings: Amounts, now: Instant) -> Hindrance | None:
    """The claims that must end before all fit under the ceilings for good, and when the last of them does.

    A whole-host claim that has not started is in nobody's way: it takes whatever the host then offers.
    """
    counting = [c for c in host.claims if c.occupies and (c.started or not (c.exclusive or c.preemptible))]
    # The clock does not free hardware, so a claim that has started counts until it is released.
    ends = {claim.id: max(claim.end, now + 1) if claim.started else claim.end for claim in counting}
    edges = sorted({now, *(t for c in counting for t in (c.start, ends[c.id]) if t > now)})
    involved: dict[str, Claim] = {}
    until = now
    for start, end in pairwise(edges):
        live = [claim for claim in counting if claim.start <= start < ends[claim.id]]
        used = added(claim.amounts for claim in live)
        if over := {pool for pool, most in ceilings.items() if used[pool] > most}:
            involved |= {claim.id: claim for claim in live if over & claim.amounts.keys()}
            until = end
    claims = tuple(claim for claim in involved.values() if ends[claim.id] <= until)
    return Hindrance(claims, until) if claims else None


@lru_cache(maxsize=1024)
def _default_counts(machine: Machine) -> Counts:
    return partition.counts_of(partition.default_functions(machine))


def _counts(machine: Machine, settings: Settings) -> Counts:
    counts = dict(_default_counts(machine))
    for node, functions in (settings.processors or {}).items():
        counts |= {(node, use): n for use, n in functions.items() if use is not CpuFunction.APPLICATION}
    return {key: count for key, count in counts.items() if count > 0}


def _platform_mib(settings: Settings) -> tuple[tuple[int, int], ...]:
    return tuple(
        (node, pages.size_kib * pages.count // 1024)
        for node, entries in sorted((settings.memory or {}).items())
        for pages in entries
        if pages.function is MemoryFunction.PLATFORM
    )


def _asked_pages(settings: Settings) -> Iterator[PagePool]:
    for node, entries in (settings.memory or {}).items():
        huge = [pages for pages in entries if pages.function is not MemoryFunction.PLATFORM]
        for size_kib in {pages.size_kib for pages in huge}:
            counts = {pages.function: pages.count for pages in huge if pages.size_kib == size_kib}
            yield PagePool(node, size_kib, sum(counts.values()), counts.get(MemoryFunction.VSWITCH, 0))


def _has(pools: Sequence[PagePool], wanted: PagePool) -> bool:
    return partition.pages_in(pools, wanted.key) == wanted.pages
