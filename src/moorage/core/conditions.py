"""The conditions that a host must meet before its calendar is looked at."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from moorage.core import filters
from moorage.core.host import Host, Mode
from moorage.core.request import Request


@dataclass(frozen=True, slots=True)
class Condition:
    code: str
    failure: str
    """Follows "3 hosts: "."""
    holds: Callable[[Host], bool]


AVAILABLE = (
    Condition("host.offline", "offline", lambda host: not host.down),
    Condition("host.cordoned", "cordoned", lambda host: not host.cordoned),
)
"""These pass with time, so a request that they stop is not one that never fits."""


@lru_cache(maxsize=1024)
def filter_of(where: str) -> filters.Filter:
    return filters.parse_filter(where)


def lasting(request: Request, *, quoted: bool = True) -> list[Condition]:
    """Quote a filter only to the one who has just typed it: a kept one may name private properties."""
    found = []
    if request.on:
        names = frozenset(request.on)
        found.append(Condition("host.not_named", "not named with --on", lambda host: host.name in names))
    other = "leases" if request.open_ended else "open-ended VMs"
    modes = [mode for mode in Mode if mode.allows(open_ended=request.open_ended)]
    found.append(Condition("host.mode", f"kept for {other}", lambda host: host.mode in modes))
    if request.where:
        terms = [_matching(term) for term in filters.conditions(filter_of(request.where))]
        whole = Condition(
            "host.filter", "not matching the booking's filter", lambda host: all(t.holds(host) for t in terms)
        )
        found += terms if quoted else [whole]
    if request.runs_vm:
        found.append(
            Condition(
                "host.no_hypervisor", "cannot run VMs (see `moorage host show`)", lambda host: host.runs_vms
            )
        )
    if request.runs_vm and request.shape and (request.shape.gpus or request.shape.devices):
        found.append(
            Condition(
                "host.no_iommu",
                "cannot pass devices to a VM (see `moorage host show`)",
                lambda host: host.passes_devices,
            )
        )
    return found


def gpu_models(host: Host, where: str) -> tuple[str, ...]:
    """The models on this host that a request may be given. On a host with several, a filter judges each."""
    models = host.inventory.gpu_models
    return _passing(host, filter_of(where)) if where and len(models) > 1 else models


def matches(host: Host, condition: filters.Filter) -> bool:
    if len(host.inventory.gpu_models) > 1:
        return bool(_passing(host, condition))
    return condition.matches(host.properties)


def _passing(host: Host, condition: filters.Filter) -> tuple[str, ...]:
    return tuple(
        m for m in host.inventory.gpu_models if condition.matches({**host.properties, "gpu_model": m})
    )


def _matching(term: filters.Filter) -> Condition:
    """Hosts that agree in all that the term looks at are judged once."""
    keys = tuple(term.keys)
    verdicts: dict[tuple[object, ...], bool] = {}

    def holds(host: Host) -> bool:
        likeness = (host.inventory, *map(host.properties.get, keys))
        if (verdict := verdicts.get(likeness)) is None:
            verdict = verdicts[likeness] = matches(host, term)
        return verdict

    return Condition("host.filter", f"not matching {term}", holds)
