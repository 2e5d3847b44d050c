"""Charging allocations on a discovered host to its pools, cores and cards."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from moorage.core.capacity.pools import DEDICATED, MISSING, Pool, Resource, Unit, added, nodes_of
from moorage.core.errors import Conflict
from moorage.core.ledger.calendar import Terms
from moorage.core.ledger.claims import Claim
from moorage.core.ledger.host import Host
from moorage.core.openstack.placement import host_resources
from moorage.core.openstack.placement.model import Resources

Wanted = Mapping[str | None, Resources]
"""One consumer's part of a host: by the address of a card, and under None from the host itself."""


@dataclass(frozen=True, slots=True)
class Charge:
    amounts: Counter[Pool] = field(default_factory=Counter)
    units: list[Unit] = field(default_factory=list)


class NeedsPreemption(Exception):
    """Allocations would fit, were it not for preemptible work. They cannot wait for it, as a lease does."""

    def __init__(self, host: Host, charge: Charge) -> None:
        self.host, self.charge = host, charge


def charges(host: Host, old: Sequence[Claim], wanted: Sequence[Wanted], terms: Terms) -> list[Charge]:
    """Work out the pools and units that each wanted allocation takes on a host.

    What `old` holds may be taken again, even where it no longer fits, so that shrinking always works.
    """
    shelf = _Shelf(host.without_preemptible, old, terms)
    found = [shelf.serve(each) for each in wanted]
    if not any(claim.started for claim in host.preemptible):
        return found
    shelf = _Shelf(host, old, terms)
    try:
        return [shelf.serve(each) for each in wanted]
    except Conflict:
        raise NeedsPreemption(
            host, Charge(added(c.amounts for c in found), [u for c in found for u in c.units])
        ) from None


class _Shelf:
    """What is left of a host while one change is served."""

    def __init__(self, host: Host, old: Sequence[Claim], terms: Terms) -> None:
        self._host = host
        self._own = added(claim.amounts for claim in old)
        self._spare = host_resources.allocatable(host, terms)
        held_now = added(claim.amounts for claim in host.claims if claim.occupies and claim.started)
        for pool in added(claim.amounts for claim in host.preemptible if claim.started):
            self._spare[pool] = max(
                0, min(self._spare[pool], host.inventory.capacity_of(pool) - held_now[pool])
            )
        held = dict(each for claim in old for each in _units_of(host, claim))
        self._units = held | host_resources.idle_units(host)

    def serve(self, wanted: Wanted) -> Charge:
        charge = Charge()
        for address, resources in wanted.items():
            if address:
                for name, count in resources.items():
                    self._take_cards(charge, address, name, count)
        # CPUs before memory, which then follows them to their nodes.
        for name, amount in sorted(wanted.get(None, {}).items(), reverse=True):
            self._take_class(charge, name, amount)
        return charge

    def _take_cards(self, charge: Charge, address: str, name: str, count: int) -> None:
        there = {card.unit for card in host_resources.shown_cards(self._host)[address][name]}
        for _ in range(count):
            usable = (unit for unit, pool in self._units.items() if unit in there and self._left(pool))
            if (unit := next(usable, None)) is None:
                raise self._refusal(f"{count} {name} at {address}")
            self._take(charge, self._units.pop(unit), 1)
            charge.units.append(unit)

    def _take_class(self, charge: Charge, name: str, amount: int) -> None:
        owed, near = amount, nodes_of(charge.amounts)
        pools = sorted(
            host_resources.pools_of(name, self._own + self._spare), key=lambda p: self._rank(p, near)
        )
        for supply in (self._own, self._own + self._spare):
            for pool in pools:
                size = host_resources.unit_size(pool, self._host.inventory)
                if (count := min(supply[pool], self._left(pool), -(-owed // size))) > 0:
                    self._take(charge, pool, count)
                    owed -= count * size
                    if pool.resource in DEDICATED:
                        self._take_cores(charge, pool, count)
        if owed > 0:
            raise self._refusal(f"{amount} {name}")

    def _take_cores(self, charge: Charge, pool: Pool, count: int) -> None:
        for unit in [unit for unit, home in self._units.items() if home == pool][:count]:
            del self._units[unit]
            charge.units.append(unit)

    def _rank(self, pool: Pool, near: Collection[int]) -> tuple[bool, bool, int]:
        """Ordinary before special, then beside what the consumer has already, then the roomiest."""
        special = pool.is_huge or pool.resource is Resource.ISOLATED_CORES or pool.variant == MISSING
        return special, pool.node not in near, -self._left(pool)

    def _left(self, pool: Pool) -> int:
        return self._own[pool] + self._spare[pool]

    def _take(self, charge: Charge, pool: Pool, count: int) -> None:
        again = min(count, self._own[pool])
        self._own[pool] -= again
        self._spare[pool] -= count - again
        charge.amounts[pool] += count

    def _refusal(self, what: str) -> Conflict:
        host = self._host
        if why := host_resources.closed(host):
            return Conflict(
                "allocation.host_closed",
                f"{host.name} {why}.",
                "An allocation needs an online on_demand or mixed host.",
            )
        return Conflict(
            "allocation.no_room",
            f"{host.name} cannot keep {what} free for ever: a lease or an outage is to come.",
            "Ask for allocation candidates again, or book a lease for a set time.",
        )


def _units_of(host: Host, claim: Claim) -> Iterator[tuple[Unit, Pool]]:
    missing = {
        "core" if p.resource in DEDICATED else "device": p for p in claim.amounts if p.variant == MISSING
    }
    for unit in host.units_of(claim):
        yield unit, host.inventory.pool_of.get(unit) or missing[unit.kind]
