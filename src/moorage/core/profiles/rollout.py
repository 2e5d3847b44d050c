"""One host's way from the division that it has to the one that its profile asks for.

The ledger takes up a new division of cores in the write that orders it, so no claim can bind a core that is
being taken away. What grows is offered only once the agent has seen it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from moorage.core.capacity import partition
from moorage.core.capacity.inventory import Inventory
from moorage.core.capacity.partition import CpuFunction, PagePool, Partition
from moorage.core.capacity.pools import Amounts, Pool, Resource
from moorage.core.capacity.topology import Machine
from moorage.core.clock import Instant
from moorage.core.cpulist import format_cpulist
from moorage.core.ledger import rules
from moorage.core.ledger.host import Host
from moorage.core.profiles import targets
from moorage.core.profiles.catalog import Part, Settings

CpuLists = Mapping[CpuFunction, list[int]]


class Stage(StrEnum):
    IN_SYNC = "in_sync"
    WAITING = "waiting"
    QUEUED = "queued"
    APPLYING = "applying"
    NEEDS_REBOOT = "needs_reboot"
    FAILED = "failed"
    UNFIT = "unfit"
    READ_ONLY = "read_only"
    HELD = "held"


@dataclass(frozen=True, slots=True)
class TuningOrder:
    """What the agent has been told to make true."""

    parts: tuple[Part, ...] = tuple(Part)
    cpus: CpuLists | None = None
    pages: tuple[PagePool, ...] = ()

    @property
    def demanding(self) -> bool:
        return bool(self.cpus or self.pages)


@dataclass(frozen=True, slots=True)
class TuningResult:
    """What the agent read from its host after it had acted on the order with this serial."""

    serial: int
    cpus: CpuLists
    pages: tuple[PagePool, ...]
    failures: tuple[str, ...]
    notes: tuple[str, ...]
    kernel_arguments: tuple[str, ...]
    changes_id: str | None


@dataclass(frozen=True, slots=True)
class RolloutState:
    """How a host stands with its profiles."""

    host_id: int
    profiles: tuple[str, ...] = ()
    settings: Settings = field(default_factory=Settings)
    stage: Stage = Stage.IN_SYNC
    order: TuningOrder = field(default_factory=TuningOrder)
    serial: int = 0
    ordered_at: Instant = 0
    finding: TuningResult | None = None
    originals: tuple[PagePool, ...] = ()
    """The pools of pages as they were before a profile set them, to go back to when none does."""
    unconfirmed: tuple[tuple[Pool, int], ...] = ()
    """The pools of cores that the order enlarges, and what they offered before."""

    @property
    def answer(self) -> TuningResult | None:
        return self.finding if self.finding and self.finding.serial == self.serial else None

    @property
    def needless(self) -> bool:
        """Whether this state can be dropped: no profile reaches the host, and none has left anything to undo."""
        declared = self.profiles or self.settings != Settings()
        return not declared and self.order == TuningOrder() and self.stage is Stage.IN_SYNC


@dataclass(frozen=True, slots=True)
class Difference:
    part: Part
    what: str
    have: str
    want: str

    def __str__(self) -> str:
        return f"{self.what}: {self.have} -> {self.want}"


@dataclass(frozen=True, slots=True)
class Turn:
    now: Instant
    revision: int
    may_start: bool
    """Whether the rollout has room for one more host."""
    read_only: bool = False


def step(
    host: Host, division: Partition, standing: RolloutState, turn: Turn
) -> tuple[Partition, RolloutState]:
    """Take a host as far towards its profile as it can go now. With nothing to do, both values come back equal."""
    if host.under_review:
        return division, replace(standing, stage=Stage.HELD)
    division, standing = _observed(host, replace(division, ceilings=()), standing, turn)
    if any(targets.misfits(host.inventory.machine, standing.settings)):
        return division, replace(standing, stage=Stage.UNFIT)

    wanted = targets.goal(host, division, standing.settings, standing.originals)
    order = _order_for(targets.divided(host.inventory, wanted), wanted, standing.settings)
    if turn.read_only:
        return division, replace(standing, stage=Stage.READ_ONLY if order.demanding else Stage.IN_SYNC)

    stage = None
    if (wanted.cores, wanted.platform_mib, order) != (division.cores, division.platform_mib, standing.order):
        if targets.hindrance(host, _shrinkage(host, division, wanted), turn.now):
            stage = Stage.WAITING
        elif order.demanding and (host.down or not turn.may_start):
            stage = Stage.QUEUED
        else:
            division, standing = _ordered(host, division, wanted, replace(standing, order=order), turn)
    ceilings = _least(_shrinkage(host, division, wanted), dict(standing.unconfirmed))
    stage = stage or _progress(host.inventory.machine, standing)
    return replace(division, ceilings=tuple(ceilings.items())), replace(standing, stage=stage)


def in_the_way(host: Host, now: Instant) -> dict[str, str]:
    """The claims that have not started and that a pending change would leave no room for, with the reason."""
    if not host.inventory.partition.ceilings:
        return {}
    losers = rules.displaced(host, now, pending=True)
    reason = f"the profile of {host.name} is changing."
    return {claim.id: reason for claim in host.claims if claim.id in losers and not claim.started}


def _observed(
    host: Host, division: Partition, standing: RolloutState, turn: Turn
) -> tuple[Partition, RolloutState]:
    order = standing.order
    if order.cpus and order.cpus != host.inventory.cpus:
        # The hardware has changed, and the lists must never name other cores than the ledger does.
        standing = replace(standing, order=replace(order, cpus=host.inventory.cpus), serial=turn.revision)
    if answer := standing.answer:
        seen = {pool.key: pool.pages for pool in answer.pages}
        pages = (pool._replace(pages=seen[pool.key]) for pool in order.pages if pool.key in seen)
        division = replace(division, pages=tuple(pages))
        if not any(difference.part is Part.CPUS for difference in unmet(order, answer)):
            standing = replace(standing, unconfirmed=())
    return division, standing


def _order_for(inventory: Inventory, wanted: Partition, settings: Settings) -> TuningOrder:
    divides_cpus = settings.processors and settings.manages(Part.CPUS)
    parts = tuple(part for part in Part if settings.manages(part))
    return TuningOrder(parts, inventory.cpus if divides_cpus else None, wanted.pages)


def _ordered(
    host: Host, applied: Partition, wanted: Partition, standing: RolloutState, turn: Turn
) -> tuple[Partition, RolloutState]:
    managed = {pool.key for pool in wanted.pages}
    division = replace(wanted, pages=tuple(pool for pool in applied.pages if pool.key in managed))
    grown = targets.shrinkage(_capacity(host, division), before := _capacity(host, applied))
    cores = {pool: before.get(pool, 0) for pool in grown if pool.resource is not Resource.MEMORY}
    unconfirmed = _least(cores, dict(standing.unconfirmed)) if standing.order.cpus else {}

    originals = standing.originals
    if standing.settings.manages(Part.MEMORY):
        found = partition.all_page_pools(host.inventory.machine)
        first = {pool.key: pool.pages for pool in (*found, *originals)}
        originals = tuple(PagePool(*key, first.get(key, 0)) for key in sorted(managed))
    return division, replace(
        standing,
        serial=turn.revision,
        ordered_at=turn.now,
        originals=originals,
        unconfirmed=tuple(unconfirmed.items()),
    )


def _progress(machine: Machine, standing: RolloutState) -> Stage:
    answer = standing.answer
    if not standing.order.demanding:
        return Stage.IN_SYNC
    if answer is None:
        return Stage.APPLYING
    if answer.kernel_arguments or boot_isolation(machine, standing.order.cpus or {}):
        return Stage.NEEDS_REBOOT
    return Stage.FAILED if answer.failures or any(unmet(standing.order, answer)) else Stage.IN_SYNC


def boot_isolation(machine: Machine, cpus: CpuLists) -> str | None:
    """The kernel argument to change, if CPUs that need load balancing were taken out of it at boot."""
    balanced = {*cpus.get(CpuFunction.PLATFORM, ()), *cpus.get(CpuFunction.SHARED, ())}
    if balanced.isdisjoint(machine.isolated_cpus):
        return None
    return f"isolcpus={format_cpulist(set(machine.isolated_cpus) - balanced)}"


def unmet(order: TuningOrder, answer: TuningResult) -> Iterator[Difference]:
    if order.cpus:
        yield from cpu_differences({CpuFunction.PLATFORM: [], **answer.cpus}, order.cpus)
    yield from page_differences(answer.pages, order.pages)


def differences(inventory: Inventory, applied: Partition, wanted: Partition) -> Iterator[Difference]:
    yield from cpu_differences(
        targets.divided(inventory, applied).cpus, targets.divided(inventory, wanted).cpus
    )
    yield from page_differences(partition.all_page_pools(inventory.machine, applied), wanted.pages)
    old, new = dict(applied.platform_mib), dict(wanted.platform_mib)
    for node in sorted(old | new):
        if old.get(node) != new.get(node):
            sizes = (f"{mib[node]} MiB" if node in mib else "default" for mib in (old, new))
            yield Difference(Part.MEMORY, f"platform memory on node {node}", *sizes)


def cpu_differences(have: CpuLists, want: CpuLists) -> Iterator[Difference]:
    for use, cpus in have.items():
        old, new = format_cpulist(cpus), format_cpulist(want.get(use, ()))
        if old != new:
            yield Difference(Part.CPUS, f"{use} CPUs", old or "none", new or "none")


def page_differences(have: tuple[PagePool, ...], want: tuple[PagePool, ...]) -> Iterator[Difference]:
    for pool in want:
        if (count := partition.pages_in(have, pool.key)) != pool.pages:
            what = f"{partition.page_size_text(pool.size_kib)} pages on node {pool.node}"
            yield Difference(Part.MEMORY, what, str(count), str(pool.pages))


def _capacity(host: Host, division: Partition) -> Amounts:
    return targets.divided(host.inventory, division).capacity


def _shrinkage(host: Host, applied: Partition, wanted: Partition) -> Amounts:
    return targets.shrinkage(_capacity(host, applied), _capacity(host, wanted))


def _least(one: Amounts, other: Amounts) -> Amounts:
    return {pool: min(amount, one.get(pool, amount)) for pool, amount in {**one, **other}.items()}
