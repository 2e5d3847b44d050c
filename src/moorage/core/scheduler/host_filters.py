"""The conditions that a host must meet before its calendar is looked at."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, product

from moorage.core import filters
from moorage.core.capacity.capabilities import Capability, Link
from moorage.core.capacity.inventory import Inventory
from moorage.core.filters import filter_of
from moorage.core.ledger.host import Host, Mode
from moorage.core.requests.aggregates import HostConstraints
from moorage.core.requests.guest_limits import excess_of
from moorage.core.requests.request import Request, Shape

MOST_READINGS = 1000
_ADMISSION = ("host.mode", "host.other_projects", "host.toll")


@dataclass(frozen=True, slots=True)
class Condition:
    code: str
    failure: str
    """Follows "3 hosts: "."""
    holds: Callable[[Host], bool]
    general: bool = True
    """It reads no more of a host than its likeness has."""
    why: Callable[[Host], str | None] = lambda host: None
    """A sentence on why one host fails it, where that differs between hosts."""


AVAILABLE = (
    Condition("host.offline", "offline", lambda host: not host.down),
    Condition("host.cordoned", "cordoned", lambda host: not host.cordoned),
    Condition("host.stuck", "stuck", lambda host: not host.stuck, why=lambda host: host.stuck),
)
"""These pass with time, so a request that they stop is not one that never fits."""


def lasting(request: Request, *, quoted: bool = True) -> list[Condition]:
    """Return the conditions that a host must meet for a request, whatever its calendar says.

    A filter is quoted only to the one who has just typed it: a kept one may name private properties.
    """
    found = []
    if request.on:
        names = frozenset(request.on)
        found.append(
            Condition(
                "host.not_named", "not among those named", lambda host: host.name in names, general=False
            )
        )
    other = "leases" if request.open_ended else "open-ended VMs"
    modes = [mode for mode in Mode if mode.allows(open_ended=request.open_ended)]
    found.append(Condition("host.mode", f"kept for {other}", lambda host: host.mode in modes))
    found += _steered(request.steering, preemptible=request.preemptible)
    if request.where:
        terms = [_matching(term) for term in filters.conditions(filter_of(request.where))]
        whole = Condition(
            "host.filter",
            "not matching the booking's filter",
            lambda host: all(t.holds(host) for t in terms),
            general=False,
        )
        found += terms if quoted else [whole]
    found += map(_capable, request.capabilities)
    found += map(_linked, request.links)
    found += map(_sharing, request.folders)
    if request.runs_vm:
        found.append(_within_limits(request.shape))
    if request.runs_vm and (request.shape is None or request.shape.gpus):
        found.append(_with_fabric())
    return found


def closed_to(host: Host, request: Request | None) -> Condition | None:
    """Return the condition by which an operator keeps a host for others than this request, if there is one."""
    conditions = lasting(request) if request else ()
    return next((each for each in conditions if each.code in _ADMISSION and not each.holds(host)), None)


def _capable(capability: Capability) -> Condition:
    return Condition(
        f"host.no_{capability}",
        f"cannot {capability.action}",
        lambda host: host.capabilities.has(capability),
        why=lambda host: f"{host.capabilities.why_not(capability)} See `moorage host show {host.name}`.",
    )


def _with_fabric() -> Condition:
    """Only a host whose NVSwitches are Fabric Manager's needs it."""
    capable = _capable(Capability.GPU_PARTITIONS)
    return replace(
        capable, holds=lambda host: not host.inventory.card_choice.partitioned or capable.holds(host)
    )


def _linked(link: Link) -> Condition:
    return Condition("host.no_network", f"without a {link}", lambda host: host.capabilities.has_link(link))


def _sharing(folder: str) -> Condition:
    def fault(host: Host) -> str | None:
        return dict(host.capabilities.folders).get(folder)

    return Condition(
        "host.no_folder", f"without the folder {folder}", lambda host: not fault(host), why=fault
    )


