"""A reservation in Blazar's terms, and the way between those and a request."""

import json
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache

from moorage.core import filters
from moorage.core.capacity.pools import DEDICATED, Amounts, Resource
from moorage.core.filters import filter_of
from moorage.core.requests.cpu_policy import GuestCpus, Pinning
from moorage.core.requests.flavors import Flavor
from moorage.core.requests.request import Request

_SYNONYMS = {"hypervisor_hostname": "name", "service_name": "name"}


class ReservationType(StrEnum):
    HOSTS = "physical:host"
    INSTANCES = "virtual:instance"
    FLAVOR = "flavor:instance"


@dataclass(frozen=True, slots=True)
class ReservationSpec:
    """A reservation as Blazar's API states it. It is kept as written, because Blazar's users read it back."""

    kind: ReservationType
    least: int
    most: int
    hypervisor_properties: str = ""
    resource_properties: str = ""
    before_end: str = "default"
    flavor: Flavor | None = None
    """The size of one instance. In a `flavor:instance` order that is yet to be booked, only its id counts."""
    affinity: bool | None = None

    @property
    def filter(self) -> filters.Filter:
        texts = (self.hypervisor_properties, self.resource_properties)
        return filters.all_of(_in_our_words(filter_of(text)) for text in texts)

    def without(self, hidden: frozenset[str]) -> "ReservationSpec":
        """Return the reservation without the conditions that name a private property."""
        if not hidden or not (self.hypervisor_properties or self.resource_properties):
            return self
        return replace(
            self,
            hypervisor_properties=_without(self.hypervisor_properties, hidden),
            resource_properties=_without(self.resource_properties, hidden),
        )


Size = tuple[int, int, int]
"""vCPUs, MiB of memory and GiB of disk."""


def size_of(amounts: Amounts, promise: Request) -> Size:
    """What one copy of a shape was given, which may be a default of its host's.

    A core that has gone missing counts like the widest of the others.
    """
    threads = memory_mib = 0
    for pool, amount in amounts.items():
        if pool.resource in DEDICATED:
            width = pool.threads or max(other.threads for other in amounts if other.resource in DEDICATED)
            threads += amount * (width or 1)
        elif pool.resource is Resource.MEMORY:
            memory_mib += amount
    cpus = promise.shape and promise.shape.cpus
    return (cpus and cpus.vcpus) or threads, memory_mib, promise.disk_gib or 0


def order_of(request: Request, size: Size | None) -> ReservationSpec:
    """Describe a booking of the native API as a Blazar reservation. Whole hosts have no size."""
    named = [filters.In("hypervisor_hostname", request.on)] if request.on else []
    return ReservationSpec(
        ReservationType.INSTANCES if size else ReservationType.HOSTS,
        request.count,
        request.count,
        resource_properties=as_json(filters.all_of([filter_of(request.where), *named])),
        flavor=Flavor("", "", *size) if size else None,
        affinity=request.affinity,
    )


def amended(request: Request, old: ReservationSpec, new: ReservationSpec) -> Request:
    """Apply to a request what differs between two reservations. The rest stays, such as its GPUs."""
    request = replace(request, count=new.least, affinity=new.affinity)
    if new.filter != old.filter:
        request = replace(request, where=str(new.filter), on=())
    if not (request.shape and old.flavor and new.flavor) or old.flavor == new.flavor:
        return request
    shape = replace(request.shape, memory_mib=new.flavor.memory_mib)
    if new.flavor.vcpus != old.flavor.vcpus:
        cpus = shape.cpus or GuestCpus(Pinning.DEDICATED)
        shape = replace(shape, cores=None, cpus=replace(cpus, vcpus=new.flavor.vcpus, topology=None))
    if shape.cpus:
        shape = replace(shape, cpus=replace(shape.cpus, cells=()))
    return replace(request, shape=shape, disk_gib=new.flavor.disk_gib or None)


def as_json(where: filters.Filter) -> str:
    return "" if where == filters.EVERYTHING else json.dumps(_tree(where))


def _tree(where: filters.Filter) -> list[object]:
    match where:
        case filters.Comparison(key, operator, value):
            return [operator, f"${key}", value]
        case filters.In(key, values, negated):
            membership: list[object] = ["in", f"${key}", *values]
            return ["not", membership] if negated else membership
        case filters.Not(term):
            return ["not", _tree(term)]
    return ["and" if isinstance(where, filters.And) else "or", *map(_tree, where.terms)]


def _in_our_words(where: filters.Filter) -> filters.Filter:
    match where:
        case filters.Comparison() | filters.In():
            return replace(where, key=_SYNONYMS.get(where.key, where.key))
        case filters.Not(term):
            return filters.Not(_in_our_words(term))
    return replace(where, terms=tuple(map(_in_our_words, where.terms)))


@lru_cache(maxsize=1024)
def _without(text: str, hidden: frozenset[str]) -> str:
    where = filter_of(text)
    if hidden.isdisjoint(where.keys):
        return text
    return as_json(filters.all_of(term for term in filters.conditions(where) if hidden.isdisjoint(term.keys)))
