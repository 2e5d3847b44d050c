"""Which PCI devices a host offers. One IOMMU group is one unit, because the kernel hands over nothing smaller."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from moorage.core.pools import Pool, Resource, Unit
from moorage.core.topology import Device, Machine


@dataclass(frozen=True, slots=True)
class DeviceKind:
    """All that a request can tell about a card. Cards of one kind on one node are interchangeable."""

    key: str
    model: str
    gpu: bool


@dataclass(frozen=True, slots=True)
class Card:
    kind: DeviceKind
    functions: tuple[Device, ...]
    """The function that was chosen, then the others of its IOMMU group, which go wherever it goes."""
    managed: bool = True

    @property
    def unit(self) -> Unit:
        return Unit("device", self.functions[0].address)

    @property
    def pool(self) -> Pool:
        return Pool(
            Resource.GPUS if self.kind.gpu else Resource.DEVICES, self.functions[0].node, self.kind.key
        )


@dataclass(frozen=True, slots=True)
class CardChoice:
    offered: tuple[Card, ...]
    withheld: Mapping[str, str]
    """By address, why a device that might be expected is not offered."""


def choose_cards(machine: Machine) -> CardChoice:
    """Offer the GPUs. One that has virtual functions is offered as those."""
    groups: dict[object, list[Device]] = defaultdict(list)
    for device in machine.devices:
        groups[device.address if device.iommu_group is None else device.iommu_group].append(device)
    parents = {device.parent for device in machine.devices}

    offered = []
    withheld = {
        d.address: "not assignable: its PCI domain is wider than 16 bits"
        for d in machine.devices
        if not d.assignable
    }
    for group in groups.values():
        gpus = [device for device in group if device.gpu and device.assignable]
        if not gpus:
            continue
        if obstacle := _obstacle(group, parents):
            withheld |= {gpu.address: obstacle for gpu in gpus}
            continue
        main, *riders = gpus
        offered.append(Card(_kind_of(main), (main, *(device for device in group if device is not main))))
        withheld |= {
            gpu.address: f"shares an IOMMU group with {main.address}, and goes with it" for gpu in riders
        }
    return CardChoice(tuple(offered), withheld)


def _obstacle(group: Sequence[Device], parents: set[str | None]) -> str | None:
    for device in group:
        if device.host_use:
            return f"its IOMMU group has {device.address}, which {device.host_use}"
        if device.address in parents:
            return "offered as its virtual functions"
    return None


def _kind_of(device: Device) -> DeviceKind:
    ids = f"{device.vendor_id or '????'}:{device.product_id or '????'}"
    return DeviceKind(f"{ids}/vf" if device.parent else ids, device.model or ids, device.gpu)
