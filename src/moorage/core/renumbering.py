"""Following a host whose cores have other numbers than before, so that it keeps its split and its claims."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace

from moorage.core import allotment, goals
from moorage.core.allotment import CpuFunction, Division
from moorage.core.host import Host
from moorage.core.inventory import core_unit
from moorage.core.layout import Layout
from moorage.core.pools import Unit
from moorage.core.topology import Core, Machine


@dataclass(frozen=True, slots=True)
class Renumbering:
    division: Division
    units: Mapping[Unit, Unit]
    """The new name of each bound core whose name changes."""
    cpus: Mapping[int, int]

    def layout(self, old: Layout) -> Layout:
        """The guest keeps its shape."""

        def moved(cpus: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(sorted({self.cpus.get(cpu, cpu) for cpu in cpus}))

        vcpus = tuple(replace(vcpu, cpus=moved(vcpu.cpus)) for vcpu in old.vcpus)
        return replace(old, vcpus=vcpus, emulator_cpus=moved(old.emulator_cpus))


def node_ids(machine: Machine) -> list[int]:
    """Nodes without cores are left out: those of a GPU come and go with its driver."""
    return [node.id for node in allotment.worker_nodes(machine)]


def renumber(before: Host, division: Division, machine: Machine) -> Renumbering:
    """`before` is the host as it was, and `machine` what it is now."""
    old = before.inventory
    heirs = _heirs(old.machine, machine)
    present = {core_unit(core): core for core in machine.cores}
    units = {}
    held = {heirs[core]: use for core, use in goals.held_cores(before).items() if core in heirs}
    for unit in (unit for unit in before.bindings if unit.kind == "core"):
        core = old.cores.get(unit)
        if core and core in heirs:
            units[unit] = core_unit(heirs[core])
        elif unit in present and present[unit] not in heirs.values():
            held[present[unit]] = CpuFunction.APPLICATION  # It was missing, and is back.
        elif unit in present:
            units[unit] = Unit("core", f"lost {unit.name}")  # Its number is now another core's.

    counts = allotment.counts_of(old.allotment.cores)
    if not division.cores or node_ids(machine) != node_ids(old.machine):
        counts = allotment.counts_of(allotment.default_functions(machine))
    cpus = {
        cpu: heir.cpus[min(thread, len(heir.cpus) - 1)]
        for core, heir in heirs.items()
        for thread, cpu in enumerate(core.cpus)
    }
    return Renumbering(
        allotment.with_functions(division, machine, allotment.deal(machine, counts, held)),
        {was: now for was, now in units.items() if was != now},
        cpus,
    )


def _heirs(old: Machine, new: Machine) -> Mapping[Core, Core]:
    """The core that takes each old one's place: the same CPUs, else the same first CPU, else the next in line."""
    same_nodes = node_ids(old) == node_ids(new)
    likenesses: list[Callable[[Core], Hashable]] = [
        lambda core: (core.cpus, core.node if same_nodes else None),
        lambda core: (core.cpus[0], core.node),
        lambda core: core.node,
    ]
    heirs: dict[Core, Core] = {}
    for likeness in likenesses:
        taken = set(heirs.values())
        free: dict[Hashable, list[Core]] = {}
        for core in (core for core in reversed(new.cores) if core not in taken):
            free.setdefault(likeness(core), []).append(core)
        for core in old.cores:
            if core not in heirs and (alike := free.get(likeness(core))):
                heirs[core] = alike.pop()
    return heirs