def _within_limits(shape: Shape | None) -> Condition:
    def excess(host: Host) -> str | None:
        return excess_of(host.capabilities, host.inventory, shape)

    return Condition(
        "host.guest_limit", "cannot run so large a guest", lambda host: not excess(host), why=excess
    )


def _steered(steering: HostConstraints, *, preemptible: bool) -> Iterator[Condition]:
    project, required = frozenset(steering.project), frozenset(steering.traits)
    yield Condition(
        "host.other_projects",
        "kept for other projects",
        lambda host: host.membership.admits(project) or (preemptible and host.membership.lent),
    )
    yield Condition(
        "host.toll",
        "kept for requests that require a trait (see `moorage aggregate list`)",
        lambda host: host.membership.required_traits <= required,
    )
    if zone := steering.zone:
        yield Condition("host.zone", f"not in zone {zone}", lambda host: host.membership.zone == zone)
    if uuids := frozenset(steering.aggregates):
        yield Condition("host.aggregate", "not in the aggregate", lambda host: uuids <= host.membership.uuids)
    for key, requirement in steering.specs:
        yield Condition(
            "host.metadata",
            f"in no aggregate with {key} '{requirement}'",
            partial(_satisfies, key, requirement),
        )
    for trait in steering.traits:
        name = trait.removeprefix("!")
        yield Condition(
            "host.trait",
            f"{'without' if name == trait else 'with'} the trait {name}",
            partial(_has_trait, name, name == trait),
        )


def _satisfies(key: str, requirement: str, host: Host) -> bool:
    return host.membership.satisfies(key, requirement)


def _has_trait(trait: str, wanted: bool, host: Host) -> bool:
    return host.has_trait(trait) == wanted


def gpu_models(host: Host, where: str) -> tuple[str, ...]:
    """The models on this host that a request may be given. On a host with several, a filter judges each."""
    models = host.inventory.gpu_models
    return _passing(host, filter_of(where)) if where and len(models) > 1 else models


def rules_out(where: str, inventory: Inventory) -> bool:
    """Whether the discovered facts alone keep every host with this inventory from matching a filter."""
    facts, terms = inventory.facts, filters.conditions(filter_of(where))
    return len(inventory.gpu_models) <= 1 and any(
        term.keys <= facts.keys() and not term.matches(facts) for term in terms
    )


def matches(host: Host, condition: filters.Filter) -> bool:
    if len(host.inventory.gpu_models) > 1:
        return bool(_passing(host, condition))
    return any(map(condition.matches, _readings(host, condition)))


def _passing(host: Host, condition: filters.Filter) -> tuple[str, ...]:
    readings = _readings(host, condition)
    return tuple(
        model
        for model in host.inventory.gpu_models
        if any(condition.matches({**each, "gpu_model": model}) for each in readings)
    )


def _readings(host: Host, condition: filters.Filter) -> list[Mapping[str, str]]:
    """Where its aggregates give a property several values, any one of them may match."""
    group = host.membership
    inherited = (key for key, text in group.properties.items() if host.properties.get(key) == text)
    several = [key for key in inherited if len(group.values[key]) > 1 and key in condition.keys]
    if not several:
        return [host.properties]
    choices = islice(product(*(group.values[key] for key in several)), MOST_READINGS)
    return [{**host.properties, **dict(zip(several, choice, strict=True))} for choice in choices]


def _matching(term: filters.Filter) -> Condition:
    """Hosts that agree in all that the term looks at are judged once."""
    keys = tuple(term.keys)
    verdicts: dict[tuple[object, ...], bool] = {}

    def holds(host: Host) -> bool:
        likeness = (host.inventory, host.membership.uuids, *map(host.properties.get, keys))
        if (verdict := verdicts.get(likeness)) is None:
            verdict = verdicts[likeness] = matches(host, term)
        return verdict

    return Condition("host.filter", f"not matching {term}", holds, general=False)
